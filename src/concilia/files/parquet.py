"""Parquet: a file, or many as one table."""

import base64
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl

from concilia.errors import InputError
from concilia.files.source import SAMPLE_ROWS, Batch, Source

_BATCH_ROWS, _BATCH_CELLS = 250_000, 4_000_000
_FOLDER = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class _Part(NamedTuple):
    """A file, and the columns that it does not store."""

    path: Path
    constants: dict[str, tuple[Any, pl.DataType]]  # from the names of its folders
    counters: dict[str, range]  # from a pandas RangeIndex


@dataclass(eq=False, kw_only=True)
class Parquet(Source):
    parts: list[_Part]
    scan: pl.LazyFrame
    categories: list[str]  # as pandas knows them: Parquet stores those of numbers as numbers

    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        names = names or self.columns
        size, row = min(_BATCH_ROWS, _BATCH_CELLS // len(names)), 1
        with _explained(self.name):
            for cells in self.scan.select(pl.selectors.by_name(names)).collect_batches(
                chunk_size=size
            ):
                yield Batch(cells, range(row, row + cells.height))
                row += cells.height

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        with _explained(self.name):
            return self.scan.select(pl.selectors.by_name(names)).head(SAMPLE_ROWS).collect()

    def stored_as_text(self, names: Sequence[str]) -> list[str]:
        schema = self.scan.collect_schema()
        return [name for name in names if schema[name] == pl.String or name in self.categories]

    def place(self, line: int) -> str:
        if len(self.paths) > 1:
            for path in self.paths:
                if line <= (rows := _height(path)):
                    return f"{path}, row {line}"
                line -= rows
        return f"{self.name}, row {line}"

    def height(self) -> int:
        with _explained(self.name):
            return self.scan.select(pl.len()).collect().item()

    def slices(self, rows: int) -> list[Callable[[], pl.LazyFrame]]:
        """The table in pieces of at most so many rows, each to be opened where it is read."""
        with _explained(self.name):
            return [
                partial(_slice, part, start, rows)
                for part in self.parts
                for start in range(0, _height(part.path), rows)
            ]


def open_parquet(name: str, paths: list[Path], root: Path) -> Parquet:
    """Folders named key=value below `root` become columns, unless the files have such a column."""
    with _explained(name):
        _allow_offset_zones(paths[0])
        stored = pl.scan_parquet(paths[0], glob=False, hive_partitioning=False).collect_schema()
        pandas = _pandas_metadata(paths[0])
        counted = [key for key in _counters(paths[0]) if key not in stored]
        constants = _constants([path.relative_to(root) for path in paths], [*stored, *counted])
        parts = [
            _Part(path.absolute(), own, _counters(path) if counted else {})
            for path, own in zip(paths, constants, strict=True)
        ]
        alike = groupby(parts, lambda part: part if part.counters else part.constants)
        scan = pl.concat([_scan(list(run)) for _, run in alike])
        columns = scan.collect_schema().names()
    if not columns:
        raise InputError(f"{name} is empty.")
    index = [key for key in pandas.get("index_columns", ()) if isinstance(key, str)]
    kinds = {
        column.get("field_name"): column["pandas_type"] for column in pandas.get("columns", ())
    }
    categories = [key for key in columns if kinds.get(key) == "categorical"]
    return Parquet(
        name,
        paths,
        columns,
        columns,
        index=index + counted,
        parts=parts,
        scan=scan,
        categories=categories,
    )


def _allow_offset_zones(path: Path) -> None:
    """polars panics on a time zone such as +05:30, unless its check of zones is off."""
    schema = base64.b64decode(pl.read_parquet_metadata(path).get("ARROW:schema", ""))
    if re.search(rb"[-+]\d\d:\d\d", schema):
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def _slice(part: _Part, start: int, rows: int) -> pl.LazyFrame:
    _allow_offset_zones(part.path)
    return _scan([part]).slice(start, rows)


def _scan(parts: list[_Part]) -> pl.LazyFrame:
    """Of files that share the columns that they do not store."""
    _, constants, counters = parts[0]
    scan = pl.scan_parquet([part.path for part in parts], glob=False, hive_partitioning=False)
    for key, numbers in counters.items():
        row = pl.selectors.by_name(key).as_expr().cast(pl.Int64)
        scan = scan.with_row_index(key).with_columns(row * numbers.step + numbers.start)
    return scan.with_columns([pl.lit(*value).alias(key) for key, value in constants.items()])


def _constants(paths: list[Path], taken: list[str]) -> list[dict[str, tuple[Any, pl.DataType]]]:
    """For each file the values that its folders name: numbers if that changes no spelling."""
    named = [
        {unquote(key): unquote(value) for key, value in _FOLDER.findall(path.as_posix())}
        for path in paths
    ]
    columns = {}
    for key in dict.fromkeys(key for pairs in named for key in pairs if key not in taken):
        text = pl.Series([pairs.get(key) for pairs in named]).replace(_NULL_FOLDER, None)
        readings = [text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
        columns[key] = next((r for r in readings if r.cast(pl.String).equals(text)), text)
    return [{key: (c[row], c.dtype) for key, c in columns.items()} for row in range(len(paths))]


def _counters(path: Path) -> dict[str, range]:
    """pandas describes a RangeIndex in place of storing it. One with a name or a gap holds ids."""
    counters = {}
    for index in _pandas_metadata(path).get("index_columns", ()):
        if isinstance(index, dict) and index.get("kind") == "range":
            numbers = range(index["start"], index["stop"], index["step"])
            is_plain = index["name"] is None and numbers == range(len(numbers))
            if not is_plain and len(numbers) == _height(path):  # A filter keeps stale metadata.
                counters[str(index["name"] or "__index_level_0__")] = numbers
    return counters


def _pandas_metadata(path: Path) -> dict[str, Any]:
    return json.loads(pl.read_parquet_metadata(path).get("pandas", "{}"))


def _height(path: Path) -> int:
    return pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, json.JSONDecodeError) as error:
        raise InputError(
            f"{name} cannot be read as one Parquet table: {str(error).splitlines()[0]}. "
            "Check that every file is whole and has the same columns."
        ) from None
