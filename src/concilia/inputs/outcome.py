"""What kind of outcome the labels are: their family, and the bounds of scores and predictions."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.errors import InputError
from concilia.inputs.exposure import has_exposure
from concilia.inputs.labels import NAME_THE_POSITIVE, ONLY_TWO_KINDS
from concilia.inputs.refusals import bad_rows
from concilia.inputs.table import Table
from concilia.stats.bounds import Bounds
from concilia.stats.families import FAMILIES, FamilyName
from concilia.stats.moments import Moments
from concilia.stats.ranges import Ranges, Span

_UNIT = Bounds(0.0, 1.0)
_NOT_NEGATIVE = Bounds(0.0, None)
_FEW_NEGATIVE = 0.02  # Of all the scores.


@dataclass(frozen=True)
class Observed:
    """What the choice rests on. With an exposure, the labels are rates."""

    table: Table
    labels: Moments
    span: Span  # Of the labels.
    scores: Ranges

    def labels_within(self, bounds: Bounds) -> bool:
        ends = Ranges(np.array([self.span.low]), np.array([self.span.high]))
        return not ends.outside(bounds.low, bounds.high)

    def scores_within(self, bounds: Bounds) -> bool:
        return not self.scores.outside(bounds.low, bounds.high)

    @property
    def mostly_binary(self) -> bool:
        """Whether the labels are events, though a few may be fractions, as a drawn game is."""
        mean = self.labels.mean
        at_the_ends = self.labels.variance >= 0.9 * mean * (1 - mean)
        return self.labels_within(_UNIT) and at_the_ends and not has_exposure(self.table)


class Outcome(NamedTuple):
    family: FamilyName
    bounds: Bounds  # Of the labels and the predictions.
    score_bounds: Bounds  # Scores outside these are refused.


def outcome_of_a_mean(
    seen: Observed, family: FamilyName | None, bounds: Bounds | None, raw_scores: bool
) -> Outcome:
    """`family` and `bounds` are the caller's, if given.

    `raw_scores` says that the fit can turn any scores into probabilities, if asked to.
    """
    chosen = family or _choose_family(seen, bounds)
    domain = FAMILIES[chosen].domain
    if bounds is not None:
        within_both = Bounds.between(max(bounds.low, domain.low), min(bounds.high, domain.high))
        return Outcome(chosen, within_both, Bounds())
    if chosen != "binomial":
        return Outcome(
            chosen, bounds_of_labels(seen.span) if chosen == "gaussian" else domain, Bounds()
        )
    takes_any = raw_scores and family is not None and not seen.scores_within(_UNIT)
    return Outcome(chosen, domain, Bounds() if takes_any else domain)


def bounds_of_labels(span: Span) -> Bounds:
    """Where no label of the fit is negative, no prediction is."""
    return _NOT_NEGATIVE if span.low >= 0 else Bounds()


def _choose_family(seen: Observed, bounds: Bounds | None) -> FamilyName:
    if has_exposure(seen.table):
        return "poisson" if seen.span.low >= 0 else "gaussian"
    if bounds in (None, _UNIT) and seen.labels_within(_UNIT) and seen.scores_within(_UNIT):
        return "binomial"
    if bounds is None and seen.mostly_binary:
        return "binomial"  # Whose scores are then refused, with the advice that fits.
    if bounds is None and seen.labels.whole:
        _refuse_classes(seen)
    may_be_negative = seen.span.low < 0 or (bounds is not None and bounds.low < 0)
    if may_be_negative or bounds == _UNIT or not _nearly_all_positive(seen):
        return "gaussian"
    return "poisson"


def _nearly_all_positive(seen: Observed) -> bool:
    """A linear model of amounts often has a few scores below zero. They decide nothing."""
    if seen.scores_within(_NOT_NEGATIVE):
        return True
    negative = seen.table.blocks.sum(
        lambda block: np.einsum("mr,r->", block.scores() < 0, block.weights())
    )
    return bool(negative <= _FEW_NEGATIVE * seen.labels.weight * len(seen.scores.low))


def _refuse_classes(seen: Observed) -> None:
    """Whole numbers other than 0 and 1 may be the codes of classes, which have no mean."""
    table, labels, span = seen.table, seen.labels, seen.span
    name, family = table.roles.label, "poisson" if span.low >= 0 else "gaussian"
    if_real = f'if they are counts or amounts, pass `family="{family}"`'
    # Only a variable that keeps to the two ends of its range has this largest possible variance.
    largest = (labels.mean - span.low) * (span.high - labels.mean)
    if labels.variance > 0 and math.isclose(labels.variance, largest, rel_tol=1e-9):
        raise InputError(
            f"{name!r} holds only {span.low:g} and {span.high:g}. {NAME_THE_POSITIVE}; {if_real}."
        )
    if span.high - span.low >= 2 and seen.scores_within(_UNIT) and not _are_counts(seen):
        others = bad_rows(table, len(table.roles.models), lambda v: (v < 0) | (v > 1), "non-binary")
        raise InputError(
            f"{name!r} looks like more than two classes, {span.low:g} to {span.high:g}, and the "
            f"scores like probabilities. {others} {ONLY_TWO_KINDS}; {if_real}."
        )


def _are_counts(seen: Observed) -> bool:
    """Whether the labels thin out from zero upwards, as counts with a mean under one do."""

    def count(block: Block) -> np.ndarray:
        return np.array([np.count_nonzero(block.labels() == value) for value in range(3)])

    zeros, ones, twos = seen.table.blocks.sum(count).tolist()
    stray_code = not twos and seen.span.high > 3
    thinning = ones <= zeros + 2 * math.sqrt(ones) and twos <= 0.7 * ones + math.sqrt(twos)
    return seen.span.low == 0 and thinning and not stray_code
