"""A table that has passed every rule for input, with what the checks learnt about it."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups.attributes import Attribute, learn_attribute
from concilia.groups.grouping import EVERYONE, Grouping, learn_groups
from concilia.inputs.refusals import (
    check_not_classes,
    check_roles,
    check_values,
    check_within_bounds,
    refuse_classes,
)
from concilia.inputs.schema import Inputs, Target
from concilia.inputs.settings import check_bounds, check_whole
from concilia.inputs.survey import Survey, in_numbers, survey_block
from concilia.inputs.table import Roles, Table
from concilia.stats.bounds import Bounds
from concilia.stats.moments import Moments
from concilia.stats.ranges import Ranges, Span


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
    group_weights: Floats
    notes: tuple[str, ...]

    @property
    def weight(self) -> float:
        return self.labels.weight

    @property
    def grouping(self) -> Grouping:
        return self.inputs.grouping

    @property
    def group_shares(self) -> Floats:
        return self.group_weights / self.weight


def check(
    table: Table,
    *,
    models: tuple[int, int | None] = (1, None),
    labelled: bool = True,
    target: Target = "mean",
    bounds: Any = None,
    pos_label: Any = None,
    depth: int = 1,
    survey: Survey | None = None,
) -> Dataset:
    """Apply the rules for input, and learn the groups up to a `depth`.

    `models` gives the fewest and the most model columns. A caller that has taken the `survey` of a
    table without groups, in a pass of its own, saves the pass here.
    """
    roles, depth = table.roles, check_whole("depth", depth, 1)
    check_roles(table, models, labelled)
    given = check_bounds(bounds)
    blocks, survey = _surveyed(table, pos_label, survey)
    if not 1e-30 < survey.labels.weight < 1e30:  # Powers would overflow, and only ratios count.
        heaviest = survey.ranges.high[len(roles.models) + (roles.label is not None)]
        blocks, survey = _surveyed(table.with_roles(partial(_rescaled, heaviest)), pos_label)
    scores = survey.ranges[: len(roles.models)]
    if target == "mean":
        check_not_classes(roles.models, scores, survey.rows, survey.complements)
    span, probabilities = _kind_of_labels(table, survey, target, given)
    limits = Bounds(0.0, 1.0) if probabilities else given or Bounds()
    bounded = len(roles.models) + (roles.label is not None and target != "difference")
    check_within_bounds(table, survey.ranges[:bounded], limits, pos_label)

    attributes, notes = _attributes(roles, survey, blocks)
    grouping, group_weights = EVERYONE, np.array([survey.labels.weight])
    if attributes:
        grouping, blocks, group_weights = learn_groups(attributes, depth, blocks)
    return Dataset(
        blocks=blocks,
        inputs=Inputs(
            roles.models, roles.models_named, limits, target, grouping, roles.attributes_named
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
    )


def _surveyed(table: Table, pos_label: Any, survey: Survey | None = None) -> tuple[Blocks, Survey]:
    """The blocks in numbers and factors, and their survey, once no value is refused."""
    roles, blocks = table.roles, in_numbers(table, pos_label).blocks
    look = partial(survey_block, roles, pos_label)
    if roles.attributes:  # Hashing text is the slowest step, so its result is stored.
        blocks, survey = table.blocks.filter(look)
    elif survey is None:
        survey = table.blocks.sum(lambda raw: look(raw)[1])
    if survey is None:
        raise InputError("The input is empty: it has no rows.")
    check_values(table, survey, pos_label)
    if survey.classes and not roles.attributes:
        blocks = blocks.stored()
    return blocks, survey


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
