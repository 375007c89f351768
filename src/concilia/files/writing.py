"""Write batches of rows as one file, in the format that its name asks for."""

import codecs
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from concilia.errors import InputError
from concilia.files.numbers import to_text
from concilia.files.source import CsvStyle

_FORMULA = r"^\s*[-+=@]"
_SIGNED_NUMBER = r"^\s*[-+]([$€£¥]?[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£¥]?|(?i:inf|infinity))\s*$"
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$"
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_INSTEAD = "Write CSV or Parquet instead."


@dataclass(frozen=True)
class Layout:
    """How the input looked, for the formats that can look the same."""

    header: Sequence[str]
    style: CsvStyle
    decimal_comma: bool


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
        pl.DataFrame(_inert(c.alias(str(place))) for place, c in enumerate(batch)).write_csv(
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
        batch.with_columns(pl.col(pl.Binary).bin.encode("hex")).write_ndjson(file)


def _write_parquet(file: IO[bytes], batches: Iterator[pl.DataFrame], _: Layout) -> None:
    first = next(batches)
    failures = []

    def feed(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield first
            yield from batches
        except Exception as error:  # polars would wrap it in an error of its own
            failures.append(error)

    try:
        register_io_source(feed, schema=first.schema).sink_parquet(file)
    except pl.exceptions.ComputeError as error:  # which is how it reports a full disk
        raise OSError(str(error).rpartition("underlying IO error: ")[2]) from error
    if failures:
        raise failures[0]


def _write_workbook(file: IO[bytes], batches: Iterator[pl.DataFrame], layout: Layout) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    held, rows = [], 1
    for batch in batches:
        held.append(batch)
        rows += batch.height
        if rows > _SHEET_ROWS or batch.width > _SHEET_COLUMNS:
            raise InputError(f"The table is too large for an Excel sheet. {_INSTEAD}")
    table = pl.DataFrame(map(_for_sheet, pl.concat(held)))
    options = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "default_date_format": "yyyy-mm-dd",
    }
    header = [name or None for name in (*layout.header, *table.columns[len(layout.header) :])]
    packed = io.BytesIO()
    try:
        with (
            TemporaryDirectory() as scratch,
            Workbook(packed, options | {"tmpdir": scratch}) as book,
        ):
            sheet = book.add_worksheet()
            # `write` would take some text for a formula or a link.
            sheet.add_write_handler(str, type(sheet).write_string)
            for number, row in enumerate(chain([header], table.iter_rows())):
                if sheet.write_row(number, 0, row):
                    raise InputError(f"Row {number + 1} has a cell too long for Excel. {_INSTEAD}")
    except FileCreateError as error:  # which is how xlsxwriter reports a full disk
        raise OSError(str(error)) from error
    file.write(packed.getbuffer())


def _for_sheet(column: pl.Series) -> pl.Series:
    """Numbers where a sheet shows them unchanged, dates and booleans; the rest as text."""
    if column.dtype.is_float() or column.dtype in (pl.Boolean, pl.Date):
        return column
    text = to_text(column)
    return text.cast(pl.Float64) if text.str.contains(_PLAIN_NUMBER).all() else text
