"""Excel workbooks."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import time
from functools import cached_property, partial
from pathlib import Path

import fastexcel
import polars as pl

from concilia.errors import InputError
from concilia.files.names import HEADER_WITHIN, distinct, find_header
from concilia.files.source import SAMPLE_ROWS, Batch, Source

# It would warn of every empty column on the terminal.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


@dataclass(eq=False, kw_only=True)
class Workbook(Source):
    book: fastexcel.ExcelReader
    sheet: str
    header_rows: int  # with any title above
    shown: pl.DataFrame  # the cells below the header, as text

    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        filled = self.shown.select(pl.any_horizontal(pl.all().str.strip_chars() != ""))
        rows = filled.to_series().arg_true()
        if len(rows):
            yield Batch(
                self._cells[rows][list(names or self.columns)],
                (rows.cast(pl.Int64) + self.header_rows + 1).to_numpy(),
                blank=self.shown.height - len(rows),
                last_row=self.shown.fill_null("").row(rows[-1]),
            )

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        return self._cells[list(names)].head(SAMPLE_ROWS)

    def place(self, line: int) -> str:
        return f"{self.name}, sheet {self.sheet!r}, row {line}"

    @cached_property
    def _cells(self) -> pl.DataFrame:
        load = partial(
            self.book.load_sheet, self.sheet, header_row=None, skip_rows=self.header_rows
        )
        typed, floats = load(schema_sample_rows=None).to_polars(), load(dtypes="float").to_polars()
        return pl.DataFrame(
            _faithful(*readings).alias(name)
            for name, *readings in zip(self.columns, self.shown, typed, floats, strict=True)
        )


def open_workbook(path: Path, wanted: Sequence[str]) -> Workbook:
    """Find the first sheet, and the row in it, where the wanted names appear."""
    try:
        book = fastexcel.read_excel(path.read_bytes())
        best = None
        for sheet in book.sheet_names:
            shown = book.load_sheet(
                sheet, header_row=None, skip_rows=0, dtypes="string"
            ).to_polars()
            found = find_header(shown.head(HEADER_WITHIN).fill_null("").rows(), wanted)
            if found and (best is None or found[:2] > best[0][:2]):
                best = found, sheet, shown
                if found.plausible and found.matched == len(wanted):
                    break
    except fastexcel.FastExcelError:
        raise InputError(
            f"{path} cannot be opened as a workbook: it is damaged, locked by a password, or an "
            "archive of another kind. Save the table as .xlsx or CSV."
        ) from None
    if best is None:
        raise InputError(f"{path} is empty.")
    found, sheet, shown = best
    header = [name or "" for name in shown.row(found.row)]
    notes = []
    if len(book.sheet_names) > 1:
        notes.append(f"Of the {len(book.sheet_names)} sheets, only {sheet!r} was read.")
    if found.row:
        notes.append(f"The header is in row {found.row + 1}; the rows above it were skipped.")
    return Workbook(
        str(path),
        [path],
        header,
        distinct(header),
        notes=notes,
        book=book,
        sheet=sheet,
        header_rows=found.row + 1,
        shown=shown[found.row + 1 :],
    )


def _faithful(shown: pl.Series, typed: pl.Series, floats: pl.Series) -> pl.Series:
    """One column from fastexcel's three readings of it, each of which loses something.

    As text, numbers are cut to nine decimals. Typed, words such as NA turn into nulls.
    """
    if typed.dtype in (pl.String, pl.Null) or typed.null_count() > shown.null_count():
        was_cut = (shown.cast(pl.Float64, strict=False) != floats).fill_null(False)
        return floats.cast(pl.String).zip_with(was_cut, shown)
    if typed.dtype.is_float() and ((typed == typed.round()) & (typed.abs() < 2**53)).all():
        return typed.cast(pl.Int64)
    if typed.dtype == pl.Datetime and (typed.dt.time() == time()).all():
        return typed.dt.date()
    return typed
