"""Excel workbooks."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from concilia.errors import InputError
from concilia.files.cells import spell_cell
from concilia.files.names import HEADER_WITHIN, distinct, find_header
from concilia.files.source import SAMPLE_ROWS, Batch, Source

_TYPES: dict[type, pl.DataType] = {
    str: pl.String(),
    bool: pl.Boolean(),
    date: pl.Date(),
    time: pl.Time(),
    timedelta: pl.Duration("ms"),
}


@dataclass(eq=False, kw_only=True)
class Workbook(Source):
    sheet: str
    body: Batch

    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        yield replace(self.body, cells=self.body.cells[list(names or self.columns)])

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        return self.body.cells[list(names)].head(SAMPLE_ROWS)

    def stored_as_text(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.body.cells[name].dtype == pl.String]

    def place(self, line: int) -> str:
        return f"{self.name}, sheet {self.sheet!r}, row {line}"


def open_workbook(path: Path, wanted: Sequence[str]) -> Workbook:
    """Find the first sheet, and the row in it, where the wanted names appear."""
    best = None
    with _explained(str(path)), path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets = {s.name: s.visible == SheetVisibleEnum.Visible for s in book.sheets_metadata}
    for sheet in sorted(sheets, key=lambda name: not sheets[name]):
        with _explained(f"{path}, sheet {sheet!r}"):
            rows = _filled_rows(book, sheet)
        numbers = list(rows)[:HEADER_WITHIN]
        if found := find_header([_as_text(rows[number]) for number in numbers], wanted):
            merit = found.matched, sheets[sheet], found.plausible
            if best is None or merit > best[0]:
                best = merit, sheet, rows, numbers[found.row]
            if found.plausible and found.matched == len(wanted):
                break
    if best is None:
        raise InputError(f"{path} is empty.")
    (_, is_visible, _), sheet, rows, top = best
    notes = []
    if len(sheets) > 1:
        read = repr(sheet) if is_visible else f"the hidden {sheet!r}"
        notes.append(f"Of the {len(sheets)} sheets, only {read} was read.")
    if top > 1:
        notes.append(f"The header is in row {top}; the rows above it were skipped.")
    below = {number: row for number, row in rows.items() if number > top}
    columns = list(zip_longest(rows[top], *below.values()))
    header = _as_text([cells[0] for cells in columns])
    names = distinct(header)
    body = Batch(
        pl.DataFrame({name: _column(c[1:]) for name, c in zip(names, columns, strict=True)}),
        list(below),
        blank=max(rows) - top - len(below),
        last_row=_as_text([cells[-1] for cells in columns]),
    )
    return Workbook(str(path), [path], header, names, notes=notes, sheet=sheet, body=body)


def _filled_rows(book: CalamineWorkbook, name: str) -> dict[int, list[Any]]:
    """By their numbers, and without the empty cells at their ends."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    rows = {}
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        end = filled = len(row) - row.count(None)
        while end < len(row) and end - row[:end].count(None) < filled:
            end *= 2  # One stray cell can make every row 16,384 long.
        del row[end:]
        while row and _is_blank(row[-1]):
            row.pop()
        if row:
            rows[number] = row
    return rows


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _value(cell: Any) -> Any:
    return cell.value if isinstance(cell, CellError) else cell


def _as_text(row: Sequence[Any]) -> list[str]:
    return [spell_cell(_value(cell)) or "" for cell in row]


def _column(cells: Sequence[Any]) -> pl.Series:
    """With the one type that holds every cell, or else as objects."""
    kinds = set(map(type, cells)) - {type(None)}
    if CellError in kinds or "" in cells:
        return _column([None if cell == "" else _value(cell) for cell in cells])
    if kinds and kinds <= {int, float}:
        numbers = pl.Series("", cells, pl.Float64)
        is_whole = ((numbers == numbers.round()) & (numbers.abs() < 2**53)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers
    if kinds - {date} == {datetime}:  # A cell at midnight comes as a date.
        moments = [datetime.combine(c, time()) if type(c) is date else c for c in cells]
        return pl.Series("", moments, pl.Datetime("ms"))
    return pl.Series("", cells, pl.Object if len(kinds) > 1 else _TYPES[next(iter(kinds), str)])


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A number too large for its cell's date format overflows, in Python or in Rust.
        is_panic = type(error).__name__ == "PanicException"
        if not (is_panic or isinstance(error, CalamineError | OverflowError)):
            raise
        if "limit exceeded" in str(error):
            raise InputError(
                f"{place} has a stray cell far from the table. In Excel, Ctrl+End goes to the last "
                "row and column in use: delete what is there, or save the table as CSV."
            ) from None
        raise InputError(
            f"{place} cannot be opened as a workbook: it is damaged, locked by a password, or an "
            "archive of another kind. Save the table as .xlsx or CSV."
        ) from None
