"""Rules for ties, so that the order of summing never decides between equal values."""

import numpy as np
from numpy.typing import ArrayLike

from concilia.engine.kernels import Floats, Ints

# Two sums are equal if they differ by less than this share of their size.
TIE = 1e-9

# In floats 0.8 - 0.6 > 0.2, so a gap counts as a disagreement only past this much more than ε.
GAP_SLACK = 1 + 1e-6


def rounded(values: ArrayLike, digits: int = 10) -> Floats:
    """To about `digits` significant digits, which makes values that tie exactly equal."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas, digits), exponents)


def smallest_first(values: ArrayLike) -> Ints:
    """The ascending order, in which ties keep their positions."""
    return np.argsort(rounded(values), kind="stable")


def largest_first(values: ArrayLike) -> Ints:
    return smallest_first(np.negative(values))


def first_largest(values: ArrayLike) -> int:
    """The position of the largest of some values of at least zero; of a tie, the first."""
    values = np.asarray(values)
    return int((values >= values[values.argmax()] * (1 - TIE)).argmax())
