"""What there is to say about a fitted estimator: what it changes, and what it can promise."""

from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
import polars as pl

from concilia.consistency.calibrator import GroupCalibrator
from concilia.consistency.curves.calibrator import Multicalibrator
from concilia.consistency.means.calibrator import GroupMeanCalibrator
from concilia.consistency.quantiles.calibrator import GroupQuantileCalibrator
from concilia.consistency.quantiles.intervals import GroupIntervals
from concilia.effects.reconciler import CateReconciler
from concilia.effects.scores import DOUBLY_ROBUST_LOSS, Overlap
from concilia.model.estimator import Estimator
from concilia.model.steps import Curves, ToProbabilities
from concilia.reconcile.consensus.estimator import Consensus
from concilia.reconcile.pairwise.reconciler import MatchEstimator
from concilia.report import charts
from concilia.report.charts import AFTER, BEFORE, Series
from concilia.report.corrections import corrections_section, factors_section, shifts_section
from concilia.report.document import WHAT_CHANGED, Document, Section
from concilia.report.reconcilers import describe_consensus, describe_matches
from concilia.report.small_groups import unnamed, without_unnamed
from concilia.report.words import counted, family_note, number, percent, series
from concilia.stats.bounds import Bounds
from concilia.stats.links import SCALE_NAMES
from concilia.stats.losses import squared_loss


def describe_fit(estimator: Estimator[Any]) -> Document:
    title = f"{estimator!r}, fitted on {series(estimator.models_)}"
    document, inputs = without_unnamed(_describe(unnamed(estimator))), estimator.model_.inputs
    if inputs.target == "quantile":
        return replace(document, title=title)
    notes = [family_note(inputs.family), *document.notes]
    figures = {"family": inputs.family} | document.figures
    if lines := [
        line for step in estimator.model_.steps_of(ToProbabilities) for line in step.lines
    ]:
        names = series([inputs.models[line.model] for line in lines])
        notes.append(
            f"The scores of {names} are first turned into probabilities by a logistic "
            "curve, and are judged as those."
        )
    return replace(document, title=title, notes=notes, figures=figures)


def warnings_of(estimator: Estimator[Any]) -> list[str]:
    """A note if every input is far worse than a constant, as when the wrong class is positive."""
    if isinstance(estimator, Consensus) and estimator.model_.inputs.bounds == Bounds(0, 1):
        record = estimator.model_.record
        if min(record.input_briers) > max(0.3, 2 * record.mean_label * (1 - record.mean_label)):
            return ["Every model is far worse than a constant. Is the right label the positive?"]
    return []


@singledispatch
def _describe(estimator: Estimator[Any]) -> Document:
    raise NotImplementedError(type(estimator))


@_describe.register
def _consensus(estimator: Consensus) -> Document:
    return describe_consensus(estimator, estimator.model_.record)


@_describe.register
def _matches(estimator: MatchEstimator) -> Document:
    return describe_matches(estimator, squared_loss(estimator.model_.inputs.bounds))


@_describe.register
def _shifts(estimator: GroupMeanCalibrator | GroupQuantileCalibrator) -> Document:
    document = _corrections(
        estimator, "level", shifts_section(estimator.corrections_, estimator.model_)
    )
    if len(rounds := estimator.transcript_):
        document.figures["transcript"] = rounds
        document.sections.append(Section("Round by round", "On the fitting rows.", table=rounds))
    return document


@_describe.register
def _curves(estimator: Multicalibrator) -> Document:
    axis, table, more = estimator.model_.steps_of(Curves)[0].axis, estimator.corrections_, ""
    text = (
        f"A group moves the curve from old score to new, on the scale of the "
        f"{SCALE_NAMES[axis.link]}, and adds to its slope, which starts at 1, in each range."
    )
    if limit := axis.compressed_beyond.upper:
        more = f" Scores within {1 / (1 + np.exp(limit)):.1g} of 0 or 1 are made less certain."
    section = (
        factors_section(table, text)
        if axis.link == "log"
        else corrections_section(table, text, table["shift"], "shift")
    )
    return _corrections(estimator, "curve", section, more)


