"""Parquet: a file, or many as one table."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from concilia.errors import InputError
from concilia.files.source import SAMPLE_ROWS, Batch, Source

_BATCH_ROWS, _BATCH_CELLS = 250_000, 4_000_000
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")


@dataclass(eq=False, kw_only=True)
class Parquet(Source):
    scan: pl.LazyFrame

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

    def place(self, line: int) -> str:
        if len(self.paths) > 1:
            for path in self.paths:
                rows = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
                if line <= rows:
                    return f"{path}, row {line}"
                line -= rows
        return f"{self.name}, row {line}"

    def height(self) -> int:
        with _explained(self.name):
            return self.scan.select(pl.len()).collect().item()


def open_parquet(name: str, paths: list[Path]) -> Parquet:
    """Folders named key=value become columns, unless `name` is itself the one file."""
    partitioned = paths != [Path(name)]
    scan_as = partial(
        pl.scan_parquet,
        paths,
        glob=False,
        hive_partitioning=partitioned,
        try_parse_hive_dates=False,
    )
    with _explained(name):
        scan = scan_as()
        schema = scan.collect_schema()
        folders = [pair for path in paths for pair in _PARTITION.findall(path.as_posix())]
        # polars would read the folder zip=007 as the number 7.
        codes = {key: pl.String() for key, value in folders if re.match(r"0\d", value)}
        if partitioned and codes:
            scan = scan_as(hive_schema={key: schema[key] for key, _ in folders} | codes)
    columns = schema.names()
    return Parquet(name, paths, columns, columns, scan=scan)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{name} cannot be read as one Parquet table: {str(error).splitlines()[0]}. "
            "Check that every file is whole and has the same columns."
        ) from None
