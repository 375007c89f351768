"""An attribute: one group column's levels, learnt in a fit and found again on new rows."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.cells import Codes
from concilia.engine.kernels import Floats, add_by
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups.factors import Factor, Value, identity, spell
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span
from concilia.stats.ties import rounded

MOST_GROUPS = 10_000
_MOST_NUMERIC_LEVELS = 12
_CUT_LEVELS = (0.25, 0.5, 0.75)
_FEWEST_ROWS_OF_AN_ID = 50
_NAME_OF_AN_ID = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|key))$|[a-z](ID|Id)$")


class Attribute(Struct, frozen=True):
    name: str
    levels: tuple[str | None, ...]  # As people say them; None, if there, is last and means null.
    numeric: bool = False
    cuts: tuple[float, ...] = ()  # If any: level i is above cut i - 1, up to and with cut i.

    def __post_init__(self) -> None:
        if self.cuts and len(self.cuts) + 1 + (None in self.levels) != len(self.levels):
            raise ValueError(f"the cuts and the levels of {self.name!r} do not match")

    def describe(self, level: int) -> str:
        if self.levels[level] is None:
            return f"{self.name} is missing"
        return f"{self.name} {'' if self.cuts else '= '}{self.levels[level]}"

    def encode(self, factor: Factor) -> Codes:
        """The level of each of the factor's values; `len(levels)` for one not seen in the fit."""
        unseen = len(self.levels)
        if self.cuts:
            values = self._numbers(factor)
            null = unseen - 1 if self.levels[-1] is None else unseen
            levels = np.where(np.isnan(values), null, np.searchsorted(self.cuts, values))
            return levels.astype(np.int16)
        if self.numeric:
            factor = Factor(factor.codes, self._numbers(factor))
        known: dict[Any, int] = {identity(level): code for code, level in enumerate(self.levels)}
        keys = list(map(identity, factor.listed()))
        if not known.keys() >= set(keys):
            # A trip through SQL or CSV turns true into 1, and 01 into 1.0.
            numbers = Counter(map(_as_number, known))
            known |= {n: known[k] for k in known if (n := _as_number(k)) and numbers[n] == 1}
            keys = [key if key in known else _as_number(key) or "" for key in keys]
        return np.array([known.get(key, unseen) for key in keys], np.int16)

    def _numbers(self, factor: Factor) -> Floats:
        values: Any = factor.values
        if isinstance(values, list):
            values = [_as_number(identity(value)) or value for value in values]
        try:
            return np.asarray(values, dtype=np.float64)
        except ValueError as error:
            raise InputError(f"Group column {self.name!r} should hold numbers: {error}.") from None


@dataclass(frozen=True)
class Tally:
    """What a pass has seen of one group column."""

    weights: Counter[Value]  # By value. A numeric column with many values counts only its nulls.
    many_numbers: Span = Span()  # noqa: RUF009 (Span is frozen)
    like_an_id: bool = False  # Whether each block held only distinct words or whole numbers.

    @classmethod
    def of(cls, name: str, factor: Factor, weights: Floats) -> "Tally":
        values = factor.values
        by_value = add_by(factor.codes.astype(np.int32), weights, len(values))
        distinct = len(values) == len(factor.codes)
        if isinstance(values, list) and len(values) > MOST_GROUPS:
            raise _too_many_levels(name)
        if isinstance(values, np.ndarray):
            distinct = distinct and bool((values == np.round(values)).all())
            if np.isinf(values).any():
                raise InputError(f"Group column {name!r} holds infinity. Make it a number or null.")
            numbers = values[~np.isnan(values) & (by_value > 0)]
            if len(numbers) > _MOST_NUMERIC_LEVELS + 1:  # Zero may be there with both signs.
                nulls: Counter[Value] = Counter({None: by_value[np.isnan(values)].sum()})
                return cls(+nulls, Span.of(numbers), distinct)
        found: Counter[Value] = Counter()
        for value, weight in zip(factor.listed(), by_value.tolist(), strict=True):
            found[value] += weight
        return cls(+found, Span(), distinct)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.weights + other.weights,
            self.many_numbers + other.many_numbers,
            self.like_an_id and other.like_an_id,
        )


