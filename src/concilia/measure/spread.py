"""How far the models' scores spread in each row, and the sums of that by group."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, kernel
from concilia.measure.capacity import capacity
from concilia.stats.ranges import Span
from concilia.stats.ties import GAP_SLACK

BINS = 50
MOST_CONTESTED = 10
_TILE = 512
_PART = 1 << 15  # Rows whose values are held at once, so that they stay in cache.


class Totals(NamedTuple):
    """By group. All but the counts of rows are weighted."""

    rows: Floats
    flipped_rows: Floats
    weight: Floats
    flipped: Floats
    range: Floats
    variance: Floats
    squared_variance: Floats
    capacity: Floats


@dataclass(frozen=True)
class Contested:
    """The rows with the widest ranges; of equal ones, the earliest."""

    rows: np.ndarray
    scores: Floats  # (models, rows)

    def __add__(self, other: "Contested") -> "Contested":
        rows, scores = np.append(self.rows, other.rows), np.hstack([self.scores, other.scores])
        kept = np.lexsort((rows, -np.ptp(scores, axis=0)))[:MOST_CONTESTED]
        return Contested(rows[kept], scores[:, kept])


class Spread(NamedTuple):
    totals: Floats  # The fields of `Totals`, by group.
    histogram: Floats
    variance: Span
    contested: Contested


@dataclass(frozen=True)
class RowMeasures:
    """Which measures of a row there are."""

    threshold: float | None
    probabilities: bool

    @property
    def outputs(self) -> tuple[str, ...]:
        capacity = ("capacity",) if self.probabilities else ()
        flipped = () if self.threshold is None else ("flipped",)
        return "low", "high", "range", "variance", *capacity, *flipped

    def fill(self, block: Block, out: Floats) -> None:
        """Write the `outputs` of the block's rows."""
        low, high, variance, capacities = self.measure(block.scores(), 0, block.rows)
        out[:4] = low, high, high - low, variance
        if self.probabilities:
            out[4] = capacities
        if self.threshold is not None:
            out[-1] = (low <= self.threshold) & (self.threshold < high)

    def measure(self, scores: Floats, start: int, stop: int) -> Floats:
        """The lowest score, highest score, variance and capacity of some rows."""
        low, high, variance, capacities = values = np.empty((4, stop - start))
        _ends_and_variance(scores, start, low, high, variance, total=capacities)  # As scratch.
        if self.probabilities:
            capacity(low, high, capacities)
        else:
            capacities[:] = 0
        return values


def spread_of(measures: RowMeasures, scale: float, block: Block, scores: Floats) -> Spread:
    cell, cells, weights = block.cell, len(block.cells), block.weights()
    totals, histogram = np.zeros((cells, len(Totals._fields))), np.zeros(BINS)
    ends = np.array([np.inf, -np.inf])
    widest, rows = np.zeros(MOST_CONTESTED), np.zeros(MOST_CONTESTED, np.int64)
    threshold = np.inf if measures.threshold is None else measures.threshold
    for start in range(0, block.rows, _PART):
        part = slice(start, min(start + _PART, block.rows))
        values = measures.measure(scores, start, part.stop)
        _add_by_cell(values, weights[part], cell[part], threshold, totals)
        _add_to_histogram(values, weights[part], BINS / (scale * GAP_SLACK), histogram, ends)
        _keep_widest(values, weights[part], start, widest, rows)
    rows = rows[widest > 0]
    contested = Contested(rows + block.start, scores[:, rows])
    return Spread(block.cells.totals(totals.T), histogram, Span(*ends.tolist()), contested)


@kernel
def _ends_and_variance(
    scores: Floats, offset: int, low: Floats, high: Floats, variance: Floats, total: Floats
) -> None:
    # Scores are taken from the first model's, so that a large common part costs no precision.
    share, skipped = 1 / len(scores), np.uint64(offset)
    for tile in range(0, len(low), _TILE):
        start, stop = np.uint64(tile), np.uint64(min(tile + _TILE, len(low)))
        for row in range(start, stop):
            low[row] = high[row] = scores[0, skipped + row]
            total[row] = variance[row] = 0.0
        for model in range(1, len(scores)):
            for row in range(start, stop):
                score = scores[model, skipped + row]
                low[row], high[row] = min(low[row], score), max(high[row], score)
            for row in range(start, stop):
                gap = scores[model, skipped + row] - scores[0, skipped + row]
                total[row] += gap
                variance[row] += gap * gap
        for row in range(start, stop):
            variance[row] = (variance[row] - total[row] * total[row] * share) * share


@kernel
def _add_by_cell(
    values: Floats, weights: Floats, cell: Index, threshold: float, totals: Floats
) -> None:
    for row in range(len(weights)):
        at, weight = np.uint32(cell[row]), weights[row]
        low, high, variance = values[0, row], values[1, row], values[2, row]
        counted = np.float64(weight > 0)
        flipped = np.float64((low <= threshold) & (threshold < high))
        totals[at, 0] += counted
        totals[at, 1] += counted * flipped
        totals[at, 2] += weight
        totals[at, 3] += weight * flipped
        totals[at, 4] += weight * (high - low)
        totals[at, 5] += weight * variance
        totals[at, 6] += weight * variance * variance
        totals[at, 7] += weight * values[3, row]


@kernel
def _add_to_histogram(
    values: Floats, weights: Floats, bins_a_unit: float, histogram: Floats, variance_ends: Floats
) -> None:
    least, most = variance_ends[0], variance_ends[1]
    for row in range(len(weights)):
        if weights[row] > 0:
            place = min((values[1, row] - values[0, row]) * bins_a_unit, BINS - 1.0)
            histogram[np.uint32(place)] += weights[row]
            least, most = min(least, values[2, row]), max(most, values[2, row])
    variance_ends[0], variance_ends[1] = least, most


@kernel
def _keep_widest(
    values: Floats, weights: Floats, offset: int, widest: Floats, rows: np.ndarray
) -> None:
    for row in range(len(weights)):
        width, place = values[1, row] - values[0, row], MOST_CONTESTED - 1
        if width > widest[place] and weights[row] > 0:
            while place and width > widest[place - 1]:
                widest[place], rows[place] = widest[place - 1], rows[place - 1]
                place -= 1
            widest[place], rows[place] = width, offset + row
