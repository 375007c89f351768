"""The study behind `concilia reconcile`."""

from typing import Any

from concilia.inputs.survey import in_numbers
from concilia.inputs.table import Table
from concilia.measure.multiplicity import multiplicity
from concilia.reconcile.pairwise.sequential import Reconciler
from concilia.report import fitted, measures, study
from concilia.report.document import Document
from concilia.report.rivals import rivalry
from concilia.report.study import Plan
from concilia.report.words import counted, series


def study_reconcile(
    table: Table, estimator: Any, pairwise: Reconciler, threshold: float | None, plan: Plan
) -> Document:
    """`estimator` is a `Consensus`, or is `pairwise`, which a consensus is compared with."""
    plan.step("Reconciling", 0.25)
    account = fitted.describe_fit(estimator.fit(table))
    reading = study.reading_of(estimator.model_.inputs.bounds)
    plan.step("Measuring the disagreement", 0.45)
    found = multiplicity(
        in_numbers(table, estimator.pos_label),
        epsilon=pairwise.epsilon,
        threshold=threshold,
        depth=plan.depth,
        bounds=reading["bounds"],
    )
    findings = [*measures.multiplicity_findings(found), *account.findings]
    sections, figures = measures.who_is_affected(found), {"multiplicity": found.to_dict()}
    if parts := plan.hold_out(table, found.rows, estimator.model_, estimator.pos_label):
        tournament = study.refit(pairwise, parts.fitting, **reading, epsilon=found.epsilon).model_
        methods: dict[str, Any] = {"Algorithm 1": tournament}
        if estimator is not pairwise:
            methods = {
                "Consensus": study.refit(estimator, parts.fitting, **reading).model_,
                **methods,
            }
        tested = rivalry(
            parts,
            methods,
            tournament,
            found,
            study.squared_loss(estimator.model_.inputs.bounds),
            depth=plan.depth,
            **reading,
        )
        findings.append((study.DID_IT_HELP, tested.answer))
        sections += tested.sections
        figures["held_out"] = tested.figures
    else:
        findings.append(study.TOO_FEW_ROWS)
    return Document(
        f"Reconciling {series(found.models, 4)} on {counted(found.rows, 'row')}",
        findings,
        [*sections, *fitted.for_the_page(account)],
        [*found.notes, *fitted.warnings_of(estimator.model_)],
        figures | account.figures,
        study.sizes(parts, found.rows),
    )