def learn_attribute(
    name: str, tally: Tally, blocks: Blocks, column: int, rows: int
) -> tuple[Attribute, list[str]]:
    """The attribute in `block.attributes[column]`, and notes on spellings that were merged."""
    values = [value for value in tally.weights if value is not None]
    numbers = sorted(value for value in values if isinstance(value, float))
    null: tuple[None, ...] = (None,) * (None in tally.weights)
    many = tally.many_numbers.low <= tally.many_numbers.high
    if len(numbers) < len(values):
        if many:
            raise InputError(f"Group column {name!r} mixes text with many different numbers.")
        if len(values) > MOST_GROUPS or (
            rows >= _FEWEST_ROWS_OF_AN_ID and len(values) > 0.9 * rows
        ):
            raise _too_many_levels(name)
        levels, notes = _merge_spellings(name, tally.weights)
        return Attribute(name, levels + null), notes
    if not many and len(numbers) <= _MOST_NUMERIC_LEVELS:
        return Attribute(name, (*map(spell, numbers), *null), numeric=bool(numbers)), []

    span = tally.many_numbers + Span.of(np.array(numbers))
    counts_the_rows = span.high - span.low < rows or _NAME_OF_AN_ID.search(name)
    if tally.like_an_id and rows >= _FEWEST_ROWS_OF_AN_ID and counts_the_rows:
        raise _too_many_levels(name)
    cuts = _cuts(blocks, column, span)
    return Attribute(name, _name_ranges(cuts) + null, numeric=True, cuts=cuts), []


def _as_number(key: str | None) -> str | None:
    """One spelling for each number, if that is what the level is."""
    try:
        return repr(float({"true": "1", "false": "0"}.get(key or "", key or "")))
    except ValueError:
        return None


def _merge_spellings(name: str, weights: Counter[Value]) -> tuple[tuple[str, ...], list[str]]:
    spellings = defaultdict(list)
    for value in sorted(weights, key=lambda value: (-rounded(weights[value]), str(value))):
        if value is not None:
            spellings[identity(value) or ""].append(value)
    in_order = [spellings[key] for key in sorted(spellings)]
    notes = [
        f"In {name!r}, {' and '.join(map(repr, same))} count as one level."
        for same in in_order
        if len(same) > 1
    ]
    return tuple(spell(same[0]) for same in in_order), notes


def _cuts(blocks: Blocks, column: int, span: Span) -> tuple[float, ...]:
    def weighted_values(below: float, block: Block) -> tuple[Floats, Floats]:
        factor = block.attributes[column]
        values = np.asarray(factor.values, dtype=np.float64)
        weights = add_by(factor.codes.astype(np.int32), block.weights(), len(values))
        return values, weights * (values < below)

    cuts = quantiles(blocks, partial(weighted_values, np.inf), _CUT_LEVELS, span)
    if cuts[0] == span.high:  # Most rows tie at the top, so set them apart from the rest.
        cuts = quantiles(blocks, partial(weighted_values, span.high), [1.0], span)
    return tuple(np.unique(cuts[cuts < span.high]).tolist())


def _name_ranges(cuts: tuple[float, ...]) -> tuple[str, ...]:
    if all(cut.is_integer() for cut in cuts):
        ends = list(map(spell, cuts))
        middle = [
            spell(high) if low + 1 == high else f"{spell(low + 1)}-{spell(high)}"
            for low, high in pairwise(cuts)
        ]
    else:
        digits = next(d for d in range(4, 18) if len({f"{cut:.{d}g}" for cut in cuts}) == len(cuts))
        ends = [spell(float(f"{cut:.{digits}g}")) for cut in cuts]
        middle = [f"{low} to {high}" for low, high in pairwise(ends)]
    return f"up to {ends[0]}", *middle, f"over {ends[-1]}"


def _too_many_levels(name: str) -> InputError:
    return InputError(
        f"Group column {name!r} has too many different values to form groups: is it an id? "
        "Leave it out, or merge its values into fewer levels."
    )
