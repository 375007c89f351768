"""JSON Lines: one object a line."""

import codecs
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec
import polars as pl

from concilia.errors import InputError
from concilia.files import text
from concilia.files.source import SAMPLE_ROWS, Batch, Source

_NOT_AN_OBJECT = "this is not one whole JSON object"


@dataclass(eq=False)
class JsonLines(Source):
    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        schema = self._whole_schema() if names is None else dict.fromkeys(names, pl.String())
        line = 1
        for block in text.blocks(self.paths[0]):
            lines = _lines(block)
            yield _parse(lines, line, schema)
            line += len(lines)

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        lines = _lines(text.head(self.paths[0], SAMPLE_ROWS))[:SAMPLE_ROWS]
        return _parse(lines, 1, dict.fromkeys(names, pl.String())).cells

    def _whole_schema(self) -> Mapping[str, pl.DataType]:
        """Takes a pass of its own, since any line may bring a new key or a wider type."""
        kinds: dict[str, set[type]] = {}
        for records in self._records():
            for key, value in chain.from_iterable(record.items() for record in records):
                kinds.setdefault(key, set()).add(_kind(value))
        return {key: self._dtype(key, found - {type(None)}) for key, found in kinds.items()}

    def _dtype(self, key: str, kinds: set[type]) -> pl.DataType:
        """The type that holds all these kinds of value; text if no other does."""
        if kinds == {bool}:
            return pl.Boolean()
        if kinds <= {int, _LongInteger}:
            return pl.Int64()
        if kinds <= {int, float}:
            return pl.Float64()
        if kinds in ({list}, {dict}):
            parts = (_encode({key: r.get(key)} for r in records) for records in self._records())
            with suppress(pl.exceptions.PolarsError):
                shapes = [pl.read_ndjson(part, infer_schema_length=None).clear() for part in parts]
                return pl.concat(shapes, how="vertical_relaxed").dtypes[0]
        return pl.String()

    def _records(self) -> Iterator[list[dict[str, object]]]:
        for block in text.blocks(self.paths[0]):
            if records := list(filter(None, map(_record, _lines(block)))):
                yield records


class _LongInteger:
    """The kind of an integer that a float would round: an id, to be kept digit for digit."""


def open_json_lines(path: Path, head: bytes) -> JsonLines:
    """The columns are the keys seen in the first lines."""
    keys = list({key: None for line in _lines(head) for key in _record(line) or ()})
    if not keys:
        raise InputError(f"{path} is not JSON Lines. Save it with one whole JSON object a line.")
    return JsonLines(str(path), [path], keys, keys)


def _lines(block: bytes) -> list[bytes]:
    return block.removeprefix(codecs.BOM_UTF8).splitlines()


def _record(line: bytes) -> dict[str, object] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            _encode([record])  # fails on half a surrogate pair, which json lets through
            return record
    return None


def _encode(records: Iterable[dict[str, object]]) -> bytes:
    # Python's own json writes and reads NaN; msgspec turns it into the null that polars takes.
    return msgspec.json.Encoder().encode_lines(records)


def _kind(value: object) -> type:
    if type(value) is int and abs(value) > 2**53:
        return _LongInteger if abs(value) < 2**63 else str
    return type(value)


def _parse(lines: list[bytes], first: int, schema: Mapping[str, pl.DataType]) -> Batch:
    with suppress(pl.exceptions.PolarsError):
        cells = pl.read_ndjson(b"\n".join(lines), schema=schema)
        if cells.height == len(lines):
            return Batch(cells, range(first, first + len(lines)))
    records = {number: _record(line) for number, line in enumerate(lines, first) if line.strip()}
    whole = {number: record for number, record in records.items() if record is not None}
    encoded = _encode(whole.values())
    cells = pl.read_ndjson(encoded, schema=schema) if whole else pl.DataFrame(schema=schema)
    broken = [(number, _NOT_AN_OBJECT) for number in records if number not in whole]
    return Batch(cells, list(whole), broken, len(lines) - len(records))
