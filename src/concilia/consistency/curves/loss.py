"""The convex loss of calibration curves, and its derivatives by cell.

Rows of one cell and segment form a *run*. Within a run every feature is a straight line in the
position, so rows give only a few moments, and work that grows with the features is done by run.
"""

from dataclasses import dataclass

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, add_by, floats, kernel
from concilia.model.steps.curves import Axis
from concilia.solvers.ridge import CellSums
from concilia.stats.families import Family

Rows = tuple[Floats, Index, Floats, Floats, Floats]  # As `_moments_of_run` names them.

_STIFFNESS = 5.0  # How much more a fall of a curve costs than an error of the same size.


def arrange(axis: Axis, block: Block) -> Block:
    """The block with positions on the axis in place of scores, and its rows in runs."""
    positions = axis.place(block.score(0))
    runs, order = np.empty((2, block.rows), np.int32)
    places = np.zeros(len(block.cells) * len(axis.edges), np.int32)
    _sort_into_runs(positions, block.cell, axis.edges, runs, places, order)
    extras = block.raw_extras | {"position": positions}
    return block.replace(raw_scores=(), raw_extras=extras).take(order)


@dataclass(frozen=True)
class CurveLoss:
    """For arranged blocks: the family's loss once each cell's curve has bent its positions."""

    axis: Axis
    basis: Floats  # Feature k changes a shape by `basis[k]`.
    family: Family

    def __call__(self, block: Block, effects: Floats) -> CellSums:
        shapes = np.einsum("ks,kc->sc", self.basis[: len(effects)], effects)
        bent = self.axis.bend(block.extra("position"), block.cell, shapes, least_slope=-np.inf)
        terms = self.family.terms(bent, block)
        sums = self.by_cell(block, len(effects), terms.residuals, terms.curvatures)
        return CellSums(terms.loss, *sums, terms.dispersion)

    def by_cell(
        self, block: Block, features: int, residuals: Floats, curvatures: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The score, the curvature and the two noises of `CellSums`, from the rows' terms."""
        rows = block.extra("position"), block.cell, residuals, curvatures, block.sampling_weights()
        basis = floats(self.basis[:features].T / self.family.unit)
        sums = np.zeros((len(block.cells), 3 * features + features * (features + 1) // 2))
        _add_runs(
            rows, self.axis.edges, self.axis.origins, basis, np.empty(12), np.empty(features), sums
        )
        score, observed, expected = sums.T[: 3 * features].reshape(3, features, len(block.cells))
        return score, sums.T[3 * features :], observed, expected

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
        stiffness = _STIFFNESS * np.outer((widths / self.family.unit) ** 2, weights) * (falls > 0)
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
    basis: Floats,
    moments: Floats,
    moves: Floats,
    sums: Floats,
) -> None:
    positions, cell, features = rows[0], rows[1], basis.shape[1]
    row = 0
    while row < len(cell):
        place, own = cell[row], _segment(positions[row], edges)
        # How each feature moves the curve at the run's first row.
        for feature in range(features):
            moves[feature] = basis[0, feature]
        for segment in range(len(origins)):
            length = min(max(positions[row], edges[segment]), edges[segment + 1]) - origins[segment]
            for feature in range(features if length else 0):
                moves[feature] += basis[1 + segment, feature] * length
        end = edges[own + 1] if own + 2 < len(edges) else np.inf
        row = _moments_of_run(rows, row, end, moments)
        _add_to_cell(moments, moves, basis[1 + own], sums[place])


@kernel
def _moments_of_run(rows: Rows, first: int, end: float, moments: Floats) -> int:
    """The row after the run that starts at `first`, and whose positions go up to `end`.

    The score, the two noises and the curvature each get their moments of order 0, 1 and 2 in the
    distance from the first row.
    """
    positions, cell, residuals, curvatures, sampling_weights = rows
    moments[:] = 0.0
    row = first
    while row < len(cell) and cell[row] == cell[first] and positions[row] <= end:
        distance, residual, curvature = (
            positions[row] - positions[first],
            residuals[row],
            curvatures[row],
        )
        terms = residual, residual * residual, curvature * sampling_weights[row], curvature
        for series in range(4):
            moments[series] += terms[series]
            moments[4 + series] += terms[series] * distance
            moments[8 + series] += terms[series] * distance * distance
        row += 1
    return row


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
