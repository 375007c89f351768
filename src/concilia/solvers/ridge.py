"""Penalised linear algebra over overlapping groups, as passes over blocks.

Coefficients are (features, groups) arrays; feature 0 is a shift, and most fits have no other. A
cell's *effects* are the sums of its groups' coefficients, so a loss needs to know only of cells.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from concilia.engine.block import Block
from concilia.engine.cells import Index, Layout
from concilia.engine.kernels import Floats, floats, kernel
from concilia.engine.passes import Blocks
from concilia.groups.grouping import Grouping
from concilia.inputs.dataset import Dataset
from concilia.solvers.newton import Expansion
from concilia.stats.noise import Dispersion

Mask = NDArray[np.bool_]

# Past either limit, passes of conjugate gradients cost less than the Hessian and its factors.
MOST_DIRECT_UNKNOWNS = 800
_MOST_DIRECT_PRODUCTS = 1_000  # For each cell.
_MOST_ITERATIONS = 2_000
_TOO_SMALL_FOR_THREADS = 60


class CellSums(NamedTuple):
    """A loss on one block, and its derivatives in each cell's effects. All are weighted sums."""

    loss: float
    score: Floats  # (features, cells): minus the gradient.
    curvature: Floats  # (pairs of features, cells): the Hessian, in the order of `pair`.
    observed_noise: Floats  # (features, cells): the squares of the rows' terms of `score`.
    expected_noise: Floats  # What the family expects of those squares, at a dispersion of one.
    dispersion: Dispersion | None = None


Loss = Callable[[Block, Floats], CellSums]  # From the effects, (features, cells).


def pair(first: Any, second: Any) -> Any:
    """The place of two features in a packed lower triangle: (0, 0), (1, 0), (1, 1), (2, 0), ..."""
    row = np.maximum(first, second)
    return row * (row + 1) // 2 + np.minimum(first, second)


@dataclass(frozen=True)
class Design:
    """The coefficients that may differ from zero. Terms without any cost nothing in a pass."""

    free: Mask  # (features, groups)
    layouts: tuple[Layout, ...]  # For each feature, up to the last that has a free coefficient.

    @classmethod
    def of(cls, grouping: Grouping, free: Mask) -> "Design":
        features = 1 + np.flatnonzero(free.any(axis=1)).max(initial=0)
        used = np.zeros((features, grouping.layout.terms), bool)
        feature, group = np.nonzero(free)
        used[feature, grouping.term_of_group[group]] = True
        return cls(free, tuple(with_terms(grouping.layout, terms) for terms in used))

    def effects(self, block: Block, coefficients: Floats) -> Floats:
        """(features, groups) to (features in use, cells)."""
        by_cell = np.zeros((len(self.layouts), len(block.cells)))
        for feature, layout in enumerate(self.layouts):
            if layout.terms:
                by_cell[feature] = block.cells.with_layout(layout).effects(coefficients[feature])
        return by_cell

    def totals(self, block: Block, by_cell: Floats) -> Floats:
        """The transpose of `effects`, with zero wherever a coefficient is not free."""
        by_group = np.zeros(self.free.shape)
        for feature, layout in enumerate(self.layouts):
            if layout.terms:
                by_group[feature] = block.cells.with_layout(layout).totals(by_cell[feature])
        return by_group * self.free


def with_terms(layout: Layout, terms: Mask) -> Layout:
    """The layout of some terms only. Groups keep their numbers."""
    chosen = terms.nonzero()[0]
    offsets = layout.offsets[[*chosen, -1]]
    attributes, strides = layout.attributes[chosen], layout.strides[chosen]
    return Layout(attributes, strides, offsets, layout.group_of_slot, layout.groups)


def expand(data: Dataset, design: Design, loss: Loss, coefficients: Floats) -> Expansion:
    """One pass over the rows. Any later passes, to solve a large system, are over cells alone."""
    unknowns = np.count_nonzero(design.free)
    products = sum(layout.terms for layout in design.layouts) ** 2 // 2
    cheap = products <= _MOST_DIRECT_PRODUCTS or products * data.rows < 1e7
    if unknowns <= MOST_DIRECT_UNKNOWNS and cheap:
        return expand_directly(data, design, loss, coefficients)
    cells, sums = data.blocks.filter(partial(_as_cells, design, loss, coefficients))
    value, score, diagonal = sums
    return Expansion(value, score, partial(_solve_by_passes, cells, design, diagonal))


def expand_directly(data: Dataset, design: Design, loss: Loss, coefficients: Floats) -> Expansion:
    """With the Hessian itself, however large it is."""
    value, score, hessian = data.blocks.sum(partial(_with_hessian, design, loss, coefficients))
    return Expansion(value, score, partial(_solve_directly, design.free, hessian))


