"""A table that has passed every rule for input, with what the checks learnt about it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups.attributes import Attribute, learn_attribute
from concilia.groups.grouping import Grouping, learn_groups
from concilia.inputs.refusals import (
    judge_bounds,
    judge_not_classes,
    judge_roles,
    judge_values,
    refuse_classes,
)
from concilia.inputs.schema import Inputs
from concilia.inputs.settings import check_bounds, check_whole
from concilia.inputs.survey import Survey, as_numbers, in_numbers, survey_block, survey_of
from concilia.inputs.table import Roles, Table
from concilia.stats.bounds import Bounds
from concilia.stats.moments import Moments
from concilia.stats.ranges import Ranges, Span

# What the scores estimate. Only scores of a mean are probabilities when the labels are binary.
Target = Literal["mean", "quantile", "effect"]

# A `filter` kernel that rides along with the survey, to spare its own pass over the input. It gets
# the block, the same `in_floats`, and what was seen, or None if some values will be refused.
Rider = Callable[[Block, Block, Survey | None], tuple[Block, Any]]


@dataclass(frozen=True)
class Dataset:
    blocks: Blocks
    inputs: Inputs
    rows: int
    labels: Moments  # Also the total weight and the effective number of rows.
    probabilities: bool  # Whether the scores are the probabilities of a binary label.
    scale: float  # The unit of `epsilon`: see `_scale`.
    score_ranges: Ranges
    label_span: Span
    weighted: bool
    group_weights: Floats = field(default_factory=lambda: np.empty(0))
    notes: tuple[str, ...] = ()
    ridden: tuple[Blocks, Any] | None = None  # What the rider stored and summed.

    @property
    def weight(self) -> float:
        return self.labels.weight

    @property
    def grouping(self) -> Grouping:
        assert self.inputs.grouping is not None, "checked without a depth"
        return self.inputs.grouping


def check(
    table: Table,
    *,
    models: tuple[int, int | None] = (1, None),
    labelled: bool = True,
    target: Target = "mean",
    bounds: Any = None,
    pos_label: Any = None,
    depth: int | None = None,
    rider: Rider | None = None,
) -> Dataset:
    """Apply the rules for input. `models` gives the fewest and the most model columns.

    With a `depth` the groups are learnt and every block has cells, even with no group column.
    """
    table = table.without_groups() if depth is None else table
    roles = table.roles
    judge_roles(table, models, labelled)
    given = check_bounds(bounds)
    blocks, survey, ridden = _survey(table, pos_label, rider)
    if not 1e-30 < survey.labels.weight < 1e30:  # Powers would overflow, and only ratios count.
        heaviest = survey.ranges.high[len(roles.models) + (roles.label is not None)]
        rescaled = table.with_roles(partial(_rescaled, heaviest))
        blocks, survey, ridden = _survey(rescaled, pos_label, rider)
    scores = survey.ranges[: len(roles.models)]
    if target == "mean":
        judge_not_classes(roles.models, scores, survey.rows, survey.complements)
    span, probabilities = _kind_of_labels(table, survey, target, given)
    limits = Bounds(0.0, 1.0) if probabilities else given or Bounds()
    bounded = len(roles.models) + (roles.label is not None and target != "effect")
    judge_bounds(table, survey.ranges[:bounded], limits, pos_label)

    grouping, group_weights = None, np.empty(0)
    notes: tuple[str, ...] = ()
    if depth is not None:
        attributes, notes = _attributes(roles, survey, blocks)
        grouping, blocks, group_weights = learn_groups(
            attributes, check_whole("depth", depth, 1), blocks, survey.labels.weight
        )
    return Dataset(
        blocks=blocks,
        inputs=Inputs(
            roles.models, roles.named, limits, grouping, roles.attributes_named, target == "mean"
        ),
        rows=survey.rows,
        labels=survey.labels,
        probabilities=probabilities,
        scale=_scale(limits, survey.labels if roles.label else None, blocks),
        score_ranges=scores,
        label_span=span,
        weighted=roles.weight is not None,
        group_weights=group_weights,
        notes=notes,
        ridden=ridden,
    )


def _kind_of_labels(
    table: Table, survey: Survey, target: Target, bounds: Bounds | None
) -> tuple[Span, bool]:
    """The labels' span, and whether the scores are the probabilities of a binary label."""
    count, labels = len(table.roles.models), survey.labels
    may_be = target == "mean" and bounds in (None, Bounds(0, 1))
    if table.roles.label is None:
        return Span(), may_be and not survey.ranges[:count].outside(0, 1)
    span = Span(float(survey.ranges.low[count]), float(survey.ranges.high[count]))
    binary = labels.whole and span.low >= 0 and span.high <= 1
    if bounds is None and target == "mean" and labels.whole and not binary:
        refuse_classes(table, labels, span, survey.ranges[:count])
    return span, may_be and binary


def _attributes(
    roles: Roles, survey: Survey, blocks: Blocks
) -> tuple[tuple[Attribute, ...], tuple[str, ...]]:
    """Each group column's levels or cuts, and the notes on how they were found."""
    if roles.learnt:
        return roles.learnt, ()
    columns = enumerate(zip(roles.attributes, survey.tallies, strict=True))
    learnt = [
        learn_attribute(name, tally, blocks, at, survey.rows) for at, (name, tally) in columns
    ]
    return tuple(one for one, _ in learnt), tuple(note for _, notes in learnt for note in notes)


def _survey(table: Table, pos_label: Any, rider: Rider | None) -> tuple[Blocks, Survey, Any]:
    roles, blocks, ridden = table.roles, in_numbers(table, pos_label).blocks, None
    look = partial(survey_block, roles, pos_label)
    if roles.attributes:  # Hashing text is the dearest step, so its result is stored.
        blocks, survey = table.blocks.filter(look)
    elif rider is None:
        survey = table.blocks.sum(lambda raw: look(raw)[1])
    else:
        stored, both = table.blocks.filter(partial(_ride, rider, roles, pos_label))
        survey, sums = both or (None, None)
        ridden = stored, sums
    if survey is None:
        raise InputError("The input is empty: it has no rows.")
    judge_values(table, survey, pos_label)
    if survey.classes and not roles.attributes:
        blocks = blocks.stored()
    return blocks, survey, ridden


def _ride(
    rider: Rider, roles: Roles, pos_label: Any, raw: Block
) -> tuple[Block, tuple[Survey | None, Any]]:
    block, classes = as_numbers(roles, pos_label, raw)
    converted = block.in_floats()
    survey = survey_of(roles, converted, classes)
    finite = survey is not None and not survey.ranges.outside(-np.inf, np.inf)
    stored, sums = rider(block, converted, survey if finite else None)
    return stored, (survey, sums)


def _scale(bounds: Bounds, labels: Moments | None, blocks: Blocks) -> float:
    """The width of the bounds, or else two standard deviations of the labels or mean scores."""
    if 0 < bounds.high - bounds.low < math.inf:
        return bounds.high - bounds.low
    if labels is None:
        labels = blocks.sum(
            lambda block: Moments.of(block.scores().mean(axis=0), block.given_weights())
        )
    return labels.scale


def _rescaled(heaviest: float, block: Block) -> Block:
    return block.replace(raw_weights=block.weights() / heaviest)
