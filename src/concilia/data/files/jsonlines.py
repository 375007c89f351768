"""JSON Lines: one object a line."""

import codecs
import io
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from concilia.data.files import text
from concilia.data.files.source import SAMPLE_ROWS, Batch, Source
from concilia.errors import InputError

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

    def _whole_schema(self) -> dict[str, pl.DataType]:
        """Takes a pass of its own, since any line may bring a new key or a wider type."""
        kinds: dict[str, set[type]] = {}
        for block in text.blocks(self.paths[0]):
            for record in filter(None, map(_record, _lines(block))):
                for key, value in record.items():
                    kinds.setdefault(key, set()).add(_kind(value))
        return {key: _dtype(found - {type(None)}) for key, found in kinds.items()}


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
            return record
    return None


def _kind(value: object) -> type:
    # An integer that a float would round is a code, and is kept digit for digit.
    if type(value) is int and abs(value) > 2**53:
        return bytes if abs(value) < 2**63 else str
    return type(value)


def _dtype(kinds: set[type]) -> pl.DataType:
    """The type that holds all these kinds of value. Lists and objects are kept as JSON text."""
    if kinds == {bool}:
        return pl.Boolean()
    if kinds <= {int, bytes}:
        return pl.Int64()
    return pl.Float64() if kinds <= {int, float} else pl.String()


def _parse(lines: list[bytes], first: int, schema: dict[str, pl.DataType]) -> Batch:
    with suppress(pl.exceptions.PolarsError):
        cells = pl.read_ndjson(io.BytesIO(b"\n".join(lines)), schema=schema)
        if cells.height == len(lines):
            return Batch(cells, range(first, first + len(lines)))
    records = {number: _record(line) for number, line in enumerate(lines, first) if line.strip()}
    whole = {number: record for number, record in records.items() if record is not None}
    # Python's own json writes and reads NaN; msgspec turns it into the null that polars takes.
    encoded = msgspec.json.Encoder().encode_lines(whole.values())
    cells = pl.read_ndjson(encoded, schema=schema) if whole else pl.DataFrame(schema=schema)
    broken = [(number, _NOT_AN_OBJECT) for number in records if number not in whole]
    return Batch(cells, list(whole), broken, len(lines) - len(records))
