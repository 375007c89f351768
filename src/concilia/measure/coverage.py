"""The audit of a quantile or an interval: the share of each group's labels that it covers."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.measure.error_sums import ErrorSums, by_group
from concilia.measure.findings import Findings, rounding
from concilia.measure.margins import binary_interval
from concilia.stats.ranges import Span


def coverage_findings(data: Dataset, level: float, tail: float) -> Findings:
    """Labels that tie with a bound may count on either side of it, whichever fits the level."""
    totals, crossed = data.blocks.sum(partial(_count_inside, level, rounding(data)))
    if crossed.rows:
        lower, upper = data.inputs.models
        raise InputError(
            f"The lower bound {lower!r} is above the upper bound {upper!r} in {crossed.rows:,} of "
            f"the rows, first in row {crossed.first.low:.0f} (from 0). Pass the lower bound first."
        )
    strict, closed = map(ErrorSums.of, totals)
    # The sums hold level − inside, so the signs and the ends change places.
    low, high = -binary_interval(strict, tail)[1], -binary_interval(closed, tail)[0]
    observed = np.clip(level, strict.observed, closed.observed)
    return Findings(closed, np.full_like(observed, level), observed, observed - level, low, high)


class _Crossed(NamedTuple):
    rows: int
    first: Span


def _count_inside(level: float, slack: float, block: Block) -> tuple[Any, _Crossed]:
    labels, upper = block.labels(), block.score(-1)
    depth, crossed = upper - labels, np.empty(0, np.intp)  # How far inside each label lies.
    if len(block.raw_scores) == 2:
        lower = block.score(0)
        depth = np.minimum(depth, labels - lower)
        crossed = np.flatnonzero(lower > upper + slack) + block.start
    claim = block.replace(raw_scores=[np.full(block.rows, level)])
    strict = by_group(claim.replace(raw_labels=depth > slack))
    tied = (np.abs(depth) <= slack).any()
    closed = by_group(claim.replace(raw_labels=depth >= -slack)) if tied else strict
    return (strict, closed), _Crossed(len(crossed), Span.of(crossed.astype(float)))
