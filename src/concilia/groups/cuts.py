"""Where a numeric group column is cut, and what its ranges are called."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, Context
from functools import partial
from itertools import pairwise

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, add_by
from concilia.engine.passes import Blocks
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_QUARTILES = (0.25, 0.5, 0.75)


def find_cuts(blocks: Blocks, column: int, span: Span, whole: bool) -> tuple[float, ...]:
    """At the quartiles of `block.attributes[column]`, in as few digits as keep each row's side."""
    values = partial(_weighted_values, column)
    cuts = quantiles(blocks, partial(values, np.inf), _QUARTILES, span)
    if cuts[0] == span.high:  # Most rows tie at the top, so set them apart from the rest.
        cuts = quantiles(blocks, partial(values, span.high), [1.0], span)
    exact = np.unique(cuts[cuts < span.high]).tolist()
    if whole or all(cut == next(_rounded_up(cut)) for cut in exact):
        return tuple(exact)
    above = blocks.sum(partial(_spans_above, column, exact))
    return tuple(
        next((short for short in _rounded_up(cut) if short < rest.low), cut)
        for cut, rest in zip(exact, above, strict=True)
    )


def name_ranges(cuts: tuple[float, ...], whole: bool) -> tuple[str, ...]:
    """
    >>> name_ranges((29.0, 39.0), whole=True), name_ranges((29.0, 39.0), whole=False)[1]
    (('up to 29', '30-39', 'over 39'), 'over 29 up to 39')
    """

    def between(low: float, high: float) -> str:
        if not whole:
            return f"over {_spell(low)} up to {_spell(high)}"
        dash = " to " if low < -1 else "-"
        return _spell(high) if low + 1 == high else f"{_spell(low + 1)}{dash}{_spell(high)}"

    middle = (between(low, high) for low, high in pairwise(cuts))
    return f"up to {_spell(cuts[0])}", *middle, f"over {_spell(cuts[-1])}"


def _spell(cut: float) -> str:
    return repr(cut + 0.0).removesuffix(".0")


def _rounded_up(cut: float) -> Iterator[float]:
    return (
        float(Context(digits, ROUND_CEILING).create_decimal(repr(cut))) for digits in range(4, 17)
    )


def _weighted_values(column: int, below: float, block: Block) -> tuple[Floats, Floats]:
    factor = block.attributes[column]
    values = np.asarray(factor.values, dtype=np.float64)
    weights = add_by(factor.codes.astype(np.int32), block.weights(), len(values))
    return values, weights * (values < below)


def _spans_above(column: int, cuts: list[float], block: Block) -> tuple[Span, ...]:
    """Of the least value above each cut."""
    values = np.asarray(block.attributes[column].values, dtype=np.float64)
    least = [np.where(values > cut, values, np.inf).min(initial=np.inf) for cut in cuts]
    return tuple(Span(value, value) for value in least)
