"""The step that passes each score through a rising calibration curve.

On the link's scale, a curve is straight between knots that all cells share. Its *shape* is a shift
at the middle knot and a change to the slope of 1 on each segment. Shapes add up over a cell's
groups.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, Ints, floats, kernel
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Correction, Move, Workspace, check_groups, groups_of
from concilia.stats.bounds import Bounds
from concilia.stats.links import Link, from_link, to_link

_FLATTEST = 1e-5  # The least slope, so that no two scores of a cell become one.


class Axis(Struct, frozen=True, dict=True):
    """Where scores lie, and where curves may bend."""

    link: Link
    knots: tuple[float, ...] = (0.0,)
    # Beyond these positions the axis is compressed, so that scores of exactly 0 and 1 have a place,
    # and extreme scores keep their order without dominating the fit.
    compressed_beyond: Bounds = Bounds()
    span: Bounds = Bounds()  # Of the fit's positions. Outside it every slope is 1.

    def __post_init__(self) -> None:
        if not self.knots or (np.diff(self.edges) < 0).any():
            raise ValueError("the knots are not in order")

    @property
    def segments(self) -> int:
        return len(self.knots) + 1

    @cached_property
    def edges(self) -> Floats:
        """Segment s runs from above `edges[s]` up to `edges[s + 1]`."""
        return floats([self.span.low, *self.knots, self.span.high])

    @cached_property
    def origins(self) -> Floats:
        """The end of each segment that is nearer to the middle knot."""
        return floats(np.insert(self.knots, len(self.knots) // 2, self.middle))

    @property
    def middle(self) -> float:
        return self.knots[len(self.knots) // 2]

    def place(self, scores: Floats) -> Floats:
        """The scores' positions on the axis."""
        positions, limits = to_link(self.link, scores), self.compressed_beyond
        far = np.flatnonzero((positions < limits.low) | (positions > limits.high))
        if far.size:
            positions, edge = positions.copy(), positions[far].clip(limits.low, limits.high)
            excess = positions[far] - edge
            positions[far] = edge + np.copysign(np.log1p(np.abs(excess)), excess)
        return floats(positions)

    def bend(
        self, positions: Floats, cell: Index, shapes: Floats, least_slope: float = _FLATTEST
    ) -> Floats:
        """Move each position along the curve of its cell. `shapes` is (1 + segments, cells)."""
        slopes = floats(np.maximum(1 + shapes[1:].T, least_slope))
        bent = np.empty(len(positions))
        _bend(positions, cell, self.edges, self.origins, self.middle + shapes[0], slopes, bent)
        return bent


class GroupCurve(Struct, frozen=True):
    """What one group adds to the curves of its members."""

    group: int
    share: float  # The group's, of the weight of the fitting rows.
    shape: tuple[float, ...]  # A shift, and a change to each segment's slope.


class Curves(Correction, frozen=True, kw_only=True, dict=True):
    axis: Axis
    curves: tuple[GroupCurve, ...]

    def check(self, inputs: Inputs) -> None:
        check_groups((curve.group for curve in self.curves), inputs)
        if any(len(curve.shape) != 1 + self.axis.segments for curve in self.curves):
            raise ValueError("the curves do not match the knots")

    def correct(self, work: Workspace, out: Floats) -> None:
        if not self.curves and self.axis.compressed_beyond == Bounds():
            out[:] = work.read(self.source)
            return
        block, (groups, amounts) = work.block, self._as_arrays
        shapes = np.zeros((1 + self.axis.segments, block.cells.layout.groups))
        shapes[:, groups] = amounts
        positions = self.axis.place(work.read(self.source))
        out[:] = from_link(
            self.axis.link, self.axis.bend(positions, block.cell, block.cells.effects(shapes))
        )

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        groups = groups_of(row.block)
        own = tuple(curve for curve in self.curves if curve.group in groups)
        score, uncorrected = row.read(self.source)[0], structs.replace(self, curves=()).value(row)
        if not math.isclose(uncorrected, score):
            yield Move("make an extreme score less extreme", uncorrected)
        elif uncorrected != score and not own:
            yield Move("no correction", uncorrected)
        for count, curve in enumerate(own, 1):
            value = structs.replace(self, curves=own[:count]).value(row)
            yield Move(inputs.grouping.names[curve.group], value)

    @cached_property
    def _as_arrays(self) -> tuple[Ints, Floats]:
        groups = np.array([curve.group for curve in self.curves], np.intp)
        shapes = np.reshape([curve.shape for curve in self.curves], (-1, 1 + self.axis.segments))
        return groups, shapes.T


@kernel
def _bend(
    positions: Floats,
    cell: Index,
    edges: Floats,
    origins: Floats,
    levels: Floats,
    slopes: Floats,
    bent: Floats,
) -> None:
    for row in range(len(positions)):
        place, rise = np.uint32(cell[row]), 0.0
        # Every term rises with the position, so rounding cannot swap two rows of a cell.
        for segment in range(len(origins)):
            within = min(max(positions[row], edges[segment]), edges[segment + 1])
            rise += slopes[place, segment] * (within - origins[segment])
        beyond = positions[row] - min(max(positions[row], edges[0]), edges[-1])
        bent[row] = levels[place] + rise + beyond
