"""What there is to say about a consensus, and about matches of Algorithm 1."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from concilia.effects.reconciler import CateReconciler
from concilia.model.steps import LogPool, PairPatches, Patches
from concilia.model.steps.pair import Match, Round
from concilia.reconcile.consensus.estimator import Consensus
from concilia.reconcile.consensus.fit import ConsensusRecord
from concilia.reconcile.consensus.tables import weights_and_intercept
from concilia.reconcile.pairwise.reconciler import MatchEstimator, Reconciler
from concilia.report import charts
from concilia.report.charts import AFTER, BEFORE, Series
from concilia.report.corrections import shifts_section
from concilia.report.document import WHAT_CHANGED, Chart, Document, Section
from concilia.report.words import counted, number, percent, series
from concilia.stats.families import FAMILIES
from concilia.stats.links import SCALE_NAMES
from concilia.stats.losses import Loss

_CHALLENGES = " A challenge's z is its evidence in standard errors: up to the bound, it is chance."


def describe_consensus(estimator: Consensus | CateReconciler, record: ConsensusRecord) -> Document:
    model, patches, corrections = estimator.model_, estimator.patches_, estimator.corrections_
    column = FAMILIES[model.inputs.family].loss.column
    weights = estimator.weights_.with_columns(pl.Series(column, record.input_losses))
    weights = weights.sort("weight", descending=True, maintain_order=True)
    terms = [
        f"{weight:.3g} × {name}" for name, weight in weights["model", "weight"].rows() if weight
    ]
    intercept = weights_and_intercept(model)[1]
    blend = f"the constant {intercept:.3g}"
    if terms:
        if intercept:
            terms.append(f"a constant of {intercept:.3g}")
        blend = f"a blend of {series(terms)}"
    for pool in model.steps_of(LogPool):
        blend += f", on the scale of the {SCALE_NAMES[pool.link]}"
    after = [counted(len(patches), "patch", "patches")] if len(patches) else []
    if len(corrections):
        after.append(f"corrections for {counted(len(corrections), 'group')}")
    answer = f"Everyone now gets one answer: {blend}" + (
        f", then {series(after)}." if after else "."
    )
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
    text = f"Each model's weight, and its own {record.loss_name} on the fitting rows."
    contest = (
        "Each model challenged the blend where the two differ. "
        f"{'These' if sentences else 'No'} challenges stood out from chance."
    )
    for step in model.steps_of(Patches):
        contest += f" Gaps and shifts are on the scale of the {SCALE_NAMES[step.link]}."
    claims = estimator.certificate_
    sections = [
        Section("The blend", text, (chart,), weights.drop("brier"), in_terminal=True),
        Section("The patches", contest, sentences=sentences),
        *([shifts_section(corrections, model)] if len(corrections) else []),
        _certificate(
            claims.drop("match", "first", "second").rename({"model": "against"}), _CHALLENGES
        ),
    ]
    figures = {"weights": weights, "intercept": intercept, "patches": patches}
    figures |= {"corrections": corrections, "certificate": claims}
    return Document("", [(WHAT_CHANGED, answer)], sections, figures=figures)


def describe_matches(estimator: MatchEstimator | CateReconciler, loss: Loss) -> Document:
    steps, transcript = estimator.model_.steps_of(PairPatches), estimator.transcript_
    match, rounds = steps[0].match, counted(len(transcript), "round")
    implied = ["first", "second"]  # Columns that the others make plain.
    if len(steps) == 1:
        implied.append("match")
        answer = (
            f"In {rounds} of patches, the share of the fitting rows on which the "
            f"models are over {match.epsilon:.4g} apart went from {percent(match.disagreement)} to "
            f"{percent(match.last.disagreement)}."
        )
    else:
        answer = (
            f"The models met in {len(steps):,} matches, with {rounds} of patches. Each ended with "
            f"under {percent(match.alpha)} of the fitting rows over {match.epsilon:.4g} apart."
        )
    if isinstance(estimator, Reconciler):
        answer += f" The prediction is {estimator.survivor_}, with its patches."
    sentences = tuple(
        _patch_in_words(step, round_, numbered=len(steps) > 1)
        for step in steps
        for round_ in step.match.rounds
    )
    shown = _named(transcript.drop(*implied, "side"), loss)
    text = "On the fitting rows; round 0 is the start of a match."
    renamed = pl.col("claim").str.replace("Brier score", loss.name, literal=True)
    order = "In this order." if sentences else "None was needed."
    sections = [
        Section("Round by round", text, _round_charts(steps, loss.name), shown, in_terminal=True),
        Section("The patches", order, sentences=sentences),
        _certificate(estimator.certificate_.drop(*implied, "model").with_columns(renamed)),
    ]
    figures = {"transcript": transcript, "certificate": estimator.certificate_}
    return Document("", [(WHAT_CHANGED, answer)], sections, figures=figures)


def _patch_in_words(step: PairPatches, round_: Round, numbered: bool) -> str:
    where = f"In match {step.number}, where" if numbered else "Where"
    higher, lower = step.names[round_.above], step.names[1 - round_.above]
    return (
        f"{where} {higher} is over {step.match.epsilon:.4g} above {lower} "
        f"({percent(round_.share)} of the rows), {'raise' if round_.shift > 0 else 'lower'} "
        f"{step.names[round_.patched]} by {number(abs(round_.shift))}."
    )


def _certificate(claims: pl.DataFrame, more: str = "") -> Section:
    failed = len(claims) - int(claims["holds"].sum())
    outcome = f"{failed:,} of {len(claims):,} claims fail" if failed else "Every claim holds"
    text = f"{outcome} on the fitting rows; only held-out figures speak for new ones.{more}"
    return Section("Certificate", text, table=claims.sort("holds", maintain_order=True))


def _named(table: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Only probabilities have a Brier score."""
    return table.rename(lambda column: column.replace("brier", loss.column))


def _round_charts(steps: Sequence[PairPatches], loss: str) -> tuple[Chart, ...]:
    """The matches one after another, with a break in the lines between them."""
    points: list[tuple[float, ...]] = []
    for step in steps:
        start = points[-1][0] + 1 if points else 0
        stages: list[Match | Round] = [step.match, *step.match.rounds]
        points += [(start + at, s.disagreement, *s.brier) for at, s in enumerate(stages)]
        points.append((points[-1][0], np.nan, np.nan, np.nan))
    x, apart, first, second = np.array(points[:-1]).T
    one = len(steps) == 1
    names, axis = (
        (steps[0].names, "round") if one else (("first", "second"), "step, match by match")
    )
    curves = [(x, Series(names[0], first, BEFORE)), (x, Series(names[1], second, AFTER))]
    shares, alpha = [(x, Series("", apart))], steps[0].match.alpha
    return (
        charts.lines(
            "Disagreement, against α", shares, (axis, "share of rows"), alpha, percent=True
        ),
        charts.lines(loss[0].upper() + loss[1:], curves, (axis, loss)),
    )
