"""JSON Lines: one object a line."""

import codecs
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from concilia.errors import InputError
from concilia.files.cells import spell_cell
from concilia.files.source import SAMPLE_ROWS, Batch, TextSource
from concilia.files.text import TextFile

_NOT_AN_OBJECT = "this is not one whole JSON object"
_DEEPEST = 20

Place = tuple[str | None, ...]  # The keys that lead to a value; None for the items of a list.


@dataclass(eq=False)
class JsonLines(TextSource):
    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        schema = self._whole_schema() if names is None else dict.fromkeys(names, pl.String())
        line = 1
        for block in self.file.blocks():
            lines = _lines(block)
            yield _parse(lines, line, schema)
            line += len(lines)

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        return _parse(self._first_lines(), 1, dict.fromkeys(names, pl.String())).cells

    def stored_as_text(self, names: Sequence[str]) -> list[str]:
        kinds = _Kinds(self._first_lines())
        return [name for name in names if kinds.found[name,] == {str}]

    def _first_lines(self) -> list[bytes]:
        return _lines(self.file.head(SAMPLE_ROWS))[:SAMPLE_ROWS]

    def _whole_schema(self) -> Mapping[str, pl.DataType]:
        """Takes a pass of its own, since any line may bring a new key or a wider type."""
        kinds = _Kinds(line for block in self.file.blocks() for line in _lines(block))
        return {str(place[0]): kinds.dtype(place) for place in list(kinds.found) if len(place) == 1}


class _LongInteger:
    """The kind of an integer that a float would round: an id, to be kept digit for digit."""


class _Kinds:
    """The kinds of value at each place in some records. An object's kind is its keys."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self.found: dict[Place, set[Any]] = defaultdict(set)
        for record in filter(None, map(_record, lines)):
            for key, value in record.items():
                self._add((key,), value)

    def dtype(self, place: Place) -> pl.DataType:
        """The type that gives back every value as it was; Object if no other does."""
        kinds = self.found[place]
        for dtype, held in (
            (pl.String(), {str}),
            (pl.Boolean(), {bool}),
            (pl.Int64(), {int, _LongInteger}),
            (pl.Float64(), {int, float}),
        ):
            if kinds <= held:
                return dtype
        kind, *others = kinds
        if kind is list and not others and (item := self.dtype((*place, None))) != pl.Object:
            return pl.List(item)
        if isinstance(kind, tuple) and kind and not others:
            fields = {key: self.dtype((*place, key)) for key in kind}
            if pl.Object not in fields.values():
                return pl.Struct(fields)
        return pl.Object()

    def _add(self, place: Place, value: Any) -> None:
        kinds = self.found[place]
        if value is None or len(kinds) > 2:
            return
        if len(place) > _DEEPEST:
            kinds.add(object)
        elif isinstance(value, dict):
            kinds.add(tuple(value))
            for key, item in value.items():
                self._add((*place, key), item)
        elif isinstance(value, list):
            kinds.add(list)
            for item in value:
                self._add((*place, None), item)
        elif type(value) is int and abs(value) > 2**53:
            kinds.add(_LongInteger if abs(value) < 2**63 else object)
        else:
            kinds.add(type(value))


def open_json_lines(file: TextFile, head: bytes) -> JsonLines:
    """The columns are the keys seen in the first lines."""
    file.decode(head)
    keys = list({key: None for line in _lines(head) for key in _record(line) or ()})
    if not keys:
        raise InputError(
            f"{file.path} is not JSON Lines. Save it with one whole JSON object a line."
        )
    return JsonLines(str(file.path), [file.path], keys, keys, file=file)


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


def _parse(lines: list[bytes], first: int, schema: Mapping[str, pl.DataType]) -> Batch:
    if pl.Object not in schema.values():
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_ndjson(b"\n".join(lines), schema=schema)
            if cells.height == len(lines):
                return Batch(cells, range(first, first + len(lines)))
    records = {number: _record(line) for number, line in enumerate(lines, first) if line.strip()}
    whole = {number: record for number, record in records.items() if record is not None}
    columns = []
    for key, dtype in schema.items():
        values = [record.get(key) for record in whole.values()]
        if dtype == pl.String:
            columns.append(pl.Series(key, list(map(spell_cell, values)), dtype))
        elif dtype == pl.Object or not values:
            columns.append(pl.Series(key, values, dtype))
        else:
            encoded = _encode({key: value} for value in values)
            columns.append(pl.read_ndjson(encoded, schema={key: dtype}).to_series())
    broken = [(number, _NOT_AN_OBJECT) for number in records if number not in whole]
    return Batch(
        pl.DataFrame({c.name: c for c in columns}), list(whole), broken, len(lines) - len(records)
    )
