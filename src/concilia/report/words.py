"""Numbers and users' names as they are shown."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

# Control characters would act on a terminal, and those of direction would reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SHARES = re.compile(r"share|disagreement|coverage|^below|^above")
_ERRORS = re.compile(r"(change|low|high|error(_\w+)?)$")
_MIXED = "measured", "bound", "violation"


class Grid(NamedTuple):
    """The first rows of a table, as text."""

    header: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    left_out: int


def grid(table: pl.DataFrame, most_rows: int) -> Grid:
    shown = table.head(most_rows)
    # An estimate and the ends of its interval are read together, so they share their decimals.
    errors = [value for column in shown if _ERRORS.match(column.name) for value in column]
    columns = [_cells(c, errors if _ERRORS.match(c.name) else c.to_list()) for c in shown]
    return Grid(
        [name.replace("_", " ").replace("brier", "Brier") for name in table.columns],
        [dtype.is_numeric() for dtype in table.dtypes],
        [list(row) for row in zip(*columns, strict=True)],
        max(0, len(table) - most_rows),
    )


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def number(value: float, sign: str = "-") -> str:
    """Four significant digits, but never fewer than the whole part has."""
    if not math.isfinite(value):
        return "∞" if value > 0 else "-∞"
    if 1000 <= abs(value) < 1e15:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}#.4g}" if abs(value) >= 1e-4 else f"{value + 0.0:{sign}.2g}"


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < abs(share) < 0.01 else f"{share + 0.0:.1%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def series(items: Sequence[str], most: int = 6, comma: str = ", ") -> str:
    """As in "a, b and c". Items that hold an "and" themselves are better joined by semicolons."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    last = " and " if comma == ", " else comma
    return last.join(filter(None, [comma.join(shown[:-1]), *shown[-1:]]))


def _cells(column: pl.Series, alike: list[Any]) -> list[str]:
    show: Callable[[Any], str] = printable
    if column.dtype == pl.Boolean:
        show = {True: "yes", False: "no"}.__getitem__
    elif column.dtype.is_integer():
        show = "{:,}".format
    elif column.dtype.is_float():
        show = percent if _SHARES.search(column.name) else _aligned(column.name, alike)
    return ["" if value is None else show(value) for value in column]


def _aligned(name: str, alike: list[Any]) -> Callable[[float], str]:
    """The same decimals for a whole column, unless it mixes unlike quantities."""
    sizes = [abs(value) for value in alike if value and math.isfinite(value)]
    if not sizes or name in _MIXED or not 1e-6 < max(sizes) < 1e15:
        return number
    decimals = max(0, 3 - math.floor(math.log10(max(sizes))))
    return lambda value: f"{value:z,.{decimals}f}" if math.isfinite(value) else number(value)


_FAMILIES = {
    "binomial": "binomial: events, or fractions from 0 to 1",
    "poisson": "Poisson: counts, rates or amounts, which vary more the larger they are",
    "gaussian": "Gaussian: numbers that vary about as much at any size",
}


def family_note(family: str) -> str:
    return f"The family of the labels is {_FAMILIES[family]}."
