"""The step that puts an interval around a prediction, or rescales a pair of bounds."""

import math
from collections.abc import Iterator

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Explanation, Move, Source, Step, Workspace, check_groups
from concilia.model.steps.shifts import Shift, running_totals, total_by_cell

ENDS = "lower", "upper"


class Interval(Step, frozen=True, kw_only=True):
    """Middle ± half-width × the factors of the row's groups, from one input or a pair."""

    least_half_width: float
    log_factors: tuple[Shift, ...]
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

    def apply(self, work: Workspace) -> None:
        middle, half_width = middle_and_half_width(self.least_half_width, work.block)
        factors = np.exp(total_by_cell(self.log_factors, work.block.cells))
        half_width = half_width * factors.take(work.block.cell) if self.finite else math.inf
        np.subtract(middle, half_width, out=work.to_write("lower"))
        np.add(middle, half_width, out=work.to_write("upper"))

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        for end, sign in zip(ENDS, (-1, 1), strict=True):
            yield Explanation(end, None, self._moves(sign, row, inputs))

    def _moves(self, sign: int, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        found = middle_and_half_width(self.least_half_width, row.block)
        middle, half_width = (np.ravel(value)[0] for value in found)
        if len(inputs.models) == 1:
            start, widening = f"score of {inputs.models[0]}", "typical error"
        else:
            start, widening = f"middle of {' and '.join(inputs.models)}", "half the width"
        yield Move(start, middle)
        if not self.finite:
            yield Move("too few fitting rows for a bound", sign * math.inf)
            return
        yield Move(widening, middle + sign * half_width)
        for name, total in running_totals(self.log_factors, row, inputs):
            yield Move(name, middle + sign * half_width * np.exp(total))


def middle_and_half_width(least_half_width: float, block: Block) -> tuple[Floats, Floats | float]:
    if len(block.raw_scores) == 1:
        return block.score(0), least_half_width
    first, second = block.score(0), block.score(1)
    return (first + second) / 2, np.maximum(np.abs(second - first) / 2, least_half_width)
