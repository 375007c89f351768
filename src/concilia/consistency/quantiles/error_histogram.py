"""The distribution of the errors in each range of the predictions, from one pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, kernel
from concilia.inputs.dataset import Dataset
from concilia.stats.noise import effective_rows
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span
from concilia.stats.ties import TIE

# A block's middles, its half-widths, and its errors in units of those.
Errors = Callable[[Block], tuple[Floats, Floats | float, Floats]]

_ROWS_BEYOND_AN_END = 3  # So that a stray score does not stretch the outer ranges.
# Bins are 3% wide for errors from 0.001 to 10⁷. Zero lies in the middle of one, because many
# errors may be zero but for rounding.
_FINEST, _BINS_PER_LOG, _BINS_A_SIDE = 1e-3, 32, 768
_SIZES = _FINEST * np.expm1((np.arange(_BINS_A_SIDE + 1) + 0.5) / _BINS_PER_LOG)
_EDGES = np.concatenate([-_SIZES[::-1], _SIZES])
_RADII = np.append(0.0, _SIZES)


@dataclass(frozen=True)
class ScoreRanges:
    """Range i holds the middles above cut i − 1, up to and with cut i."""

    cuts: Floats
    ends: Span

    @classmethod
    def of(cls, data: Dataset, middles: Callable[[Block], Floats], count: int) -> "ScoreRanges":
        """At most `count` ranges of about equal weight."""
        beyond = min(_ROWS_BEYOND_AN_END / data.labels.effective_rows, 0.5 / count)
        levels = [beyond, *np.arange(1, count) / count, 1 - beyond]
        span = Span(float(data.score_ranges.low.min()), float(data.score_ranges.high.max()))
        found = quantiles(data.blocks, lambda b: (middles(b), b.weights()), levels, span)
        low, high = found[[0, -1]].tolist()
        slack = 1e-12 * max(-low, high)  # Middles that are equal but for rounding stay together.
        cuts = found[1:-1][np.diff(found[:-1], prepend=-np.inf)[1:] > slack]
        if found[1] - low <= slack:  # Many rows tie at the bottom, and are a range of their own.
            cuts = np.append(found[1], cuts)
        return cls(np.minimum(cuts + slack, high - slack), Span(low, high))


@dataclass(frozen=True)
class ErrorHistogram:
    """Each array has one item for each range with rows, and so has each argument and result."""

    middles: Floats  # The mean.
    half_widths: Floats  # The mean.
    at_floor: Floats  # The share of the labels that equal their lower bound.
    shares: Floats  # Of the weight.
    rows: Floats  # Effective.
    cumulative: Floats  # (ranges, edges): the share of the errors below each edge.

    @classmethod
    def of(
        cls, data: Dataset, ranges: ScoreRanges, errors: Errors, floor: float
    ) -> "ErrorHistogram":
        bins, sums = data.blocks.sum(partial(_count, ranges, errors, floor))
        filled = bins.any(axis=1)
        running, (squared, *totals) = bins[filled].cumsum(axis=1), sums[filled].T
        weights = running[:, -1]
        middles, half_widths, at_floor = totals / weights
        return cls(
            middles,
            half_widths,
            at_floor,
            weights / weights.sum(),
            effective_rows(weights, squared),
            np.pad(running / weights[:, np.newaxis], [(0, 0), (1, 0)]),
        )

    def share_below(self, errors: Floats) -> Floats:
        each = zip(errors, self.cumulative, strict=True)
        return np.array([np.interp(error, _EDGES, shares) for error, shares in each])

    def share_within(self, centres: Floats, radii: Floats) -> Floats:
        """As (ranges, radii)."""
        centres = centres[:, np.newaxis]
        return self.share_below(centres + radii) - self.share_below(centres - radii)

    def quantiles(self, levels: Floats) -> Floats:
        """As (ranges, levels)."""
        return np.array([np.interp(levels * (1 - TIE), row, _EDGES) for row in self.cumulative])

    def radii(self, centres: Floats, coverage: float) -> Floats:
        """How far from each centre an interval must reach, to hold a share `coverage`."""
        inside = self.share_within(centres, _RADII)
        return np.array([np.interp(coverage * (1 - TIE), row, _RADII) for row in inside])

    def common_radius(self, coverage: float) -> float:
        """The same for all ranges together, from zero."""
        inside = self.shares @ self.share_within(np.zeros(len(self.shares)), _RADII)
        return float(np.interp(coverage * (1 - TIE), inside, _RADII))


def _count(
    ranges: ScoreRanges, errors: Errors, floor: float, block: Block
) -> tuple[Floats, Floats]:
    middles, half_widths, found = errors(block)
    bins, sums = (np.zeros((len(ranges.cuts) + 1, size)) for size in (len(_EDGES) - 1, 4))
    _add_errors(
        floats(np.clip(middles, ranges.ends.low, ranges.ends.high)),
        floats(np.broadcast_to(half_widths, block.rows)),
        floats(found),
        block.labels() == floor,
        block.weights(),
        floats(ranges.cuts),
        bins,
        sums,
    )
    return bins, sums


@kernel
def _add_errors(
    middles: Floats,
    half_widths: Floats,
    errors: Floats,
    at_floor: NDArray[np.bool_],
    weights: Floats,
    cuts: Floats,
    bins: Floats,
    sums: Floats,
) -> None:
    for row in range(len(errors)):
        place, weight = 0, weights[row]
        for cut in range(len(cuts)):
            place += middles[row] > cuts[cut]
        size = min(_BINS_PER_LOG * math.log(1 + abs(errors[row]) / _FINEST), _BINS_A_SIDE)
        bins[place, int(_BINS_A_SIDE + 0.5 + math.copysign(size, errors[row]))] += weight
        sums[place, 0] += weight * weight
        sums[place, 1] += weight * middles[row]
        sums[place, 2] += weight * half_widths[row]
        sums[place, 3] += weight * at_floor[row]
