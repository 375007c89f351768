"""Quantile regression on groups, by an interior-point method that takes one pass for each step.

The problem is to minimise Σ w·pinball(u) + Σ penalty·shift²/2, where u is a row's residual less
its groups' shifts. Each row splits u into `up` − `down`, both positive, and has a dual
variable in (0, 1), which says how far it counts as above the prediction. On the central path

    up·(1 − dual) = down·dual = smoothing,
    Σ w·(dual − (1 − q)) = penalty·shift  in each group,

and as the smoothing falls to zero the duals become the rows' sides and the solution exact.

Departure from the Frisch–Newton method (Portnoy and Koenker, 1997): that shortens the whole step
until every row stays inside its limits, which costs two more passes and lets one row in a billion
hold back all the others. Here the shifts take the full step, each row stops short by itself, and
the smoothing falls only as fast as the groups' equations recover.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.consistency.quantiles.residuals import (
    TIED_RESIDUAL,
    Residuals,
    Sides,
    is_due_to_store,
    residuals_of,
    with_residuals,
)
from concilia.engine.block import Block
from concilia.engine.cells import Index, Layout
from concilia.engine.kernels import Floats, floats, kernel
from concilia.engine.passes import Blocks
from concilia.solvers.ridge import CellSums, Design, cells_as_rows, expand, expand_directly

FIRST_SMOOTHING = 0.02
LAST_SMOOTHING = 1e-16
_FASTEST_FALL, _SLOWEST_FALL = 0.25, 0.9
_KEPT = 0.1  # A step leaves a row at least this part of its distance from a limit.
_LEAST_DAMPING = 1e-7
_EXACT_SLOWDOWN = 1_000  # A single row off its path can cost the exact solver the optimum.
# Conjugate gradients take hundreds of passes here, so they are left for the largest systems.
_MOST_DIRECT_UNKNOWNS = 2_500
_STIFF = 1e-5  # Below this smoothing, they no longer converge.
_STATE = ("dual", "complement", "slack")  # complement is 1 − dual, and slack min(up, down).


class _GroupSums(NamedTuple):
    """Sums by group."""

    above: Floats
    not_below: Floats
    dual_weight: Floats  # Σ w·dual.
    undecided: Floats  # Σ w·dual·complement: about the weight that is close to the prediction.


class Path:
    """The shifts so far, in standard units, and the state of every row.

    Steps keep count only of the terms that they move. `count_all` counts every group.
    """

    _cells: Blocks
    _counted: Layout

    def __init__(self, residuals: Residuals) -> None:
        self._data = data = residuals.data
        self._quantile = residuals.quantile
        self._wanted = (1 - residuals.quantile) * data.group_weights
        self._rows = data.blocks.map(partial(_start, residuals.quantile))
        self.shifts = np.zeros(len(data.group_weights))
        self.smoothing = FIRST_SMOOTHING
        self.steps = 0
        self._measure(data.grouping.layout)

    def excess(self, penalty: Floats | float = 0.0) -> Floats:
        """Each group's weight above the prediction, beyond what the optimum leaves there."""
        sides = Sides(self._group_sums.above, self._group_sums.not_below)
        return sides.excess(self._wanted + penalty * self.shifts)

    def unmet(self, penalty: Floats | float = 0.0) -> Floats:
        """How far each group's equation is from holding, as a weight."""
        return np.abs(self._group_sums.dual_weight - self._wanted - penalty * self.shifts)

    def count_all(self) -> None:
        if self._counted.terms < (layout := self._data.grouping.layout).terms:
            self._group_sums, self._counted = self._cells.sum(partial(_group_sums, layout)), layout

    def step(self, design: Design, penalty: Floats, *, exact: bool) -> None:
        """One Newton step, which moves the design's groups."""
        weights, free = self._data.group_weights, design.free[0]
        lag = (self.unmet(penalty) / (self._group_sums.undecided + 1e-6 * weights))[free].max()
        fall = min(max(lag * (_EXACT_SLOWDOWN if exact else 1), _FASTEST_FALL), _SLOWEST_FALL)
        self.smoothing = max(self.smoothing * fall, LAST_SMOOTHING)

        direct = exact or free.sum() <= _MOST_DIRECT_UNKNOWNS or self.smoothing < _STIFF
        cells = replace(self._data, blocks=self._cells)
        system, origin = partial(_newton_sums, self.smoothing), np.zeros(design.free.shape)
        _, score, solve = (expand_directly if direct else expand)(cells, design, system, origin)
        # Groups are collinear, and many shifts may be equally good. The damping gives what groups
        # share to the widest of them, and its floor keeps rounding from choosing among the rest.
        damping = 30.0 ** np.minimum(self._data.grouping.order_of_group, 2)
        damping *= max(1e-4 * self.smoothing, _LEAST_DAMPING) * weights
        move = solve((penalty + damping)[np.newaxis], score - penalty * self.shifts, 1e-11)

        self.shifts = self.shifts + move[0]
        self._rows = self._rows.map(partial(_advance, design, move, self.smoothing))
        self.steps += 1
        self._measure(design.layouts[0])

    def _measure(self, layout: Layout) -> None:
        if is_due_to_store(self._rows, self.steps):
            self._rows = self._rows.stored()
        self._cells, self._group_sums = self._rows.filter(
            partial(_to_cells, self._quantile, layout)
        )
        self._counted = layout


