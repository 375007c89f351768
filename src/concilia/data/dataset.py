"""A table that has passed every rule for input, with what the checks learnt about it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from concilia.data.attributes import Attribute, learn_attribute
from concilia.data.block import Block
from concilia.data.blocks import Blocks
from concilia.data.groups import Grouping, learn_groups
from concilia.data.histogram import Span
from concilia.data.inputs import Bounds, Inputs
from concilia.data.kernels import Floats
from concilia.data.labels import NAME_THE_POSITIVE, ONLY_TWO_KINDS, judge_classes
from concilia.data.settings import check_bounds, check_whole
from concilia.data.survey import (
    Moments,
    Ranges,
    Survey,
    as_numbers,
    bad_rows,
    in_numbers,
    survey_block,
    survey_of,
)
from concilia.data.table import Roles, Table
from concilia.errors import InputError

# What the scores estimate. Only scores of a mean are probabilities when the labels are binary.
Target = Literal["mean", "quantile", "effect"]

# A `filter` kernel that rides along with the survey, to spare its own pass over the input. It gets
# the block, the same `in_floats`, and what was seen, or None if some values will be refused.
Rider = Callable[[Block, Block, Survey | None], tuple[Block, Any]]

_IF_REAL = "if they are counts or amounts, pass bounds=(0, inf) (--bounds 0 inf) or others"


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
    _judge_roles(table, models, labelled)
    given = check_bounds(bounds)
    blocks, survey, ridden = _survey(table, pos_label, rider)
    if not 1e-30 < survey.labels.weight < 1e30:  # Powers would overflow, and only ratios count.
        heaviest = survey.ranges.high[len(roles.models) + (roles.label is not None)]
        rescaled = table.with_roles(partial(_rescaled, heaviest))
        blocks, survey, ridden = _survey(rescaled, pos_label, rider)
    moments = survey.labels

    count = len(roles.models)
    if target == "mean":
        judge_not_classes(survey.ranges[:count], survey.rows, survey.not_complementary)
    scores, span = survey.ranges[:count], Span()
    if roles.label is None:
        probabilities = not scores.outside(0, 1)
    else:
        span = Span(float(survey.ranges.low[count]), float(survey.ranges.high[count]))
        probabilities = moments.whole and span.low >= 0 and span.high <= 1
        if given is None and target == "mean" and not probabilities and moments.whole:
            _refuse_classes(roles.label, moments, span, scores)
    probabilities = probabilities and target == "mean" and given in (None, Bounds(0, 1))
    limits = Bounds(0.0, 1.0) if probabilities else given or Bounds()
    bounded = count + (roles.label is not None and target != "effect")
    judge_bounds(table, survey.ranges[:bounded], limits, pos_label)

    grouping, group_weights, notes = None, np.empty(0), []
    if depth is not None:
        learnt: list[tuple[Attribute, list[str]]] = [
            (attribute, []) for attribute in roles.learnt
        ] or [
            learn_attribute(name, tally, blocks, column, survey.rows)
            for column, (name, tally) in enumerate(
                zip(roles.attributes, survey.tallies, strict=True)
            )
        ]
        notes = [note for _, some in learnt for note in some]
        grouping, blocks, group_weights = learn_groups(
            tuple(attribute for attribute, _ in learnt),
            check_whole("depth", depth, 1),
            blocks,
            moments.weight,
        )
    return Dataset(
        blocks,
        Inputs(
            roles.models, roles.named, limits, grouping, roles.attributes_named, target == "mean"
        ),
        survey.rows,
        moments,
        probabilities,
        _scale(limits, moments if roles.label else None, blocks),
        scores,
        span,
        roles.weight is not None,
        group_weights,
        tuple(notes),
        ridden,
    )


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
    _judge_values(table, survey, pos_label)
    if survey.classes and not roles.attributes:
        blocks = blocks.stored()
    return blocks, survey, ridden


def _ride(
    rider: Rider, roles: Roles, pos_label: Any, raw: Block
) -> tuple[Block, tuple[Survey | None, Any]]:
    block, classes = as_numbers(roles, pos_label, raw)
    in_floats = block.in_floats()
    survey = survey_of(roles, in_floats, classes)
    finite = survey is not None and not survey.ranges.outside(-np.inf, np.inf)
    stored, sums = rider(block, in_floats, survey if finite else None)
    return stored, (survey, sums)


def judge_finite(table: Table, ranges: Ranges, pos_label: Any = None) -> None:
    for column in ranges.outside(-np.inf, np.inf)[:1]:
        what = "missing, NaN or infinite"
        raise InputError(bad_rows(table, column, lambda v: ~np.isfinite(v), what, pos_label))


def judge_bounds(table: Table, ranges: Ranges, bounds: Bounds, pos_label: Any = None) -> None:
    def is_outside(values: Floats) -> Any:
        return (values < bounds.low) | (values > bounds.high)

    for column in ranges.outside(bounds.low, bounds.high)[:1]:
        rule = f"Values outside the bounds {bounds} are not allowed."
        if bounds == Bounds(0, 1):
            rule = "Scores outside [0, 1] are not probabilities: convert logits or percentages."
        raise InputError(f"{bad_rows(table, column, is_outside, 'out-of-range', pos_label)} {rule}")


def _judge_roles(table: Table, models: tuple[int, int | None], labelled: bool) -> None:
    count, (fewest, most) = len(table.roles.models), models
    if labelled and table.roles.label is None:
        raise InputError("The labels `y` are needed.")
    if count < fewest:
        raise InputError(f"At least {fewest} models are needed, one a column; {count} was given.")
    if most is not None and count > most:
        hint = " Pass one model, and of a predict_proba matrix only the positive class." * (
            most == 1
        )
        raise InputError(f"{count} model columns were given, but the limit here is {most}.{hint}")


def _judge_values(table: Table, survey: Survey, pos_label: Any) -> None:
    roles, ranges = table.roles, survey.ranges
    count = len(roles.models)
    if roles.label is not None:
        judge_classes(roles.label, survey.classes, pos_label)
    judge_finite(table, ranges, pos_label)
    if roles.weight is not None:
        column = count + (roles.label is not None)
        if ranges.low[column] < 0:
            raise InputError(bad_rows(table, column, lambda v: v < 0, "negative weight", pos_label))
        if ranges.high[column] == 0:
            raise InputError(f"Every weight in {roles.weight!r} is zero.")


def judge_not_classes(scores: Ranges, rows: int, not_complementary: int) -> None:
    # Constant columns, or a few rows, can add up to one by chance.
    if (
        not not_complementary
        and len(scores.low) > 1
        and rows >= 10
        and (scores.low < scores.high).any()
    ):
        raise InputError(
            "The model columns sum to one in every row, as those of a predict_proba matrix do. "
            "Pass one column for each model: its probability of the positive class."
        )


def _refuse_classes(name: str, labels: Moments, span: Span, scores: Ranges) -> None:
    """Whole numbers other than 0 and 1 may be the codes of classes, which have no mean."""
    # Only a variable that keeps to the two ends of its range has this largest possible variance.
    largest = (labels.mean - span.low) * (span.high - labels.mean)
    if labels.variance > 0 and math.isclose(labels.variance, largest, rel_tol=1e-9):
        raise InputError(
            f"{name!r} holds only {span.low:g} and {span.high:g}. {NAME_THE_POSITIVE}; {_IF_REAL}."
        )
    if span.high - span.low >= 2 and not scores.outside(0, 1):
        raise InputError(
            f"{name!r} looks like more than two classes, {span.low:g} to {span.high:g}, and the "
            f"scores like probabilities. {ONLY_TWO_KINDS}; {_IF_REAL}."
        )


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
