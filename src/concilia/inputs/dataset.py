"""A table that has passed every rule for input, with what the checks learnt about it."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from concilia.engine.block import SAMPLING_WEIGHT, Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups.attributes import Attribute, learn_attribute
from concilia.groups.grouping import EVERYONE, Grouping, learn_groups, learn_single_values
from concilia.inputs.exposure import in_rates
from concilia.inputs.outcome import Observed, Outcome, bounds_of_labels, outcome_of_a_mean
from concilia.inputs.refusals import (
    check_exposure,
    check_labels,
    check_not_classes,
    check_roles,
    check_scores,
    check_values,
)
from concilia.inputs.rounding import clipped, needs_clipping
from concilia.inputs.schema import Inputs, Target
from concilia.inputs.settings import check_bounds, check_family, check_whole
from concilia.inputs.survey import Survey, in_numbers, survey_block, survey_of
from concilia.inputs.table import EXPOSURE, Roles, Table
from concilia.stats.bounds import Bounds
from concilia.stats.families import FAMILIES, Family, FamilyName
from concilia.stats.moments import Moments
from concilia.stats.ranges import Ranges, Span

_MOST_STORED_SCORES = 100_000_000


@dataclass(frozen=True)
class Dataset:
    blocks: Blocks
    inputs: Inputs
    rows: int
    labels: Moments  # Also the total weight and the effective number of rows.
    family: Family
    scale: float  # The unit of `epsilon`: see `_scale`.
    score_ranges: Ranges
    label_span: Span
    binary: bool  # Whether the labels are 0 and 1, but for a few fractions.
    weighted: bool
    group_weights: Floats
    notes: tuple[str, ...]
    single_values: tuple[tuple[Grouping, Blocks, Floats], ...] = ()  # If they were asked for.

    @property
    def weight(self) -> float:
        return self.labels.weight

    @property
    def probabilities(self) -> bool:
        return self.family.name == "binomial"

    @property
    def grouping(self) -> Grouping:
        return self.inputs.grouping

    @property
    def group_shares(self) -> Floats:
        return self.group_weights / self.weight

    def for_many_passes(self) -> "Dataset":
        """With the blocks stored as they now are, if the input is in memory and not too large.

        Storing costs about as much as making them again twice.
        """
        if self.blocks.resident and self.rows * len(self.inputs.models) <= _MOST_STORED_SCORES:
            return replace(self, blocks=self.blocks.stored())
        return self


def check(
    table: Table,
    *,
    models: tuple[int, int | None] = (1, None),
    labelled: bool = True,
    target: Target = "mean",
    family: Any = "auto",
    bounds: Any = None,
    pos_label: Any = None,
    depth: int = 1,
    raw_scores: bool = False,
    as_printed: bool = False,
    survey: Survey | None = None,
    single_values: bool = False,
) -> Dataset:
    """Apply the rules for input, choose the family, and learn the groups up to a `depth`.

    `models` gives the fewest and the most model columns. With `raw_scores` the caller can turn
    logits and the like into probabilities. `as_printed` marks an algorithm of the literature, which
    the Gaussian family, if asked for by name, does not clip at zero. A caller that has taken the
    `survey` of a table without groups, in a pass of its own, saves the pass here.
    """
    depth, named_family = check_whole("depth", depth, 1), check_family(family)
    check_roles(table, models, labelled)
    given = check_bounds(bounds)
    if as_printed and named_family == "gaussian":
        given = given or Bounds()
    numbers, survey = _in_checked_numbers(table, pos_label, survey)
    roles, count = numbers.roles, len(table.roles.models)
    scores, span = survey.ranges[:count], Span()
    if roles.label is not None:
        span = Span(float(survey.ranges.low[count]), float(survey.ranges.high[count]))
    seen = Observed(numbers, survey.labels, span, scores)
    if target == "mean":
        check_not_classes(roles.models, scores, survey.rows, survey.complements)
    if needs_clipping(scores, unit := Bounds(0.0, 1.0)):  # Rounding must not choose the family.
        inside = Ranges(scores.low.clip(0, 1), scores.high.clip(0, 1))
        tidy = Observed(numbers.with_roles(partial(clipped, unit)), survey.labels, span, inside)
        if _outcome(tidy, target, named_family, given, raw_scores).score_bounds == unit:
            numbers, scores, seen = tidy.table, inside, tidy
    outcome = _outcome(seen, target, named_family, given, raw_scores)
    check_scores(numbers, scores, outcome.score_bounds)
    if roles.label is not None:
        check_labels(numbers, span, outcome.bounds, outcome.family)

    blocks = numbers.blocks
    attributes, notes = _attributes(roles, survey, blocks)
    wanted = single_values and not roles.learnt
    by_value = learn_single_values(attributes, survey.tallies, blocks) if wanted else ()
    grouping, group_weights = EVERYONE, np.array([survey.labels.weight])
    if attributes:
        grouping, blocks, group_weights = learn_groups(attributes, depth, blocks)
    scale = _scale(outcome.bounds, survey.labels if roles.label else None, blocks)
    return Dataset(
        blocks=blocks,
        inputs=Inputs(
            models=roles.models,
            models_named=roles.models_named,
            bounds=outcome.bounds,
            score_bounds=outcome.score_bounds,
            family=outcome.family,
            target=target,
            grouping=grouping,
            attributes_named=roles.attributes_named,
        ),
        rows=survey.rows,
        labels=survey.labels,
        family=_family(outcome, seen, scale),
        scale=scale,
        score_ranges=scores,
        label_span=span,
        binary=outcome.family == "binomial" and roles.label is not None and seen.mostly_binary,
        weighted=roles.weight is not None,
        group_weights=group_weights,
        notes=tuple(dict.fromkeys(map(grouping.discreet, notes))),
        single_values=by_value,
    )


def _outcome(
    seen: Observed, target: Target, family: FamilyName | None, bounds: Bounds | None, raw: bool
) -> Outcome:
    if seen.table.roles.label is None:
        unit = Bounds(0.0, 1.0)
        if bounds in (None, unit) and seen.scores_within(unit):
            return Outcome("binomial", unit, unit)
        return Outcome("gaussian", bounds or Bounds(), Bounds())
    if target == "mean":
        return outcome_of_a_mean(seen, family, bounds, raw)
    if bounds is None and target == "quantile":
        bounds = bounds_of_labels(seen.span)
    return Outcome("gaussian", bounds or Bounds(), Bounds())


def _family(outcome: Outcome, seen: Observed, scale: float) -> Family:
    kind = FAMILIES[outcome.family]
    if kind.link == "log":
        scale = seen.labels.mean or float(seen.scores.high.max()) or 1.0
    return kind(outcome.bounds, abs(scale))


def _in_checked_numbers(
    table: Table, pos_label: Any, survey: Survey | None
) -> tuple[Table, Survey]:
    """The table in numbers and factors, with rates for totals and weights of a safe size."""
    blocks, survey = _surveyed(table, pos_label, survey)
    numbers = replace(table, blocks=blocks)
    if EXPOSURE in table.roles.extras:
        check_exposure(numbers, survey.ranges)
        numbers, survey = _surveyed_again(in_rates(numbers))
    if not 1e-30 < survey.labels.weight < 1e30:  # Powers would overflow, and only ratios count.
        heaviest = survey.ranges.high[len(table.roles.models) + (table.roles.label is not None)]
        numbers, survey = _surveyed_again(numbers.with_roles(partial(_rescaled, heaviest)))
    return numbers, survey


def _surveyed_again(table: Table) -> tuple[Table, Survey]:
    """For a table in numbers and factors, whose labels or weights have been changed."""
    roles = table.roles
    if table.blocks.resident:
        blocks, survey = table.blocks.filter(lambda block: (block, survey_of(roles, block, [])))
        table = replace(table, blocks=blocks)
    else:
        survey = table.blocks.sum(lambda block: survey_of(roles, block, []))
    assert survey is not None
    check_values(table, survey, None)
    return table, survey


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
    extras = {
        role: block.extra(role) / heaviest if role == SAMPLING_WEIGHT else piece
        for role, piece in block.raw_extras.items()
    }
    return block.replace(raw_weights=block.weights() / heaviest, raw_extras=extras)
