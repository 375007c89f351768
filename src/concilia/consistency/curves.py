"""Rising calibration curves, one for each cell, and their loss.

On the axis of log-odds (for probabilities) or of the label, a curve is straight between knots
that all cells share. Its *shape* is a shift at the middle knot and the logarithm of its slope on
each segment. Shapes add up over a cell's groups, so slopes multiply and can never turn negative.
"""

import math
from functools import cached_property

import numpy as np
from msgspec import Struct

from concilia.consistency.ridge import CellSums
from concilia.data.block import Block
from concilia.data.cells import Index
from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats, floats, kernel

Rows = tuple[Floats, Floats, Floats, Index]  # Positions, labels, weights and cells.
Link = tuple[bool, float, float, float]  # Whether it is logistic; the two bounds; the scale.

_STEEPEST = 12.0  # The limit on a logarithm of a slope, either way.
_TINIEST = math.ulp(0.0)


class Axis(Struct, frozen=True, dict=True):
    """Where scores lie, and where curves may bend."""

    # For probabilities only: the log-odds past which the axis is compressed, so that scores of
    # exactly 0 and 1 have a place, and extreme scores keep their order without ruling the fit.
    reach: float | None
    bounds: Bounds
    knots: tuple[float, ...] = (0.0,)

    def __post_init__(self) -> None:
        if not self.knots or sorted(self.knots) != list(self.knots):
            raise ValueError("the knots are not in order")

    @property
    def segments(self) -> int:
        return len(self.knots) + 1

    @cached_property
    def _knots(self) -> Floats:
        return floats(self.knots)

    def place(self, scores: Floats) -> Floats:
        """The scores' positions on the axis."""
        if self.reach is None:
            return floats(scores)
        log_odds = np.log(np.maximum(scores, _TINIEST) / np.maximum(1 - scores, 2.0**-54))
        far = np.flatnonzero(np.abs(log_odds) > self.reach)
        compressed = self.reach + np.log1p(np.abs(log_odds[far]) - self.reach)
        log_odds[far] = np.copysign(compressed, log_odds[far])
        return floats(log_odds)

    def read(self, positions: Floats) -> Floats:
        """The predictions at some positions."""
        if self.reach is None:
            return np.clip(positions, self.bounds.low, self.bounds.high)
        return 1 / (1 + np.exp(np.minimum(-positions, 700)))

    def bend(self, positions: Floats, cell: Index, shapes: Floats) -> Floats:
        """Move each position along the curve of its cell. `shapes` is (1 + segments, cells)."""
        return _bend(positions, cell, self._knots, floats(shapes[0]), _slopes(shapes))

    def arrange(self, block: Block) -> Block:
        """The block with positions for scores, and its rows in order of cell and segment."""
        positions = self.place(block.score(0))
        order = _in_runs(positions, block.cell, self._knots, len(block.cells))
        return block.replace(raw_scores=[positions]).take(order)

    def loss(self, basis: Floats, scale: float, block: Block, effects: Floats) -> CellSums:
        """For an arranged block: the log loss, or the clipped squared error in units of `scale`.

        Feature k changes a shape by `basis[k]`. The curvature is that of Gauss and Newton, which
        is never negative.
        """
        features = len(effects)
        shapes = np.einsum("ks,kc->sc", basis[:features], effects)
        rows = block.score(0), block.labels(), block.weights(), block.cell
        curves = self._knots, floats(shapes[0]), _slopes(shapes), floats(basis[:features].T / scale)
        link = self.reach is not None, float(self.bounds.low), float(self.bounds.high), float(scale)
        sums = np.zeros((len(block.cells), 3 * features + features * (features + 1) // 2))
        loss = _add_derivatives(rows, *curves, link, sums)
        score, observed, expected = sums.T[: 3 * features].reshape(3, features, -1)
        return CellSums(loss, score, sums.T[3 * features :], observed, expected)


def _slopes(shapes: Floats) -> Floats:
    """(cells, segments)"""
    return floats(np.exp(shapes[1:].T.clip(-_STEEPEST, _STEEPEST)))


@kernel
def _segment(position: float, knots: Floats) -> int:
    segment = 0
    for knot in range(len(knots)):
        segment += position > knots[knot]
    return segment


@kernel
def _length(position: float, knots: Floats, segment: int) -> float:
    """How far the way from the middle knot to `position` runs in a segment, with its sign."""
    start = knots[segment - 1] if segment > 0 else -np.inf
    end = knots[segment] if segment < len(knots) else np.inf
    return min(max(position, start), end) - (end if segment <= len(knots) // 2 else start)


@kernel
def _bend(positions: Floats, cell: Index, knots: Floats, shifts: Floats, slopes: Floats) -> Floats:
    bent = np.empty(len(positions))
    for row in range(len(positions)):
        place = np.uint32(cell[row])
        # Every term rises with the position, so rounding cannot swap two rows of a cell.
        rise = shifts[place]
        for segment in range(len(knots) + 1):
            rise += slopes[place, segment] * _length(positions[row], knots, segment)
        bent[row] = knots[len(knots) // 2] + rise
    return bent


@kernel
def _in_runs(positions: Floats, cell: Index, knots: Floats, cells: int) -> Index:
    """A counting sort."""
    runs, order = np.empty(len(cell), np.int32), np.empty(len(cell), np.int32)
    next_place = np.zeros(cells * (len(knots) + 1) + 1, np.int32)
    for row in range(len(cell)):
        runs[row] = cell[row] * (len(knots) + 1) + _segment(positions[row], knots)
        next_place[runs[row] + 1] += 1
    for run in range(1, len(next_place)):
        next_place[run] += next_place[run - 1]
    for row in range(len(cell)):
        order[next_place[runs[row]]] = row
        next_place[runs[row]] += 1
    return order


@kernel
def _row_terms(bent: float, label: float, link: Link) -> tuple[float, float, float, float]:
    """One row's loss, error, derivative of the prediction, and expected squared error."""
    binary, low, high, scale = link
    if binary:
        odds = math.exp(-abs(bent))
        likelier = 1 / (1 + odds)
        error = label - (likelier if bent > 0 else odds * likelier)
        variance = odds * likelier * likelier
        return max(bent, 0.0) - label * bent - math.log(likelier), error, variance, variance
    clipped = min(max(bent, low), high)
    error = (label - clipped) / scale
    return error * (error / 2 - (bent - clipped) / scale), error, 1.0 * (bent == clipped), 1.0


@kernel
def _add_run(
    rows: Rows, first: int, knots: Floats, level: float, slope: float, link: Link, moments: Floats
) -> tuple[int, float]:
    """Add up the rows from `first` that share its cell and segment. Gives the next row and a loss.

    The four series of `CellSums` each get three moments, in the distance from the first row.
    """
    positions, labels, weights, cell = rows
    segment = _segment(positions[first], knots)
    end = knots[segment] if segment < len(knots) else np.inf
    moments[:] = 0.0
    row, total = first, 0.0
    while row < len(cell) and cell[row] == cell[first] and positions[row] <= end:
        distance, weight = positions[row] - positions[first], weights[row]
        loss, error, gain, variance = _row_terms(level + slope * distance, labels[row], link)
        total += weight * loss
        terms = weight * error, (weight * error) ** 2, weight * weight * variance, weight * gain
        for series in range(4):
            moments[series] += terms[series]
            moments[4 + series] += terms[series] * distance
            moments[8 + series] += terms[series] * distance * distance
        row += 1
    return row, total


@kernel
def _add_derivatives(
    rows: Rows,
    knots: Floats,
    shifts: Floats,
    slopes: Floats,
    basis: Floats,
    link: Link,
    sums: Floats,
) -> float:
    # Within a run, each feature moves a row by a straight line in its position. So the rows give
    # only a few moments, and the work that grows with the features is done once for the run.
    positions, cell, features = rows[0], rows[3], basis.shape[1]
    moments, moves, rates = np.empty(12), np.empty(features), np.empty(features)
    row, total = np.intp(0), 0.0
    while row < len(cell):
        place, level = cell[row], knots[len(knots) // 2] + shifts[cell[row]]
        own = _segment(positions[row], knots)
        for feature in range(features):
            moves[feature] = basis[0, feature]
            rates[feature] = basis[1 + own, feature] * slopes[place, own]
        for segment in range(min(own, len(knots) // 2 + 1), max(own, len(knots) // 2) + 1):
            rise = slopes[place, segment] * _length(positions[row], knots, segment)
            level += rise
            for feature in range(features):
                moves[feature] += basis[1 + segment, feature] * rise
        row, loss = _add_run(rows, row, knots, level, slopes[place, own], link, moments)
        total += loss
        _spread(moments, moves, rates, sums[place])
    return total


@kernel
def _spread(moments: Floats, moves: Floats, rates: Floats, sums: Floats) -> None:
    """Add a run's moments to its cell's sums, for features that are `moves + rates·distance`."""
    features = len(moves)
    column = 3 * features
    for feature in range(features):
        move, rate = moves[feature], rates[feature]
        sums[feature] += move * moments[0] + rate * moments[4]
        for series in range(1, 3):
            square = move * (move * moments[series] + 2 * rate * moments[4 + series])
            sums[series * features + feature] += square + rate * rate * moments[8 + series]
        with_move = move * moments[3] + rate * moments[7]
        with_rate = move * moments[7] + rate * moments[11]
        for other in range(feature + 1):
            sums[column + other] += with_move * moves[other] + with_rate * rates[other]
        column += feature + 1
