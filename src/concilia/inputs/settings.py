"""Checks of the settings that estimators and measures share."""

import math
import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from concilia.errors import InputError
from concilia.stats.bounds import Bounds
from concilia.stats.families import FAMILY_NAMES, FamilyName


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "()"
) -> float:
    """A finite number in an interval, whose `ends` are written as brackets."""
    number = float(value) if isinstance(value, Real) else math.nan
    at_an_end = (number, ends[0]) == (low, "[") or (number, ends[1]) == (high, "]")
    if low < number < high or (at_an_end and math.isfinite(number)):
        return number
    raise InputError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}."
    )


def check_whole(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_seed(random_state: Any) -> int:
    """None asks for a fresh seed, as in scikit-learn."""
    return (
        secrets.randbits(32) if random_state is None else check_whole("random_state", random_state)
    )


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_epsilon(epsilon: Any, scale: float, share: float = 0.2) -> float:
    """The gap that counts as a disagreement: by default a share of the scale."""
    return share * scale if epsilon is None else check_number("epsilon", epsilon, 0)


def check_bounds(bounds: Any, name: str = "bounds") -> Bounds | None:
    if bounds is None:
        return None
    try:
        ends = Bounds(*(None if end is None else float(end) for end in bounds))
        valid = len(bounds) == 2 and ends.low < ends.high
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(f"{name} must be (low, high) with low < high, not {bounds!r}.")
    return Bounds.between(ends.low, ends.high)


def check_family(family: Any) -> FamilyName | None:
    """None asks for the family that the data suggest."""
    name = check_choice("family", family, ("auto", *FAMILY_NAMES))
    return next((known for known in FAMILY_NAMES if known == name), None)
