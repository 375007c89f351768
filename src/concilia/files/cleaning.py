"""From cells to checked columns, with an account of every row that cannot be used."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import polars as pl

from concilia.errors import InputError
from concilia.files import numbers
from concilia.files.cells import tidy_text, to_text, unnamed
from concilia.files.faults import BadRowsError, DecimalMarkError
from concilia.files.roles import Role, has_no_value, is_yes_or_no, quantity_type
from concilia.files.source import Batch, Source, TextSource

_TOTAL_WORDS = {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totaal"}
_TOTAL_WORDS |= {"totale", "average", "mean"}
_MOST_CODES = 10_000


Limits = Mapping[str, tuple[float, float]]  # The range that some numeric columns must keep to.


class WrongGuess(Exception):
    """The named column turned out to be text, so reading must start again. Notes may follow."""


@dataclass
class Cleaner:
    """One pass over a source."""

    source: Source
    roles: Mapping[str, Role]
    decimals: Mapping[str, str | None]
    drop_bad_rows: bool
    limits: Limits
    may_be_infinite: Collection[str] = ()
    rows: int = 0
    bad: int = 0
    blank: int = 0
    first_fault: tuple[int, str] | None = None
    _sums: dict[str, float] = field(default_factory=dict)
    _spellings: dict[str, pl.Series] = field(default_factory=dict)  # of the columns still guessed

    def clean(self, batches: Iterator[Batch]) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield each batch's good rows, as they stand and parsed. Raise at the end if need be."""
        for batch, is_last in _read_ahead(batches):
            self.blank += batch.blank
            for line, reason in batch.broken[:1]:
                self._record(line, f": {reason}")
            self.bad += len(batch.broken)
            if batch.cells.height:
                cells, parsed = self._sift(batch, is_last)
                self.rows += parsed.height
                if parsed.height and (self.drop_bad_rows or not self.bad):
                    yield cells, parsed
        self._look_for_codes()
        if self.bad and not (self.drop_bad_rows and self.rows):
            fault = (
                f"{self._fault()}. {self.bad:,} of {_rows(self.rows + self.bad)} cannot be used."
            )
            if self.rows:
                raise BadRowsError(fault)
            raise InputError(f"{fault} Check the file and the names of the columns.")
        if not self.rows:
            raise InputError(f"{self.source.name} has a header but no rows.")

    def notes(self) -> list[str]:
        notes = list(self.source.notes)
        if isinstance(self.source, TextSource):
            notes += self.source.file.notes()
        if "," in self.decimals.values():
            notes.append("Commas in numbers were read as decimal marks.")
        if self.blank:
            notes.append(f"Skipped {_rows(self.blank)} with nothing in any cell.")
        if self.bad:
            notes.append(f"Dropped {_rows(self.bad)}, starting at {self._fault()}.")
        return notes

    def _sift(self, batch: Batch, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        columns, faulty = [], []
        for name, role in self.roles.items():
            values, bad = self._parse(batch, name, role)
            columns.append(values.alias(name))
            if len(bad):
                faulty.append(bad)
                reason = _describe(
                    batch.cells[name], bad[0], role, values[bad[0]], self.limits.get(name)
                )
                self._record(batch.lines[bad[0]], f", column {name!r}: {reason}")
        cells, parsed = batch.cells, pl.DataFrame(columns)
        if batch.last_row and self._ends_in_totals(parsed, batch.last_row, is_last):
            faulty.append(pl.Series([cells.height - 1], dtype=pl.get_index_type()))
            self._record(batch.lines[-1], ": this is a row of totals", outranks=True)
        if not faulty:
            return cells, parsed
        good = pl.repeat(True, cells.height, eager=True)
        for bad in faulty:
            good = good.scatter(bad, False)
        self.bad += cells.height - int(good.sum())
        return cells.filter(good), parsed.filter(good)

    def _parse(self, batch: Batch, name: str, role: Role) -> tuple[pl.Series, pl.Series]:
        """A column's values, and the positions of its bad cells."""
        cells = unnamed(batch.cells[name])
        none = pl.Series(dtype=pl.get_index_type())
        if cells.dtype == pl.Object:
            cells = to_text(cells)
        if role is Role.TEXT:
            return tidy_text(cells), none
        if role.is_text:
            if cells.dtype == pl.Boolean:
                return cells, cells.is_null().arg_true()
            levels = tidy_text(cells)
            seen = levels.unique()
            wrong = numbers.is_missing(seen)
            if role is Role.YES_OR_NO:
                wrong |= ~is_yes_or_no(seen)
            return levels, levels.is_in(seen.filter(wrong).implode(), nulls_equal=True).arg_true()
        if role is Role.QUANTITY and cells.dtype.is_numeric():
            cells = cells.cast(quantity_type(cells.dtype))
            return cells.set(~cells.is_finite().fill_null(True), None), none
        if role is Role.GUESS and numbers.has_codes(self._note_spellings(name, cells)):
            raise WrongGuess(name)
        values = numbers.to_numbers(cells, self.decimals[name])
        total = float(values.sum())
        if math.isfinite(total) and not values.has_nulls() and name not in self.limits:
            return values, none
        low, high = self.limits.get(name, (-math.inf, math.inf))
        within = values.is_between(low - 1e-12 * abs(low), high + 1e-12 * abs(high))
        is_number = values.is_not_nan() if name in self.may_be_infinite else values.is_finite()
        is_bad = ~(is_number & within).fill_null(False)
        bad = is_bad.arg_true()
        unread = cells.gather(bad)
        ambiguous = bad.filter(numbers.is_ambiguous(unread))
        if role is not Role.NUMBER:
            values = values.set(is_bad, None)
            bad = bad.filter(~has_no_value(unread))
        if role is Role.QUANTITY:  # What the fit saw as 1 and 0 may now be spelled as booleans.
            words = to_text(cells.gather(bad)).str.strip_chars().str.to_lowercase()
            truths = words.replace_strict({"true": 1.0, "false": 0.0}, default=None)
            values, bad = values.scatter(bad, truths), bad.filter(truths.is_null())
        if role is Role.GUESS and len(bad) > len(ambiguous):
            raise WrongGuess(name)
        for row in ambiguous[:1]:
            raise DecimalMarkError(
                f"{self.source.place(batch.lines[row])}, column {name!r}: {cells[row]!r} could be "
                "a whole number or have three decimals."
            )
        return values, bad

    def _note_spellings(self, name: str, cells: pl.Series) -> pl.Series:
        """Remember a column's distinct cells while they are few, and give each at least once."""
        seen = self._spellings.get(name, cells.clear())
        if len(seen) <= _MOST_CODES:
            cells = self._spellings[name] = pl.concat([seen, cells.unique()]).unique()
        return cells

    def _look_for_codes(self) -> None:
        """Codes repeat, and a program that writes numbers spells each in one way."""
        for name, seen in self._spellings.items():
            repeats = len(seen) <= min(_MOST_CODES, self.rows / 2)
            if repeats and (pair := numbers.two_spellings(seen, self.decimals[name])):
                note = f"{name!r} holds both {pair[0]} and {pair[1]}, so it was read as codes."
                raise WrongGuess(name, note)

    def _ends_in_totals(self, parsed: pl.DataFrame, last_row: Sequence[str], is_last: bool) -> bool:
        """Keep running sums, and weigh three signs: the word, an empty cell, and the arithmetic."""
        adds_up = []
        for name in (name for name, role in self.roles.items() if role is Role.NUMBER):
            column = unnamed(parsed.get_column(name))
            total = self._sums[name] = self._sums.get(name, 0) + float(column.sum())
            if is_last and (last := column[-1]):
                exceeds = (column.abs() >= abs(last)).sum() == 1
                adds_up.append(exceeds and math.isclose(2 * last, total, rel_tol=1e-3))
        if not is_last:
            return False
        cells = [cell.strip(" :").casefold() for cell in last_row]
        has_word = next(filter(None, cells), "") in _TOTAL_WORDS
        has_gap = any(
            name and not cell for name, cell in zip(self.source.header, cells, strict=False)
        )
        is_sum = bool(adds_up) and all(adds_up)
        # A few rows can add up by chance; many cannot.
        many = self.rows + parsed.height > 20
        return (has_word and (has_gap or is_sum)) or (is_sum and many)

    def _record(self, line: int, fault: str, outranks: bool = False) -> None:
        if self.first_fault is None or line < self.first_fault[0] + outranks:
            self.first_fault = int(line), fault

    def _fault(self) -> str:
        assert self.first_fault
        line, fault = self.first_fault
        return self.source.place(line) + fault


def _describe(
    cells: pl.Series, row: int, role: Role, parsed: object, limits: tuple[float, float] | None
) -> str:
    value = (to_text(cells.slice(row, 1)).item() or "").strip()[:60]
    if not value:
        return "the cell is empty"
    if limits and isinstance(parsed, float) and math.isfinite(parsed):
        return f"{value!r} is outside [{limits[0]:g}, {limits[1]:g}]"
    faults = {Role.LEVEL: "a missing value", Role.YES_OR_NO: "neither yes nor no"}
    return f"{value!r} is {faults.get(role, 'not a finite number')}"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _read_ahead(batches: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    """Read in a thread while the caller works, and tell it which batch holds the last row."""
    remaining, held = iter(batches), None
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, remaining, None)
        while batch := coming.result():
            coming = reader.submit(next, remaining, None)
            if batch.cells.height:
                batch, held = held, batch
            if batch:
                yield batch, False
    if held:
        yield held, True
