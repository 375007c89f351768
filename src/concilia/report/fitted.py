"""What there is to say about a fitted estimator: what it changes, and what it can promise."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from concilia.effects.scores import Overlap
from concilia.reconcile.consensus.fit import Settlement
from concilia.reconcile.pairwise import records
from concilia.report import charts
from concilia.report.charts import AFTER, BEFORE, Series
from concilia.report.document import Document, Section
from concilia.report.study import squared_loss
from concilia.report.words import counted, number, percent, series
from concilia.stats.bounds import Bounds

WHAT_CHANGED = "What was changed?"

_CHALLENGES = " A challenge's z is its evidence in standard errors: up to the bound, it is chance."


def describe_fit(estimator: Any) -> Document:
    model = estimator.model_
    loss = squared_loss(model.inputs.bounds)
    if hasattr(model, "overlap"):
        document = _effects(estimator)
    elif isinstance(model, Settlement):
        document = _consensus(model, loss)
    elif hasattr(model, "named_matches"):
        document = _matches(estimator, model.named_matches(), loss)
    else:
        document = _corrections(estimator)
    return replace(document, title=f"{estimator!r}, fitted on {series(estimator.models_)}")


def warnings_of(model: Any) -> list[str]:
    """A note if every input is far worse than a constant, as when the wrong class is positive."""
    if isinstance(model, Settlement) and model.inputs.bounds == Bounds(0, 1):
        rate = model.patched.mean_label
        if min(model.briers) > max(0.3, 2 * rate * (1 - rate)):
            return ["Every model is far worse than a constant. Is the right label the positive?"]
    return []


def for_the_page(account: Document) -> list[Section]:
    """A fit's sections within a study, whose terminal summary is the held-out figures."""
    return [replace(section, in_terminal=False) for section in account.sections]


def _matches(estimator: Any, matches: list[records.NamedMatch], loss: str) -> Document:
    transcript = records.transcript(matches)
    rounds = len(transcript)
    if len(matches) == 1:
        (_, match), *_ = matches
        answer = (
            f"In {counted(rounds, 'round')} of patches, the share of the fitting rows on which the "
            f"models are over {match.epsilon:.4g} apart went from {percent(match.disagreement)} to "
            f"{percent(match.last.disagreement)}."
        )
    else:
        answer = (
            f"The models met in {len(matches):,} matches, with {counted(rounds, 'round')} of "
            f"patches. Each ended with under {percent(matches[0][1].alpha)} of the fitting rows "
            f"over {matches[0][1].epsilon:.4g} apart."
        )
    if survivor := getattr(estimator, "survivor_", None):
        answer += f" The prediction is {survivor}, with its patches."
    sentences = tuple(
        f"{f'In match {place}, w' if matches[1:] else 'W'}here {names[r.above]} "
        f"is over {match.epsilon:.4g} above {names[1 - r.above]} "
        f"({percent(r.share)} of the rows), {'raise' if r.shift > 0 else 'lower'} "
        f"{names[r.patched]} by {number(abs(r.shift))}."
        for place, (names, match) in enumerate(matches, 1)
        for r in match.rounds
    )
    implied = ["first", "second", *["match"] * (len(matches) == 1)]
    shown = _named(transcript.drop(*implied, "side"), loss)
    text = "On the fitting rows; round 0 is the start of a match."
    sections = [
        Section("Round by round", text, _round_charts(matches, loss), shown, in_terminal=True),
        Section(
            "The patches", "In this order." if rounds else "None was needed.", sentences=sentences
        ),
        _certificate(estimator.certificate_.drop(implied), loss),
    ]
    figures = {"transcript": transcript, "certificate": estimator.certificate_}
    return Document("", [(WHAT_CHANGED, answer)], sections, figures=figures)


def _certificate(claims: pl.DataFrame, loss: str, more: str = "") -> Section:
    failed = len(claims) - int(claims["holds"].sum())
    text = (
        f"{f'{failed:,} of {len(claims):,} claims fail' if failed else 'Every claim holds'} on the "
        f"fitting rows; only held-out figures speak for new ones.{more}"
    )
    claims = claims.with_columns(pl.col("claim").str.replace("Brier score", loss, literal=True))
    return Section("Certificate", text, table=claims.sort("holds", maintain_order=True))


def _named(table: pl.DataFrame, loss: str) -> pl.DataFrame:
    """Only probabilities have a Brier score."""
    return table if loss == "Brier score" else table.rename(lambda c: c.replace("brier", "loss"))