@_describe.register
def _intervals(estimator: GroupIntervals) -> Document:
    table, text = (
        estimator.corrections_,
        "The width of an interval is multiplied by its groups' factors.",
    )
    section = factors_section(table, text)
    shape, found = estimator.shape_, []
    if shape["half_width"].n_unique() > 1:
        found.append("the width follows the score")
    if (shape["offset"] != 0).any():
        found.append("the centre is moved, because the errors lean to one side")
    more = f" Beside that, {series(found)}." if found else ""
    document = _corrections(estimator, "width", section, more)
    if found:
        text = "Before the groups' factors. Between these scores it runs along straight lines."
        document.sections.append(Section("The interval at each score", text, table=shape))
        document.figures["shape"] = shape
    return document


def _corrections(
    estimator: GroupCalibrator[Any], what: str, section: Section, more: str = ""
) -> Document:
    table, answer = estimator.corrections_, "No group's correction stood out from chance."
    if len(table):
        answer = (
            f"The {what} was corrected for {len(table):,} of "
            f"{counted(len(estimator.groups_), 'group')}. A person gets the corrections of every "
            "group that they are in."
        )
    return Document("", [(WHAT_CHANGED, answer + more)], [section], figures={"corrections": table})


@_describe.register
def _effects(estimator: CateReconciler) -> Document:
    if estimator.model_.record.consensus is not None:
        document = describe_consensus(estimator, estimator.model_.record.consensus)
    else:
        document = describe_matches(estimator, DOUBLY_ROBUST_LOSS)
        if estimator.model_.inputs.attributes:
            document.sections.insert(-1, shifts_section(estimator.corrections_, estimator.model_))
            document.figures["corrections"] = estimator.corrections_
    effect, overlap = estimator.average_effect_, estimator.overlap_
    answer = (
        f"{number(effect.value, '+')}, with a 95% interval from {number(effect.low, '+')} to "
        f"{number(effect.high, '+')}. {_trimming(overlap)}"
    )
    return Document(
        "",
        [("What is the average effect?", answer), *document.findings],
        [_overlap_section(overlap), *document.sections],
        figures={"average_effect": effect, "overlap": overlap} | document.figures,
    )


def _trimming(overlap: Overlap) -> str:
    low, high = overlap.propensity_range
    trimmed = "no row was trimmed"
    if overlap.trimmed_rows:
        trimmed = (
            f"{counted(overlap.trimmed_rows, 'row')} ({percent(overlap.trimmed_share)}) outside "
            f"{overlap.kept_range[0]:.3g} to {overlap.kept_range[1]:.3g} had to be left out"
        )
    controls, treated = overlap.effective_rows
    chances = f"is {low:.3g}" if low == high else f"runs from {low:.3g} to {high:.3g}"
    return (
        f"The chance of treatment {chances}; {trimmed}. The effective sample is {treated:,.0f} "
        f"treated and {controls:,.0f} controls."
    )


def _overlap_section(overlap: Overlap) -> Section:
    controls, treated = overlap.histogram
    arms = [Series("controls", controls, BEFORE), Series("treated", treated, AFTER)]
    edges = np.linspace(0, 1, len(controls) + 1)
    chart = charts.histogram("Propensity in each arm", edges, arms, "chance of treatment")
    table = pl.DataFrame(
        {
            "arm": ["controls", "treated"],
            "rows": overlap.rows,
            "effective_rows": overlap.effective_rows,
        }
    ).with_columns(pl.col("effective_rows").round().cast(pl.Int64))
    text = "Effects can be judged only where both arms have rows. " + _trimming(overlap)
    return Section("Overlap", text, (chart,), table)
