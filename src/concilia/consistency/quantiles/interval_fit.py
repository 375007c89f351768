"""The fit of an interval: its shape, the groups' factors, and where those overlap, both again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from concilia.consistency.quantiles.conformal import GroupFactors
from concilia.consistency.quantiles.error_histogram import ErrorHistogram, ScoreRanges
from concilia.consistency.quantiles.lines import Curve
from concilia.consistency.quantiles.overlap import kept_changes
from concilia.consistency.quantiles.shape import Shapes, count_ranges
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps import Interval
from concilia.model.steps.interval import middle_and_half_width
from concilia.model.steps.shifts import total_by_cell

_SPARE_ROWS_OF_A_PARAMETER = 0.5  # A fitted quantile passes through one row, and so covers it.
_MOST_REFITS = 3
_LEAST_GAIN = 0.1  # In deviance, so that rounding never chooses.


def fit_interval(
    data: Dataset, start: Interval, coverage: float, floor: float, shaped: bool
) -> Interval:
    """`floor` is the lower bound of the labels, which may be minus infinity."""
    count = count_ranges(data.labels.effective_rows, coverage)
    if not (shaped and count):
        return GroupFactors.of(data, start, coverage).conformal()
    ranges = ScoreRanges.of(data, middles, count)

    def shapes_after(interval: Interval) -> Shapes:
        errors = ErrorHistogram.of(data, ranges, partial(_errors, interval), floor)
        return Shapes(errors, ranges.ends, coverage)

    first = shapes_after(start)
    offsets = first.offsets(floor, paired=len(data.inputs.models) == 2)

    def attempt(factors: Curve) -> _Attempt:
        interval = structs.replace(start, knots=first.knots(offsets, factors))
        groups = GroupFactors.of(data, interval, coverage + first.surplus())
        return _Attempt(factors, groups, shapes_after)

    best = attempt(first.factors(offsets))
    if best.groups.corrects_groups and best.shapes.misfits:
        if best.factors.parameters > 1:  # The groups alone may explain what the scores seemed to.
            best = _better(best, attempt(first.one_factor))
        for _ in range(_MOST_REFITS):
            if not best.shapes.misfits:
                break
            kept = kept_changes(data, ranges, middles, best.groups.fit.penalty)
            factors = best.shapes.factors_beside_groups(best.factors, kept)
            both_constant = factors.parameters == best.factors.parameters == 1
            if both_constant or _better(best, other := attempt(factors)) is best:
                break
            best = other
    parameters = offsets.parameters + best.factors.parameters - 1
    return best.groups.conformal(_SPARE_ROWS_OF_A_PARAMETER * parameters)


@dataclass(frozen=True)
class _Attempt:
    """Half-widths, the groups' factors on them, and how the ranges are covered with both."""

    factors: Curve
    groups: GroupFactors
    shapes_after: Callable[[Interval], Shapes]

    @cached_property
    def shapes(self) -> Shapes:
        return self.shapes_after(self.groups.relative())


def _better(old: _Attempt, new: _Attempt) -> _Attempt:
    return new if new.shapes.deviance < old.shapes.deviance - _LEAST_GAIN else old


def middles(block: Block) -> Floats:
    return middle_and_half_width(0.0, block)[0]


def _errors(interval: Interval, block: Block) -> tuple[Floats, Floats | float, Floats]:
    """From the centre, in units of the half-width with the groups' factors."""
    centre, half_width = interval.centre_and_half_width(block)
    errors = (block.labels() - centre) / half_width
    if interval.log_factors:
        errors /= np.exp(total_by_cell(interval.log_factors, block.cells)).take(block.cell)
    return middles(block), half_width, errors
