"""The convex loss of calibration curves, and its derivatives by cell.

Rows of one cell and segment form a *run*. Within a run every feature is a straight line in the
position, so rows give only a few moments, and work that grows with the features is done by run.
"""

import math
from dataclasses import dataclass

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, add_by, floats, kernel
from concilia.model.steps.curves import Axis
from concilia.solvers.ridge import CellSums

Rows = tuple[Floats, Floats, Floats, Index]  # Positions, labels, weights and cells.
Link = tuple[bool, float, float, float]  # Whether it is logistic; the two bounds; the scale.

_STIFFNESS = 5.0  # How much more a fall of a curve costs than an error of the same size.


def arrange(axis: Axis, block: Block) -> Block:
    """The block with positions on the axis in place of scores, and its rows in runs."""
    positions = axis.place(block.score(0))
    runs, order = np.empty((2, block.rows), np.int32)
    places = np.zeros(len(block.cells) * len(axis.edges), np.int32)
    _sort_into_runs(positions, block.cell, axis.edges, runs, places, order)
    return block.replace(raw_scores=(), raw_extras={"position": positions}).take(order)


@dataclass(frozen=True)
class CurveLoss:
    """For arranged blocks: the log loss, or the clipped squared error in units of `scale`."""

    axis: Axis
    basis: Floats  # Feature k changes a shape by `basis[k]`.
    scale: float

    def __call__(self, block: Block, effects: Floats) -> CellSums:
        axis, features = self.axis, len(effects)
        shapes = np.einsum("ks,kc->cs", self.basis[:features], effects, order="C")
        shapes += [axis.middle] + [1.0] * axis.segments
        rows = block.extra("position"), block.labels(), block.weights(), block.cell
        link = axis.logistic, float(axis.bounds.low), float(axis.bounds.high), float(self.scale)
        basis = floats(self.basis[:features].T / self.scale)
        sums = np.zeros((len(block.cells), 3 * features + features * (features + 1) // 2))
        scratch = np.empty(12), np.empty(features)
        loss = _add_runs(
            rows, axis.edges, axis.origins, floats(shapes), basis, link, *scratch, sums
        )
        score, observed, expected = sums.T[: 3 * features].reshape(3, features, len(block.cells))
        return CellSums(loss, score, sums.T[3 * features :], observed, expected)

    def rising(self, widths: Floats, block: Block, effects: Floats) -> CellSums:
        """The loss plus a stiff penalty on each fall of a curve, over segments of some `widths`.

        Slopes add up over groups, and so could turn negative. The penalty keeps them so near
        zero that the floor in `Axis.bend` changes next to nothing.
        """
        sums, basis = self(block, effects), self.basis[: len(effects), 1:]
        slopes = 1 + np.einsum("ks,kc->sc", basis, effects)
        cells = np.flatnonzero(slopes.min(axis=0) < 0)
        if not cells.size:
            return sums
        falls = np.maximum(-slopes[:, cells], 0)
        weights = add_by(block.cell, block.weights(), len(block.cells))[cells]
        stiffness = _STIFFNESS * np.outer((widths / self.scale) ** 2, weights) * (falls > 0)
        first, second = np.tril_indices(len(effects))
        sums.score[:, cells] += np.einsum("ks,sc->kc", basis, stiffness * falls)
        sums.curvature[:, cells] += np.einsum("ps,sc->pc", basis[first] * basis[second], stiffness)
        return sums._replace(loss=sums.loss + float(np.sum(stiffness * falls**2)) / 2)


@kernel
def _segment(position: float, edges: Floats) -> int:
    segment = 0
    for knot in range(1, len(edges) - 1):
        segment += position > edges[knot]
    return segment


@kernel
def _sort_into_runs(
    positions: Floats, cell: Index, edges: Floats, runs: Index, next_place: Index, order: Index
) -> None:
    """Write the `order` of the rows, by a counting sort."""
    for row in range(len(cell)):
        runs[row] = cell[row] * len(edges) + _segment(positions[row], edges)
        next_place[runs[row] + 1] += 1
    for run in range(1, len(next_place)):
        next_place[run] += next_place[run - 1]
    for row in range(len(cell)):
        order[next_place[runs[row]]] = row
        next_place[runs[row]] += 1


@kernel
def _add_runs(
    rows: Rows,
    edges: Floats,
    origins: Floats,
    curves: Floats,
    basis: Floats,
    link: Link,
    moments: Floats,
    moves: Floats,
    sums: Floats,
) -> float:
    positions, cell, features = rows[0], rows[3], basis.shape[1]
    row, total = 0, 0.0
    while row < len(cell):
        place, own = cell[row], _segment(positions[row], edges)
        # The curve, and how each feature moves it, at the run's first row.
        level = curves[place, 0]
        for feature in range(features):
            moves[feature] = basis[0, feature]
        for segment in range(len(origins)):
            length = min(max(positions[row], edges[segment]), edges[segment + 1]) - origins[segment]
            level += curves[place, 1 + segment] * length
            for feature in range(features if length else 0):
                moves[feature] += basis[1 + segment, feature] * length
        line = level, curves[place, 1 + own], edges[own + 1]
        row, loss = _moments_of_run(rows, row, line, link, moments)
        total += loss
        _add_to_cell(moments, moves, basis[1 + own], sums[place])
    return total


@kernel
def _moments_of_run(
    rows: Rows, first: int, line: tuple[float, float, float], link: Link, moments: Floats
) -> tuple[int, float]:
    """The row after the run that starts at `first`, and the run's loss.

    The score, the two noises and the curvature each get their moments of order 0, 1 and 2 in the
    distance from the first row.
    """
    positions, labels, weights, cell = rows
    level, slope, end = line
    moments[:] = 0.0
    row, total = first, 0.0
    while row < len(cell) and cell[row] == cell[first] and positions[row] <= end:
        distance, weight = positions[row] - positions[first], weights[row]
        loss, error, gain, variance = _terms_of_row(level + slope * distance, labels[row], link)
        total += weight * loss
        terms = weight * error, (weight * error) ** 2, weight * weight * variance, weight * gain
        for series in range(4):
            moments[series] += terms[series]
            moments[4 + series] += terms[series] * distance
            moments[8 + series] += terms[series] * distance * distance
        row += 1
    return row, total


@kernel
def _terms_of_row(bent: float, label: float, link: Link) -> tuple[float, float, float, float]:
    """One row's loss, error, derivative of the prediction, and expected squared error."""
    logistic, low, high, scale = link
    if logistic:
        odds = math.exp(-abs(bent))
        likelier = 1 / (1 + odds)
        error = label - (likelier if bent > 0 else odds * likelier)
        variance = odds * likelier * likelier
        return max(bent, 0.0) - label * bent - math.log(likelier), error, variance, variance
    clipped = min(max(bent, low), high)
    error = (label - clipped) / scale
    return error * (error / 2 - (bent - clipped) / scale), error, 1.0 * (bent == clipped), 1.0


@kernel
def _add_to_cell(moments: Floats, moves: Floats, rates: Floats, sums: Floats) -> None:
    """Turn a run's moments into sums for the features, which are `moves + rates·distance`."""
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