def duals_on_path(residuals: Floats, smoothing: float) -> Floats:
    """A smooth step from 0 to 1 as the residual passes zero."""
    scaled = np.clip(residuals / (2 * smoothing), -1e100, 1e100)
    return (1 + scaled / (1 + np.sqrt(1 + scaled**2))) / 2


def _start(quantile: float, block: Block) -> Block:
    state = (np.full(block.rows, value) for value in (1 - quantile, quantile, FIRST_SMOOTHING))
    return block.replace(raw_extras=block.raw_extras | dict(zip(_STATE, state, strict=True)))


def _state_of(block: Block) -> tuple[Floats, Floats, Floats, Floats]:
    dual, complement, slack = map(block.extra, _STATE)
    return residuals_of(block), dual, complement, slack


def _advance(design: Design, move: Floats, smoothing: float, block: Block) -> Block:
    moves = floats(design.effects(block, move)[0].take(block.cell))
    after = np.empty((4, block.rows))
    _step_rows(*_state_of(block), moves, smoothing, *after)
    return with_residuals(
        block.replace(raw_extras=dict(zip(_STATE, after[1:], strict=True))), after[0]
    )


def _to_cells(quantile: float, layout: Layout, block: Block) -> tuple[Block, _GroupSums]:
    """A block with one row for each cell, which is all that the next step needs."""
    sums = np.zeros((len(block.cells), 7))
    _add_rows(*_state_of(block), block.weights(), block.cell, 1 - quantile, TIED_RESIDUAL, sums)
    cells = cells_as_rows(block, newton=sums.T[:3], sides=sums.T[3:])
    return cells, _group_sums(layout, cells)


def _group_sums(layout: Layout, cells: Block) -> _GroupSums:
    return _GroupSums(*cells.cells.with_layout(layout).totals(cells.extra("sides")))


def _newton_sums(smoothing: float, cells: Block, effects: Floats) -> CellSums:
    curvature, score, score_by_smoothing = cells.extra("newton")[:, np.newaxis]
    no_noise = np.zeros_like(curvature)
    return CellSums(0.0, score + smoothing * score_by_smoothing, curvature, no_noise, no_noise)


@kernel
def _add_rows(
    residuals: Floats,
    duals: Floats,
    complements: Floats,
    slacks: Floats,
    weights: Floats,
    cell: Index,
    wanted: float,
    tie: float,
    sums: Floats,
) -> None:
    for row in range(len(residuals)):
        residual, dual, complement, weight = (
            residuals[row],
            duals[row],
            complements[row],
            weights[row],
        )
        up, down = slacks[row] + max(residual, 0.0), slacks[row] + max(-residual, 0.0)
        rate = weight / (up * dual + down * complement)
        # The three sums of `_newton_sums`, then the four of `_GroupSums`.
        place = np.uint32(cell[row])
        sums[place, 0] += rate * dual * complement
        sums[place, 1] += rate * dual * complement * residual + weight * (dual - wanted)
        sums[place, 2] += rate * (complement - dual)
        sums[place, 3] += weight * (residual > tie)
        sums[place, 4] += weight * (residual >= -tie)
        sums[place, 5] += weight * dual
        sums[place, 6] += weight * dual * complement


@kernel
def _step_rows(
    residuals: Floats,
    duals: Floats,
    complements: Floats,
    slacks: Floats,
    moves: Floats,
    smoothing: float,
    new_residuals: Floats,
    new_duals: Floats,
    new_complements: Floats,
    new_slacks: Floats,
) -> None:
    for row in range(len(residuals)):
        residual, dual, complement = residuals[row], duals[row], complements[row]
        up, down = slacks[row] + max(residual, 0.0), slacks[row] + max(-residual, 0.0)
        residual -= moves[row]
        change = dual * complement * residual + smoothing * (complement - dual)
        change /= up * dual + down * complement
        slack = min((smoothing + up * change) / complement, (smoothing - down * change) / dual)
        change = min(max(change, (_KEPT - 1) * dual), (1 - _KEPT) * complement)
        new_residuals[row] = residual
        new_duals[row] = dual + change
        new_complements[row] = complement - change
        new_slacks[row] = max(slack, _KEPT * slacks[row])