def _round_charts(matches: list[records.NamedMatch], loss: str) -> tuple[Any, ...]:
    """The matches one after another, with a break in the lines between them."""
    points: list[tuple[float, ...]] = []
    for _, match in matches:
        start = points[-1][0] + 1 if points else 0
        standings: list[Any] = [match, *match.rounds]
        points += [(start + at, s.disagreement, *s.brier) for at, s in enumerate(standings)]
        points.append((points[-1][0], np.nan, np.nan, np.nan))
    x, apart, first, second = np.array(points[:-1]).T
    one = len(matches) == 1
    names, axis = (matches[0][0], "round") if one else (("first", "second"), "step, match by match")
    curves = [(x, Series(names[0], first, BEFORE)), (x, Series(names[1], second, AFTER))]
    alpha = matches[0][1].alpha
    return (
        charts.lines(
            "Disagreement, against α",
            [(x, Series("", apart))],
            (axis, "share of rows"),
            alpha,
            True,
        ),
        charts.lines(loss[0].upper() + loss[1:], curves, (axis, loss)),
    )


def _consensus(model: Settlement, loss: str) -> Document:
    weights = model.weights().sort("weight", descending=True, maintain_order=True)
    patches, corrections = model.patches(), model.corrections()
    terms = [f"{weight:.3g} × {name}" for name, weight, _ in weights.rows() if weight]
    intercept = model.patched.blend.intercept
    terms += [f"a constant of {intercept:.3g}"] * bool(intercept or not terms)
    after = [counted(len(patches), "patch", "patches")] * bool(len(patches))
    after += [f"shifts for {counted(len(corrections), 'group')}"] * bool(len(corrections))
    answer = f"Everyone now gets one answer: a blend of {series(terms)}"
    answer += f", then {series(after)}." if after else "."
    sentences = tuple(
        f"{rows}: add {number(shift)}. That moves {percent(share)} of the rows."
        if towards is None
        else f"{rows}: move {'towards' if fraction > 0 else 'away from'} {towards} by "
        f"{percent(abs(fraction))} of the gap. That moves {percent(share)} of the rows."
        for rows, towards, fraction, shift, share, _ in patches.rows()
    )
    chart = charts.dots(
        "Weights", weights["model"].to_list(), [Series("", weights["weight"])], "weight"
    )
    text = f"Each model's weight, and its own {loss} on the fitting rows."
    contest = (
        "Each model challenged the blend where the two differ. "
        f"{'These' if sentences else 'No'} challenges stood out from chance."
    )
    sections = [
        Section("The blend", text, (chart,), _named(weights, loss), in_terminal=True),
        Section("The patches", contest, sentences=sentences),
        *([_corrections_section(corrections)] if len(corrections) else []),
        _certificate(model.certificate().rename({"model": "against"}), loss, _CHALLENGES),
    ]
    figures = {"weights": weights, "intercept": intercept, "patches": patches}
    figures |= {"corrections": corrections, "certificate": model.certificate()}
    return Document("", [(WHAT_CHANGED, answer)], sections, figures=figures)


def _corrections(estimator: Any) -> Document:
    table = estimator.corrections_
    what = "width" if "factor" in table else "curve" if len(table.columns) > 3 else "level"
    answer = "No group's correction stood out from chance."
    if len(table):
        answer = (
            f"The {what} was corrected for {len(table):,} of "
            f"{counted(len(estimator.groups_), 'group')}. A person gets the corrections of every "
            "group that they are in."
        )
    if reach := getattr(getattr(estimator.model_, "axis", None), "reach", None):
        answer += f" Scores within {1 / (1 + np.exp(reach)):.1g} of 0 or 1 are made less certain."
    sections = [_corrections_section(table)]
    figures = {"corrections": table}
    if len(rounds := getattr(estimator, "transcript_", ())):
        figures["transcript"] = rounds
        sections.append(
            Section("Round by round", "On the fitting rows.", table=figures["transcript"])
        )
    return Document("", [(WHAT_CHANGED, answer)], sections, figures=figures)


def _corrections_section(table: pl.DataFrame) -> Section:
    text = "A shift is added to the score of everyone in the group."
    values, axis = table[table.columns[2]], table.columns[2]
    if axis == "factor":
        text, axis = "The width of an interval is multiplied by its groups' factors.", "factor − 1"
        values = values - 1
    elif len(table.columns) > 3:
        text = (
            "A group shifts the curve from old score to new (in log-odds, for probabilities) and "
            "adds to its slope, which starts at 1, in each range of scores."
        )
    chart = charts.dots("Corrections", table["group"].to_list(), [Series("", values)], axis)
    return Section("Corrections by group", text, (chart,), table, in_terminal=True)


def _effects(estimator: Any) -> Document:
    model, loss = estimator.model_, "doubly robust loss"
    if model.settlement is not None:
        document = _consensus(model.settlement, loss)
    else:
        document = _matches(estimator, model.tournament.named_matches(), loss)
    if model.correction is not None:
        table = model.correction.table(model.inputs.grouping)
        document.sections.insert(-1, _corrections_section(table))
        document.figures["corrections"] = table
    effect, overlap = model.average_effect, model.overlap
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
