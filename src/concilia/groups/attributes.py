"""An attribute: one group column's levels, learnt in a fit and found again on new rows."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from concilia.engine.cells import Codes
from concilia.engine.kernels import Floats, add_by
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups import dates
from concilia.groups.cuts import find_cuts, name_ranges
from concilia.groups.factors import Factor, Value, identity, spell
from concilia.groups.matching import as_number, is_missing, match_dates, match_words
from concilia.stats.ranges import Span
from concilia.stats.ties import rounded

IF_CODES = "If it holds codes, store it as text"
MOST_GROUPS = 10_000
_MOST_NUMERIC_LEVELS = 12
_FEWEST_ROWS_OF_AN_ID = 50
_NAME_OF_AN_ID = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|key))$|[a-z](ID|Id)$")


class Attribute(Struct, frozen=True):
    name: str
    levels: tuple[str | None, ...]  # As people say them; None, if there, is last and means null.
    numeric: bool = False
    cuts: tuple[float, ...] = ()  # If any: level i is above cut i - 1, up to and with cut i.
    by_meaning: bool = False  # Whether dates, booleans and nulls match in any spelling.
    day_first: bool | None = None  # In dates such as 01/02/2024, if the fit showed it.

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
        known, keys = list(map(identity, self.levels)), list(map(identity, factor.listed()))
        found = match_dates(self.name, known, keys, self.day_first) if self.by_meaning else None
        return np.array(found or match_words(known, keys, self.by_meaning), np.int16)

    def _numbers(self, factor: Factor) -> Floats:
        values: Any = factor.values
        if isinstance(values, list):
            values = [as_number(identity(value)) or value for value in values]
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
    whole: bool = True  # Whether `many_numbers` are all whole.
    whole_numbers: Floats | None = None  # Those, unless they are too many to be groups.

    @classmethod
    def of(cls, name: str, factor: Factor, weights: Floats) -> "Tally":
        values = factor.values
        by_level = add_by(factor.codes.astype(np.int32), weights, len(values))
        distinct = len(values) == len(factor.codes)
        if isinstance(values, list) and len(values) > MOST_GROUPS:
            raise _too_many_levels(name)
        if isinstance(values, np.ndarray):
            distinct = distinct and bool((values == np.round(values)).all())
            if np.isinf(values).any():
                raise InputError(f"Group column {name!r} holds infinity. Make it a number or null.")
            numbers = values[~np.isnan(values) & (by_level > 0)]
            if len(numbers) > _MOST_NUMERIC_LEVELS + 1:  # Zero may be there with both signs.
                nulls: Counter[Value] = Counter({None: by_level[np.isnan(values)].sum()})
                whole = numbers[0].is_integer() and bool((numbers == np.round(numbers)).all())
                kept = numbers if whole and len(numbers) < MOST_GROUPS else None
                return cls(+nulls, Span.of(numbers), distinct, whole, kept)
        found: Counter[Value] = Counter()
        for value, weight in zip(factor.listed(), by_level.tolist(), strict=True):
            found[value] += weight
        return cls(+found, Span(), distinct, True, np.empty(0))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.weights + other.weights,
            self.many_numbers + other.many_numbers,
            self.like_an_id and other.like_an_id,
            self.whole and other.whole,
            _union(self.whole_numbers, other.whole_numbers),
        )


def learn_attribute(
    name: str, tally: Tally, blocks: Blocks, column: int, rows: int
) -> tuple[Attribute, list[str]]:
    """The attribute in `block.attributes[column]`, and notes on how its levels were found."""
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
        if dated := _of_dates(name, values, null):
            return dated, []
        levels, notes = _merge_spellings(name, tally.weights)
        return Attribute(name, levels + null, by_meaning=True), notes + _not_cut(name, levels)
    if not many and len(numbers) <= _MOST_NUMERIC_LEVELS:
        return Attribute(name, (*map(spell, numbers), *null), numeric=bool(numbers)), []

    span = tally.many_numbers + Span.of(np.array(numbers))
    counts_the_rows = span.high - span.low < rows or _NAME_OF_AN_ID.search(name)
    if tally.like_an_id and rows >= _FEWEST_ROWS_OF_AN_ID and counts_the_rows:
        raise _too_many_levels(name)
    whole = tally.whole and all(number.is_integer() for number in numbers)
    cuts = find_cuts(blocks, column, span, whole)
    note = f"{name!r} was cut into {len(cuts) + 1} ranges." + (f" {IF_CODES}." if whole else "")
    return Attribute(name, name_ranges(cuts, whole) + null, numeric=True, cuts=cuts), [note]


def by_value(cut: Attribute, tally: Tally) -> Attribute | None:
    """A column that was cut, with a level for each value, if those are whole and may be codes."""
    few = np.array([value for value in tally.weights if isinstance(value, float)])
    numbers = _union(tally.whole_numbers, few) if cut.cuts else None
    if numbers is None or (numbers != np.round(numbers)).any():
        return None
    return Attribute(cut.name, (*dict.fromkeys(map(spell, numbers)), None), numeric=True)


def _union(some: Floats | None, more: Floats | None) -> Floats | None:
    both = None if some is None or more is None else np.union1d(some, more)
    return both if both is not None and len(both) < MOST_GROUPS - 1 else None


def _of_dates(name: str, values: list[float | str], null: tuple[None, ...]) -> Attribute | None:
    """With one spelling for each date, time or duration, if the column holds nothing else."""
    texts = list({key or "" for key in map(identity, values) if not is_missing(key)})
    found = dates.readings(texts)
    if not found or all(re.fullmatch(r"\d+:\d+", text) for text in texts):  # Perhaps ratios.
        return None
    if len(found) == 2 and found[True] != found[False]:  # The rows still fall into the same groups.
        typed = dict(sorted(zip(found[True], texts, strict=True)))
        levels = list(typed.values())
    else:
        levels = sorted(set(next(iter(found.values()))))
    null = (None,) if any(is_missing(identity(value)) for value in values) else null
    day_first = next(iter(found)) if len(found) == 1 else None
    return Attribute(name, (*levels, *null), by_meaning=True, day_first=day_first)


def _not_cut(name: str, levels: tuple[str, ...]) -> list[str]:
    """A note on text that may have been meant as a quantity."""
    words = [level for level in levels if not as_number(level)]
    if len(levels) - len(words) <= max(_MOST_NUMERIC_LEVELS, len(words)):
        return []
    cause = f"holds {words[0]!r} among its numbers" if words else "holds codes or text"
    return [f"{name!r} {cause}, so each of its {len(levels):,} values is a group of its own."]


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


def _too_many_levels(name: str) -> InputError:
    return InputError(
        f"Group column {name!r} has too many different values to form groups: is it an id? "
        "Leave it out, or merge its values into fewer levels."
    )
