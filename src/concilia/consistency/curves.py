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

    def loss(self, basis: Floats, scale: float, block: Block, effects: Floats) -> CellSums:
        """The log loss, or the clipped squared error in units of `scale`, of the bent scores.

        The block's scores are positions. Feature k changes a shape by `basis[k]`, and the
        curvature is that of Gauss and Newton, which is never negative.
        """
        features = len(effects)
        basis = floats(basis[:features])
        shapes = np.einsum("ks,kc->sc", basis, effects)
        positions, weights, slopes = block.score(0), block.weights(), _slopes(shapes)
        bent = _bend(positions, block.cell, self._knots, floats(shapes[0]), slopes)
        labels, predictions = block.labels(), self.read(bent)
        errors = (labels - predictions) / scale
        if self.reach is None:
            losses = errors * (errors / 2 - (bent - predictions) / scale)
            gains, variances = (bent == predictions).astype(np.float64), np.ones(block.rows)
        else:
            # For a label of 0 or 1 this is minus the logarithm of its predicted probability.
            losses = np.log1p(np.exp(-np.abs(bent))) + np.maximum(bent, 0) - labels * bent
            gains = variances = predictions * (1 - predictions)
        sums = np.zeros((len(block.cells), 3 * features + features * (features + 1) // 2))
        curve = positions, block.cell, self._knots, slopes, floats(basis.T / scale)
        _add_derivatives(*curve, weights, errors, gains, variances, sums)
        score, observed, expected = sums.T[: 3 * features].reshape(3, features, -1)
        loss = float(np.einsum("i,i", weights, losses))
        return CellSums(loss, score, sums.T[3 * features :], observed, expected)


def _slopes(shapes: Floats) -> Floats:
    """(cells, segments)"""
    return floats(np.exp(np.clip(shapes[1:].T, -_STEEPEST, _STEEPEST)))


@kernel
def _lengths(position: float, knots: Floats, lengths: Floats) -> None:
    """How far the way from the middle knot to `position` runs in each segment, with its sign."""
    middle, last = len(knots) // 2, len(knots) - 1
    lengths[0] = min(position - knots[0], 0.0)
    for segment in range(1, len(knots)):
        start, end = knots[segment - 1], knots[segment]
        lengths[segment] = min(max(position, start), end) - (end if segment <= middle else start)
    lengths[last + 1] = max(position - knots[last], 0.0)


@kernel
def _bend(positions: Floats, cell: Index, knots: Floats, shifts: Floats, slopes: Floats) -> Floats:
    bent, lengths = np.empty(len(positions)), np.empty(len(knots) + 1)
    for row in range(len(positions)):
        place = np.uint32(cell[row])
        _lengths(positions[row], knots, lengths)
        # Every term rises with the position, so rounding cannot swap two rows of a cell.
        rise = shifts[place]
        for segment in range(len(lengths)):
            rise += slopes[place, segment] * lengths[segment]
        bent[row] = knots[len(knots) // 2] + rise
    return bent


@kernel
def _add_derivatives(
    positions: Floats,
    cell: Index,
    knots: Floats,
    slopes: Floats,
    basis: Floats,
    weights: Floats,
    errors: Floats,
    gains: Floats,
    variances: Floats,
    sums: Floats,
) -> None:
    features = basis.shape[1]
    lengths, moves = np.empty(len(knots) + 1), np.empty(features)
    for row in range(len(positions)):
        place, weight = np.uint32(cell[row]), weights[row]
        _lengths(positions[row], knots, lengths)
        for feature in range(features):
            move = basis[0, feature]
            for segment in range(len(lengths)):
                move += basis[1 + segment, feature] * (slopes[place, segment] * lengths[segment])
            moves[feature] = move
        column = 3 * features
        for feature in range(features):
            move = weight * moves[feature]
            sums[place, feature] += move * errors[row]
            sums[place, features + feature] += (move * errors[row]) ** 2
            sums[place, 2 * features + feature] += move * move * variances[row]
            for other in range(feature + 1):
                sums[place, np.uint32(column + other)] += move * gains[row] * moves[other]
            column += feature + 1
