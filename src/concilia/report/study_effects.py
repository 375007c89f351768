"""The study behind `concilia effects`."""

from dataclasses import replace
from typing import Any

from concilia.effects.reconciler import CateReconciler
from concilia.effects.scores import effect_scores
from concilia.errors import InputError
from concilia.inputs.table import Table
from concilia.measure.multiplicity import multiplicity
from concilia.report import fitted, measures, study
from concilia.report.document import Document
from concilia.report.held_out import Parts
from concilia.report.rivals import Rivalry, rivalry
from concilia.report.study import Plan
from concilia.report.words import counted, series

_NAMES = {"consensus": "Consensus", "pairwise": "Algorithm 1", "difference_in_means": "Algorithm 2"}
_UNBOUNDED = None, None


def study_effects(
    table: Table, estimator: CateReconciler, propensity: float | None, plan: Plan
) -> Document:
    plan.step("Fitting the nuisance models", 0.15)
    # Cross-fitted once: no row's nuisance values come from a model that saw that row.
    table = estimator.prepare(table, propensity)
    plan.step("Reconciling", 0.4)
    account = fitted.describe_fit(estimator.fit_prepared(table))
    epsilon = estimator.model_.epsilon
    found = multiplicity(table, epsilon=epsilon, threshold=0, depth=plan.depth, bounds=_UNBOUNDED)
    findings = [*measures.multiplicity_findings(found, "sign of the effect"), *account.findings]
    sections, figures = measures.who_is_affected(found), {"multiplicity": found.to_dict()}
    answer = study.TOO_FEW_ROWS[1]
    if parts := plan.hold_out(table, found.rows, estimator.model_):
        try:
            tested = _test(parts, estimator, found, plan)
        except InputError as error:
            answer = (
                f"That could not be measured, because of a fault in a part of the rows. {error}"
            )
        else:
            answer, figures["held_out"] = tested.answer, tested.figures
            sections += tested.sections
    return Document(
        f"Reconciling the effects of {series(found.models, 4)} on {counted(found.rows, 'row')}",
        [*findings, (study.DID_IT_HELP, answer)],
        [*sections, *fitted.for_the_page(account)],
        [*found.notes],
        {"sign_disagreement": found.decision_ambiguity, **figures, **account.figures},
        study.sizes(parts, found.rows),
    )


def _test(parts: Parts, estimator: CateReconciler, found: Any, plan: Plan) -> Rivalry:
    copy = CateReconciler(**estimator.get_params()).set_params(epsilon=estimator.model_.epsilon)
    model = copy.fit_prepared(parts.fitting).model_
    fitting, held = (
        effect_scores(t, estimator.trim).table for t in (parts.fitting, parts.held_out)
    )
    return rivalry(
        replace(parts, fitting=fitting, held_out=held),
        {_NAMES[estimator.method]: model},
        model.tournament,
        found,
        "doubly robust loss",
        depth=plan.depth,
        bounds=_UNBOUNDED,
    )
