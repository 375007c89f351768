"""Fit a reconciler, and test a copy beside the inputs and their mean on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.evaluate import pairs
from concilia.evaluate.audits import GroupAudits, audit_both
from concilia.evaluate.comparison import Comparison, compare
from concilia.evaluate.holdout import (
    Parts,
    Plan,
    Scores,
    outputs_of,
    read_like,
    refit,
    scored_by,
    with_probabilities,
)
from concilia.inputs.survey import in_numbers
from concilia.inputs.table import Table
from concilia.measure.multiplicity import Multiplicity, multiplicity_of
from concilia.model.estimator import fit_table
from concilia.model.fitted import Model
from concilia.model.steps import PairPatches
from concilia.reconcile.consensus.estimator import Consensus
from concilia.reconcile.pairwise.reconciler import Reconciler
from concilia.stats.families import FAMILIES
from concilia.stats.losses import Loss, squared_loss


@dataclass(frozen=True)
class ReconcilerTest:
    comparison: Comparison  # Its reference is the input that was best on the fitting part.
    audits: GroupAudits
    matches: pl.DataFrame | None  # Of the method that has matches, if one has.
    last_match: PairPatches | None  # Only if that is the method tested.
    densities: pairs.Densities  # Of that match; or else of the most distant pair, then the blend.


@dataclass(frozen=True)
class ReconcileStudy:
    estimator: Consensus | Reconciler  # Fitted on all rows.
    multiplicity: Multiplicity
    test: ReconcilerTest | None  # None if there were too few rows.


def study_reconcile(
    table: Table,
    estimator: Consensus | Reconciler,
    pairwise: Reconciler,
    threshold: float | None,
    plan: Plan,
) -> ReconcileStudy:
    """A consensus is compared with `pairwise`. Otherwise the two are the same estimator."""
    plan.progress("Reconciling", 0.25)
    model = fit_table(estimator, table).model_
    reading = read_like(model.inputs)
    plan.progress("Measuring the disagreement", 0.45)
    found = multiplicity_of(
        with_probabilities(in_numbers(table, estimator.pos_label), model),
        epsilon=pairwise.epsilon,
        threshold=threshold,
        depth=plan.depth,
        bounds=reading["bounds"],
    )
    if not (parts := plan.hold_out(table, found.rows, model, estimator.pos_label)):
        return ReconcileStudy(estimator, found, None)
    methods = {}
    if isinstance(estimator, Consensus):
        methods["Consensus"] = refit(estimator, parts.fitting, **reading)
        parts = parts.with_probabilities(methods["Consensus"])
    methods["Algorithm 1"] = refit(pairwise, parts.fitting, **reading, epsilon=found.epsilon)
    # Each is judged by the loss that it lowers.
    loss = (
        FAMILIES[model.inputs.family].loss
        if isinstance(estimator, Consensus)
        else squared_loss(model.inputs.bounds)
    )
    test = compare_reconcilers(parts, methods, found, loss, depth=plan.depth, **reading)
    return ReconcileStudy(estimator, found, test)


def compare_reconcilers(
    parts: Parts,
    methods: Mapping[str, Model[Any]],
    found: Multiplicity,
    loss: Loss,
    **audit_settings: Any,
) -> ReconcilerTest:
    """`methods` were fitted on `parts.fitting`. The first is tested; only the last has matches."""
    held, inputs = parts.held_out, parts.held_out.roles.models
    (tested, *_), models = methods, list(methods.values())
    fitted_losses = parts.fitting.blocks.sum(
        lambda block: loss.of_rows(block.scores(), block.labels()) @ block.weights()
    )
    best = int(np.argmin(fitted_losses))
    names, ours = [*methods, "mean of the models"], outputs_of(held, models[0])
    scores = [*(outputs_of(held, model) for model in models), _mean, Block.scores]
    comparison = compare(
        parts, [*names, *inputs], scores, loss, tested=0, reference=len(names) + best
    )
    by_loss = sorted(comparison.methods[len(names) :], key=lambda method: method.loss)
    comparison = replace(comparison, methods=(*comparison.methods[: len(names)], *by_loss))

    before = scored_by(held, lambda block: block.score(best)[np.newaxis], [inputs[best]])
    audits = audit_both(before, scored_by(held, ours, [tested]), **audit_settings)
    any_steps, own_steps = (model.steps_of(PairPatches) for model in (models[-1], models[0]))
    matches = pairs.match_table(held, any_steps) if any_steps else None
    if own_steps:
        return ReconcilerTest(
            comparison, audits, matches, own_steps[-1], _last_match(held, own_steps)
        )
    return ReconcilerTest(
        comparison, audits, matches, None, _most_distant(held, found, tested, ours)
    )


def _mean(block: Block) -> Floats:
    return block.scores().mean(axis=0, keepdims=True)


def _last_match(held: Table, steps: Sequence[PairPatches]) -> pairs.Densities:
    def scores(block: Block) -> Floats:
        return pairs.before_and_after(steps, block)[-1]

    return pairs.densities(held, scores, [steps[-1].names] * 2, steps[-1].match.epsilon)


def _most_distant(held: Table, found: Multiplicity, name: str, ours: Scores) -> pairs.Densities:
    first, second = found.pairs.row(0)[:2]
    places = [found.models.index(model) for model in (first, second)]

    def scores(block: Block) -> Floats:
        one, other = map(block.score, places)
        return np.array([[one, other], [one, ours(block)[0]]])

    return pairs.densities(held, scores, [(first, second), (first, name)], found.epsilon)
