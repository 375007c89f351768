"""Exact weighted quantiles from histograms whose counts add up across blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, kernel
from concilia.engine.passes import Blocks
from concilia.stats.ranges import Span

Values = Callable[[Block], tuple[Floats, Floats]]

_BINS = 4096


@dataclass(frozen=True)
class _Histogram:
    """For each window and bin: the weight, and the lowest and highest value that fell there."""

    weight: Floats
    lowest: Floats
    highest: Floats

    def __add__(self, other: "_Histogram") -> "_Histogram":
        return _Histogram(
            self.weight + other.weight,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )


def quantiles(
    blocks: Blocks,
    values: Values,
    levels: Sequence[float] | Floats,
    span: Span | None = None,
) -> Floats:
    """For each level q, the least value v such that a share q of the weight lies at or below v.

    `values` gives a block's values and their weights; those without weight are left out. Each
    pass narrows every level to one bin of its window, so two or three passes find the values
    themselves. `span`, known bounds on the values, saves the pass that would find them.
    """
    if span is None:
        span = blocks.sum(lambda block: Span.of(values(block)[0]))
    low, high = np.full(len(levels), span.low), np.full(len(levels), span.high)
    wanted = None
    while (searching := np.flatnonzero(low < high)).size:
        starts, first, window_of = np.unique(low[searching], True, True)
        histogram = blocks.sum(partial(_count, values, starts, high[searching][first]))
        if wanted is None:
            # The slack keeps the order of summing from deciding an exact tie.
            wanted = np.multiply(levels, histogram.weight.sum() * (1 - 1e-12))
        for level, window in zip(searching, window_of, strict=True):
            filled = np.flatnonzero(histogram.weight[window])
            reached = np.cumsum(histogram.weight[window, filled])
            found = min(int(np.searchsorted(reached, wanted[level])), len(filled) - 1)
            wanted[level] -= reached[found - 1] if found else 0
            low[level] = histogram.lowest[window, filled[found]]
            high[level] = histogram.highest[window, filled[found]]
    return low


def _count(values: Values, starts: Floats, ends: Floats, block: Block) -> _Histogram:
    shape = len(starts), max(16, _BINS // len(starts))
    histogram = _Histogram(np.zeros(shape), np.full(shape, np.inf), np.full(shape, -np.inf))
    found, weights = values(block)
    _fill(floats(found), floats(weights), starts, ends, *vars(histogram).values())
    return histogram


@kernel
def _fill(
    values: Floats,
    weights: Floats,
    starts: Floats,
    ends: Floats,
    weight: Floats,
    lowest: Floats,
    highest: Floats,
) -> None:
    last = weight.shape[1] - 1
    for row in range(len(values)):
        value = values[row]
        window = 0
        for later in range(1, len(starts)):
            window += value >= starts[later]
        if starts[window] <= value <= ends[window] and weights[row] > 0:
            place = int((value - starts[window]) / (ends[window] - starts[window]) * last)
            weight[window, place] += weights[row]
            lowest[window, place] = min(lowest[window, place], value)
            highest[window, place] = max(highest[window, place], value)