def cells_as_rows(block: Block, **values: Floats) -> Block:
    """A block with one row for each of this one's cells, and (m, cells) `values` as its extras."""
    return Block(
        start=block.start,
        rows=len(block.cells),
        raw_extras={role: floats(matrix) for role, matrix in values.items()},
        raw_cell=np.arange(len(block.cells), dtype=np.int32),
        cells=block.cells.without_layout(),
    )


def _with_hessian(
    design: Design, loss: Loss, coefficients: Floats, block: Block
) -> tuple[float, Floats, Floats]:
    sums = loss(block, design.effects(block, coefficients))
    unknowns = np.count_nonzero(design.free)
    # One spare unknown takes whatever belongs to no free coefficient.
    number = np.full((len(design.free), design.free.shape[1] + 1), unknowns, np.int32)
    number[:, :-1][design.free] = np.arange(unknowns)
    members = [
        number[feature].take(block.cells.with_layout(layout).members())
        for feature, layout in enumerate(design.layouts)
    ]
    features = np.repeat(np.arange(len(members)), list(map(len, members)))
    hessian = np.zeros((unknowns + 1, unknowns + 1))
    pairs = pair(features[:, np.newaxis], features)
    _add_products(np.concatenate(members), pairs, floats(sums.curvature), hessian)
    return sums.loss, design.totals(block, sums.score), hessian[:-1, :-1]


def _solve_directly(
    free: Mask, lower_triangle: Floats, ridge: Floats, right: Floats, accuracy: float
) -> Floats:
    from scipy.linalg.lapack import dposv

    # A tiny share of the diagonal keeps collinear groups solvable however small the ridge is.
    matrix = lower_triangle + np.diag(ridge[free] + 1e-12 * lower_triangle.diagonal())
    solution = np.zeros(free.shape)
    with _one_thread() if len(matrix) > _TOO_SMALL_FOR_THREADS else nullcontext():
        _, solution[free], failure = dposv(matrix.T, right[free], overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The Hessian over groups is not positive definite.")
    return solution


def _as_cells(
    design: Design, loss: Loss, coefficients: Floats, block: Block
) -> tuple[Block, tuple[float, Floats, Floats]]:
    sums = loss(block, design.effects(block, coefficients))
    cells, features = cells_as_rows(block, curvature=sums.curvature), np.arange(len(design.layouts))
    diagonal = design.totals(block, sums.curvature[pair(features, features)])
    return cells, (sums.loss, design.totals(block, sums.score), diagonal)


def _solve_by_passes(
    cells: Blocks, design: Design, diagonal: Floats, ridge: Floats, right: Floats, accuracy: float
) -> Floats:
    """Conjugate gradients, on the system scaled to a unit diagonal."""
    from scipy.sparse.linalg import LinearOperator, cg

    free = design.free
    unit = 1 / np.sqrt((diagonal + ridge)[free])

    def unscaled(vector: Floats) -> Floats:
        coefficients = np.zeros(free.shape)
        coefficients[free] = unit * vector
        return coefficients

    def multiply(vector: Floats) -> Floats:
        direction = unscaled(vector)
        product = cells.sum(partial(_hessian_times, design, direction)) + ridge * direction
        return unit * product[free]

    system = LinearOperator((len(unit), len(unit)), multiply, dtype=np.float64)
    with _one_thread():
        # A solution cut short still points downhill, and the next Newton step goes on from it.
        solution, _ = cg(system, unit * right[free], rtol=accuracy, maxiter=_MOST_ITERATIONS)
    return unscaled(solution)


def _hessian_times(design: Design, direction: Floats, cells: Block) -> Floats:
    effects, curvature = design.effects(cells, direction), cells.extra("curvature")
    used = [feature for feature, layout in enumerate(design.layouts) if layout.terms]
    product = np.zeros_like(effects)
    for first in used:
        for second in used:
            product[first] += curvature[pair(first, second)] * effects[second]
    return design.totals(cells, product)


def _one_thread() -> Any:
    """Threads gain nothing on systems this small, and would change the last digits."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@kernel
def _add_products(
    unknowns: Index, pairs: NDArray[np.intp], curvature: Floats, hessian: Floats
) -> None:
    # A later row of `unknowns` holds higher numbers, so this fills the lower triangle.
    for later in range(len(unknowns)):
        for earlier in range(later + 1):
            rows, columns = unknowns[later], unknowns[earlier]
            values = curvature[pairs[later, earlier]]
            for cell in range(len(values)):
                hessian[np.uint32(rows[cell]), np.uint32(columns[cell])] += values[cell]
