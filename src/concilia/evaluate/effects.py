"""Reconcile estimates of effects, and test a copy on held-out rows' doubly robust scores."""

from dataclasses import dataclass, replace

from concilia.effects.reconciler import CateReconciler, prepare
from concilia.effects.scores import DOUBLY_ROBUST_LOSS, effect_scores
from concilia.errors import InputError
from concilia.evaluate.holdout import Parts, Plan, refit
from concilia.evaluate.reconciling import ReconcilerTest, compare_reconcilers
from concilia.inputs.table import Table
from concilia.measure.multiplicity import Multiplicity, multiplicity_of
from concilia.model.estimator import fit_table

_NAMES = {"consensus": "Consensus", "pairwise": "Algorithm 1", "difference_in_means": "Algorithm 2"}
_UNBOUNDED = None, None


@dataclass(frozen=True)
class EffectsStudy:
    estimator: CateReconciler  # Fitted on all rows.
    multiplicity: Multiplicity
    test: ReconcilerTest | InputError | None  # The error of a part, or None for too few rows.


def study_effects(
    table: Table, estimator: CateReconciler, propensity: float | None, plan: Plan
) -> EffectsStudy:
    plan.progress("Fitting the nuisance models", 0.15)
    # Cross-fitted once: no row's nuisance values come from a model that saw that row.
    table = prepare(estimator, table, propensity)
    plan.progress("Reconciling", 0.4)
    model = fit_table(estimator, table).model_
    found = multiplicity_of(
        table, epsilon=model.record.epsilon, threshold=0, depth=plan.depth, bounds=_UNBOUNDED
    )
    parts = plan.hold_out(table, found.rows, model)
    try:
        return EffectsStudy(
            estimator, found, _test(parts, estimator, found, plan) if parts else None
        )
    except InputError as error:
        return EffectsStudy(estimator, found, error)


def _test(
    parts: Parts, estimator: CateReconciler, found: Multiplicity, plan: Plan
) -> ReconcilerTest:
    model = refit(estimator, parts.fitting, epsilon=found.epsilon)
    fitting, held = (
        effect_scores(part, estimator.trim).table for part in (parts.fitting, parts.held_out)
    )
    return compare_reconcilers(
        replace(parts, fitting=fitting, held_out=held),
        {_NAMES[estimator.method]: model},
        found,
        DOUBLY_ROBUST_LOSS,
        depth=plan.depth,
        bounds=_UNBOUNDED,
    )
