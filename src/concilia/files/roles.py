"""What each column must hold, and how it spells its numbers, as the first rows tell."""

from collections.abc import Sequence
from enum import Enum, auto

import polars as pl

from concilia.files import numbers
from concilia.files.cells import tidy_text, to_text

# These mean "missing" among numbers only: in text, None may well be a level.
_NO_VALUE = ("none", "\\n", "missing", "1.#ind", "-1.#ind", "1.#qnan", "inf", "-inf")


class Role(Enum):
    """What a column must hold."""

    NUMBER = auto()  # a finite number
    LEVEL = auto()  # any value but a missing one
    YES_OR_NO = auto()  # a label that is nearly always yes/no or true/false
    QUANTITY = auto()  # a number or nothing
    TEXT = auto()  # anything
    GUESS = auto()  # QUANTITY until a cell shows that it is TEXT

    @property
    def is_text(self) -> bool:
        return self in (Role.LEVEL, Role.YES_OR_NO, Role.TEXT)


def label_role(sample: pl.Series) -> Role:
    """A label is numeric if most of it is, so that a stray word counts as a bad cell."""
    if sample.dtype.is_numeric():
        return Role.NUMBER
    filled = _filled(sample)
    if (
        sample.dtype == pl.String
        and len(filled) > 0
        and is_yes_or_no(filled).sum() > 0.95 * len(filled)
        and not numbers.to_numbers(filled, ".").count()
    ):
        return Role.YES_OR_NO
    numeric = numbers.to_numbers(filled, ".").count()
    return Role.NUMBER if 2 * numeric >= len(filled) and sample.dtype != pl.Boolean else Role.LEVEL


def is_yes_or_no(cells: pl.Series) -> pl.Series:
    return (
        cells.str.strip_chars().str.to_lowercase().is_in(["yes", "no", "true", "false", "1", "0"])
    )


def attribute_role(sample: pl.Series) -> Role:
    if sample.dtype.is_numeric():
        return Role.QUANTITY
    filled = _filled(sample)
    numeric = not numbers.has_codes(filled) and not numbers.to_numbers(filled, ".").has_nulls()
    return Role.GUESS if numeric and sample.dtype == pl.String else Role.TEXT


def find_decimals(sample: Sequence[pl.Series], separator: str) -> dict[str, str | None]:
    """Each column's decimal mark, by its own cells or else the others'. None if it stays open."""
    everywhere = numbers.decimal_marks(sample)

    def decimal(column: pl.Series) -> str | None:
        if column.dtype != pl.String:
            return "."
        marks = numbers.decimal_marks([column]) if len(everywhere) > 1 else everywhere
        if len(marks) == 1:
            return min(marks)
        # Programs write 1.234 for a fraction, but semicolons come from where it is a thousand.
        in_doubt = (
            marks or separator == ";" or to_text(column).str.contains(",", literal=True).any()
        )
        return None if in_doubt else "."

    return {column.name: decimal(column) for column in sample}


def _filled(cells: pl.Series) -> pl.Series:
    return to_text(cells).filter(~has_no_value(cells))


def has_no_value(cells: pl.Series) -> pl.Series:
    return numbers.is_missing(cells, *_NO_VALUE)


def quantity_type(dtype: pl.DataType) -> pl.DataType:
    """Floats would merge long whole numbers, and widening would turn 0.1 into another level."""
    if isinstance(dtype, pl.Decimal) and not dtype.scale:
        return pl.Int128()
    return dtype if dtype.is_integer() or dtype == pl.Float32 else pl.Float64()


def as_role(name: str, role: Role, dtype: pl.DataType) -> pl.Expr:
    """The cast that a typed column needs."""
    column = pl.selectors.by_name(name).as_expr()
    if role is Role.NUMBER:  # Narrow types stay narrow, which spares what a fit stores.
        is_plain = dtype.is_float() or (dtype.is_integer() and dtype != pl.Int128)
        return column if is_plain else column.cast(pl.Float64)
    if role is Role.QUANTITY:
        column = column.cast(quantity_type(dtype))
        return pl.when(column.is_finite()).then(column)
    if dtype == pl.String or (role is Role.LEVEL and dtype == pl.Boolean):
        return column
    if dtype in (pl.Categorical, pl.Enum, pl.Boolean, pl.Date):
        return column.cast(pl.String)
    return column.map_batches(tidy_text, pl.String, is_elementwise=True)
