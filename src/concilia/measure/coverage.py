"""The audit of a quantile or an interval: the share of each group's labels that it covers."""

from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.inputs.survey import as_numbers
from concilia.inputs.table import Roles, Table
from concilia.measure.error_sums import ErrorSums, by_group
from concilia.measure.findings import Findings, rounding
from concilia.measure.margins import binary_interval

_LARGEST_LABEL = 1e100


class Coverage(NamedTuple):
    findings: Findings
    misses: dict[str, Floats]  # Of an interval: each group's shares "below" and "above" it.
    notes: list[str]


class _Sums(NamedTuple):
    strict: Floats  # For `ErrorSums`, with the labels that tie with an end outside it.
    closed: Floats  # With those inside.
    misses: Floats | None  # (2, groups): the weight below and above an interval.
    crossed_rows: int


def with_finite_ends(table: Table) -> Table:
    """An infinite end covers what the largest finite one does, and that passes the checks."""
    return table.with_roles(partial(_clipped, table.roles.for_scores()))


def audit_coverage(data: Dataset, level: float, tail: float) -> Coverage:
    """Labels that tie with a bound may count on either side of it, whichever fits the level."""
    sums = data.blocks.sum(partial(_count_inside, level, rounding(data)))
    strict, closed = ErrorSums.of(sums.strict), ErrorSums.of(sums.closed)
    # The sums hold level − inside, so the signs and the ends change places.
    low, high = -binary_interval(strict, tail)[1], -binary_interval(closed, tail)[0]
    observed = np.clip(level, strict.observed, closed.observed)
    found = Findings(closed, np.full_like(observed, level), observed, observed - level, low, high)
    if sums.misses is None:
        return Coverage(found, {}, [])
    below, above = sums.misses / data.group_weights
    notes = []
    if sums.crossed_rows:
        first, second = data.inputs.models
        notes.append(
            f"{first!r} is above {second!r} in {sums.crossed_rows:,} of the rows. There the "
            "interval runs from the lesser to the greater."
        )
    return Coverage(found, {"below": below, "above": above}, notes)


def _clipped(roles: Roles, raw: Block) -> Block:
    scores = as_numbers(roles, None, raw)[0].scores()
    return raw.replace(raw_scores=np.clip(scores, -_LARGEST_LABEL, _LARGEST_LABEL))


def _count_inside(level: float, slack: float, block: Block) -> _Sums:
    labels, last = block.labels(), block.score(-1)
    depth, misses, crossed = last - labels, None, 0  # The depth is how far inside a label lies.
    if len(block.raw_scores) == 2:
        first = block.score(0)
        sides = labels - np.minimum(first, last), np.maximum(first, last) - labels
        misses = np.array([block.sum_by_group(block.weights() * (side < -slack)) for side in sides])
        depth, crossed = np.minimum(*sides), int(np.count_nonzero(first > last + slack))
    claim = block.replace(raw_scores=[np.full(block.rows, level)])
    strict = by_group(claim.replace(raw_labels=depth > slack))
    tied = (np.abs(depth) <= slack).any()
    closed = by_group(claim.replace(raw_labels=depth >= -slack)) if tied else strict
    return _Sums(strict, closed, misses, crossed)
