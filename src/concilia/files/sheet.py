"""Write rows as an Excel sheet, each cell as its own type where a sheet can hold that."""

import io
import math
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import chain
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from concilia.errors import InputError
from concilia.files.cells import spell_cell, to_text, unnamed

_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$"
_ROWS, _COLUMNS = 1_048_576, 16_384
_INSTEAD = "Write CSV or Parquet instead."
_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def write_sheet(
    file: IO[bytes], batches: Iterator[pl.DataFrame], header: Sequence[str], typed: bool
) -> None:
    """Unless the input was `typed`, its columns of plain numbers become numbers."""
    held, rows = [], 1
    for batch in batches:
        held.append(batch)
        rows += batch.height
        if rows > _ROWS or batch.width > _COLUMNS:
            raise InputError(f"The table is too large for an Excel sheet. {_INSTEAD}")
    table = pl.DataFrame({c.name: _for_sheet(unnamed(c), typed) for c in pl.concat(held)})
    names = [name or None for name in (*header, *table.columns[len(header) :])]
    packed = io.BytesIO()
    try:
        with (
            TemporaryDirectory() as scratch,
            Workbook(packed, {"constant_memory": True, "tmpdir": scratch}) as book,
        ):
            sheet = book.add_worksheet()
            formats = {kind: book.add_format({"num_format": f}) for kind, f in _FORMATS.items()}
            for number, row in enumerate(chain([names], table.iter_rows())):
                for place, cell in enumerate(row):
                    if cell is not None and _write_cell(sheet, (number, place), cell, formats):
                        raise InputError(
                            f"Row {number + 1} has a cell too long for Excel. {_INSTEAD}"
                        )
    except FileCreateError as error:  # which is how xlsxwriter reports a full disk
        raise OSError(str(error)) from error
    file.write(packed.getbuffer())


def _for_sheet(column: pl.Series, typed: bool) -> pl.Series:
    dtype = column.dtype
    if dtype in (pl.Float64, pl.Boolean, pl.Object) or (dtype.is_temporal() and _fits(column)):
        return column
    text = to_text(column)
    is_number = (dtype.is_numeric() or not typed) and text.str.contains(_PLAIN_NUMBER).all()
    return text.cast(pl.Float64) if is_number or dtype.is_float() else text


def _fits(moments: pl.Series) -> bool:
    """A sheet has no time zones, nothing finer than milliseconds, and a calendar of its own."""
    dtype = moments.dtype
    if dtype == pl.Duration:
        days, nanoseconds = moments.dt.total_days(), moments.dt.total_nanoseconds()
        return (days.is_between(0, 10**5) & (nanoseconds >= 0) & (nanoseconds % 10**6 == 0)).all()
    if getattr(dtype, "time_zone", None):
        return False
    in_calendar = dtype == pl.Time or moments.dt.year().is_between(1901, 9999).all()
    return in_calendar and (dtype == pl.Date or (moments.dt.nanosecond() % 10**6 == 0).all())


def _write_cell(sheet: Any, place: tuple[int, int], cell: Any, formats: dict[type, Any]) -> int:
    """Not by `sheet.write`, which takes some text for a link, and infinity for a formula."""
    kind = type(cell)
    if (kind is float and math.isfinite(cell)) or (kind is int and abs(cell) < 10**15):
        return sheet.write_number(*place, cell)
    if kind is bool:
        return sheet.write_boolean(*place, cell)
    if kind in formats:
        return sheet.write_datetime(*place, cell, formats[kind])
    text = spell_cell(cell) or "NaN" if kind is not str else cell
    if text.startswith("<r>"):  # xlsxwriter would take it for its own markup.
        return sheet.write_rich_string(*place, text[0], text[1], text[2:])
    return sheet.write_string(*place, text)
