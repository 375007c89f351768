"""Write batches of rows as one file, in the format that its name asks for."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from math import inf
from pathlib import Path
from threading import Event
from typing import IO

import msgspec
import polars as pl
from polars.io.plugins import register_io_source

from concilia.errors import InputError
from concilia.files.cells import to_text, unnamed
from concilia.files.source import CsvStyle

_FORMULA = r"^\s*[-+=@]"
_SIGNED_NUMBER = r"^\s*[-+]([$€£¥]?[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£¥]?|(?i:inf|infinity))\s*$"


@dataclass(frozen=True)
class Layout:
    """How the input looked, for the formats that can look the same."""

    header: Sequence[str]
    style: CsvStyle
    decimal_comma: bool
    typed: bool  # whether its text is known to be text, and no number spelled out


Writer = Callable[[IO[bytes], Iterator[pl.DataFrame], Layout], None]


def writer_for(out: Path) -> Writer:
    writers: dict[str, Writer] = {
        ".csv": _write_csv,
        ".tsv": _write_tsv,
        ".parquet": _write_parquet,
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
        ".xlsx": _write_workbook,
    }
    if out.suffix.lower() not in writers:
        raise InputError(
            f"Cannot tell what format {out} should have. End it in one of {', '.join(writers)}."
        )
    return writers[out.suffix.lower()]


def _write_csv(file: IO[bytes], batches: Iterator[pl.DataFrame], layout: Layout) -> None:
    first = next(batches)
    names = [*layout.header, *first.columns[len(layout.header) :]]
    header = pl.DataFrame(
        [[name or None] for name in names], dict.fromkeys(first.columns, pl.String), orient="col"
    )
    if layout.style.byte_order_mark:  # without which Excel takes UTF-8 for the local code page
        file.write(codecs.BOM_UTF8)
        file.flush()
    for batch in chain([header, first], batches):
        pl.DataFrame({c.name: _inert(c) for c in batch}).write_csv(
            file,
            include_header=False,
            separator=layout.style.separator,
            decimal_comma=layout.decimal_comma,
        )


def _write_tsv(file: IO[bytes], batches: Iterator[pl.DataFrame], layout: Layout) -> None:
    _write_csv(file, batches, replace(layout, style=replace(layout.style, separator="\t")))


def _inert(column: pl.Series) -> pl.Series:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    if column.dtype.is_numeric():
        return column
    text = to_text(column)
    starts_one = text.str.contains(_FORMULA)
    if not starts_one.any():
        return text
    rows = starts_one.arg_true()
    rows = rows.filter(~text.gather(rows).str.contains(_SIGNED_NUMBER))
    return text.clone().scatter(rows, "'" + text.gather(rows)) if len(rows) else text


def _write_json_lines(file: IO[bytes], batches: Iterator[pl.DataFrame], _: Layout) -> None:
    for batch in batches:
        # polars cannot write objects, and would write infinity as null.
        own = {c.name: c.to_list() for c in batch if c.dtype == pl.Object or _has_infinity(c)}
        plain = _with_text(batch, (pl.Object, pl.Binary, pl.BaseExtension))
        if not own:
            plain.write_ndjson(file)
            continue
        records = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines(plain.write_ndjson())
        for row, record in enumerate(records):
            cells = {k: str(v[row]) if v[row] in (inf, -inf) else v[row] for k, v in own.items()}
            file.write(msgspec.json.encode(record | cells) + b"\n")
        file.flush()


def _has_infinity(column: pl.Series) -> bool:
    return column.dtype.is_float() and unnamed(column).is_infinite().any()


def _with_text(batch: pl.DataFrame, types: tuple[type, ...]) -> pl.DataFrame:
    return pl.DataFrame({c.name: to_text(c) if isinstance(c.dtype, types) else c for c in batch})


def _write_parquet(file: IO[bytes], batches: Iterator[pl.DataFrame], _: Layout) -> None:
    batches = (_with_text(batch, (pl.Object,)) for batch in batches)
    first = next(batches)
    failures, stopped = [], Event()

    def feed(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield first
            yield from takewhile(lambda _: not stopped.is_set(), batches)
        except Exception as error:  # polars would wrap it in an error of its own
            failures.append(error)

    # In a thread, because no signal is handled while the main one waits for polars.
    with ThreadPoolExecutor(1) as writer:
        try:
            writer.submit(register_io_source(feed, schema=first.schema).sink_parquet, file).result()
        except pl.exceptions.ComputeError as error:  # which is how it reports a full disk
            raise OSError(str(error).rpartition("underlying IO error: ")[2]) from error
        finally:
            stopped.set()
    if failures:
        raise failures[0]


def _write_workbook(file: IO[bytes], batches: Iterator[pl.DataFrame], layout: Layout) -> None:
    from concilia.files.sheet import write_sheet

    write_sheet(file, batches, layout.header, layout.typed)
