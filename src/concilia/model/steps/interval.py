"""The step that puts an interval around a prediction, or rescales a pair of bounds."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, kernel
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Explanation, Move, Source, Step, Workspace, check_groups
from concilia.model.steps.shifts import Shift, running_totals, total_by_cell

ENDS = "lower", "upper"


class Knot(Struct, frozen=True):
    """The interval at one value of the middle, in units of the row's starting half-width."""

    middle: float
    offset: float  # From the middle to the interval's centre.
    factor: float  # On the half-width.


class Interval(Step, frozen=True, kw_only=True):
    """Centre ± half-width × the factors of the row's groups, from one input or a pair."""

    least_half_width: float
    knots: tuple[Knot, ...] = ()  # Joined by lines, and flat beyond the first and the last.
    log_factors: tuple[Shift, ...] = ()
    finite: bool = True  # False if the sample was too small for any finite interval.

    @property
    def reads(self) -> tuple[Source, ...]:
        return ()

    @property
    def writes(self) -> tuple[str, ...]:
        return ENDS

    def check(self, inputs: Inputs) -> None:
        check_groups((shift.group for shift in self.log_factors), inputs)
        if len(inputs.models) not in (1, 2) or not self.least_half_width > 0:
            raise ValueError("the intervals have no prediction or pair of bounds to start from")
        in_order = all(first.middle < second.middle for first, second in pairwise(self.knots))
        if not in_order or not all(knot.factor > 0 for knot in self.knots):
            raise ValueError("the knots must be in order, with positive factors")

    def centre_and_half_width(self, block: Block) -> tuple[Floats, Floats | float]:
        """Before the factors of the groups."""
        middle, half_width = middle_and_half_width(self.least_half_width, block)
        if not self.knots:
            return middle, half_width
        offset, factor = interpolate(self.knots, middle)
        offset *= half_width
        factor *= half_width
        offset += middle
        return offset, factor

    def apply(self, work: Workspace) -> None:
        centre, half_width = self.centre_and_half_width(work.block)
        factors = np.exp(total_by_cell(self.log_factors, work.block.cells))
        half_width = half_width * factors.take(work.block.cell) if self.finite else math.inf
        np.subtract(centre, half_width, out=work.to_write("lower"))
        np.add(centre, half_width, out=work.to_write("upper"))

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        for end, sign in zip(ENDS, (-1, 1), strict=True):
            yield Explanation(end, None, self._moves(sign, row, inputs))

    def _moves(self, sign: int, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        middle = middle_and_half_width(self.least_half_width, row.block)[0][0]
        centre, half_width = (np.ravel(value)[0] for value in self.centre_and_half_width(row.block))
        if len(inputs.models) == 1:
            start, widening = f"score of {inputs.models[0]}", "typical error"
        else:
            start, widening = f"middle of {' and '.join(inputs.models)}", "half the width"
        yield Move(start, middle)
        if not self.finite:
            yield Move("too few fitting rows for a bound", sign * math.inf)
            return
        if centre != middle:
            yield Move("centre for skewed errors", centre)
        yield Move(widening + (" at this score" if self.knots else ""), centre + sign * half_width)
        for name, total in running_totals(self.log_factors, row, inputs):
            yield Move(name, centre + sign * half_width * np.exp(total))


def middle_and_half_width(least_half_width: float, block: Block) -> tuple[Floats, Floats | float]:
    if len(block.raw_scores) == 1:
        return block.score(0), least_half_width
    first, second = block.score(0), block.score(1)
    return (first + second) / 2, np.maximum(np.abs(second - first) / 2, least_half_width)


def interpolate(knots: Sequence[Knot], middles: Floats) -> tuple[Floats, Floats]:
    """Each row's offset and factor."""
    table = np.array([(knot.middle, knot.offset, knot.factor) for knot in knots]).T
    slopes = np.zeros((2, len(knots)))
    slopes[:, :-1] = np.diff(table[1:]) / np.diff(table[0])
    offsets, factors = np.empty((2, len(middles)))
    _follow_lines(floats(middles), floats(table[0]), floats(table[1:]), slopes, offsets, factors)
    return offsets, factors


@kernel
def _follow_lines(
    middles: Floats, knots: Floats, values: Floats, slopes: Floats, offsets: Floats, factors: Floats
) -> None:
    # Counting the knots takes no branches, and so is several times as fast as `np.interp`.
    for row in range(len(middles)):
        middle, passed = max(middles[row], knots[0]), -1
        for knot in range(len(knots)):
            passed += middle >= knots[knot]
        at = np.uint32(max(passed, 0))
        offsets[row] = values[0, at] + slopes[0, at] * (middle - knots[at])
        factors[row] = values[1, at] + slopes[1, at] * (middle - knots[at])
