"""The document of each fitting command: what was wrong, what was changed, and whether it helped."""

from dataclasses import replace
from typing import Any

from concilia.consistency.quantiles.calibrator import GroupQuantileCalibrator
from concilia.consistency.quantiles.intervals import GroupIntervals
from concilia.errors import InputError
from concilia.evaluate.calibrating import CalibrateStudy, CalibratorTest
from concilia.evaluate.effects import EffectsStudy
from concilia.evaluate.reconciling import ReconcilerTest, ReconcileStudy
from concilia.model.estimator import Estimator
from concilia.report import fitted, held_out, measures
from concilia.report.document import Document
from concilia.report.small_groups import audit_to_show, multiplicity_to_show
from concilia.report.words import counted, series

_DID_IT_HELP = "Did it help?"


def describe_reconcile(study: ReconcileStudy) -> Document:
    found = multiplicity_to_show(study.multiplicity)
    opening = Document(
        f"Reconciling {series(found.models, 4)} on {counted(found.rows, 'row')}",
        measures.multiplicity_findings(found),
        measures.who_is_affected(found),
        [*found.notes, *fitted.warnings_of(study.estimator)],
        {"multiplicity": found.to_dict()},
        {"rows": found.rows},
    )
    return _completed(opening, study.estimator, study.test)


def describe_effects(study: EffectsStudy) -> Document:
    found = multiplicity_to_show(study.multiplicity)
    opening = Document(
        f"Reconciling the effects of {series(found.models, 4)} on {counted(found.rows, 'row')}",
        measures.multiplicity_findings(found, "sign of the effect"),
        measures.who_is_affected(found),
        [*found.notes],
        {"sign_disagreement": found.decision_ambiguity, "multiplicity": found.to_dict()},
        {"rows": found.rows},
    )
    return _completed(opening, study.estimator, study.test)


def describe_calibrate(study: CalibrateStudy) -> Document:
    estimator, what = study.estimator, "Calibration of"
    if isinstance(estimator, GroupQuantileCalibrator):
        what = f"Quantile {estimator.quantile:g} for"
    elif isinstance(estimator, GroupIntervals):
        what = f"Coverage {estimator.coverage:g} for"
    findings = []
    if study.audit is not None:
        findings.append(("Did the model hold on every group?", measures.audit_finding(study.audit)))
    title = f"{what} {series(estimator.models_)} on {counted(study.rows, 'row')}"
    notes = study.notes if study.audit is None else audit_to_show(study.audit).notes
    opening = Document(title, findings, [], [*notes], record={"rows": study.rows})
    return _completed(opening, estimator, study.test)


def _completed(
    opening: Document,
    estimator: Estimator[Any],
    test: ReconcilerTest | CalibratorTest | InputError | None,
) -> Document:
    """The opening, then the held-out test, then the fit on all rows."""
    tested, sizes = held_out.Account("", [], {}), {}
    if test is None:
        answer = "There are too few rows to hold some out, so that was not measured."
    elif isinstance(test, InputError):
        answer = f"That could not be measured, because of a fault in a part of the rows. {test}"
    else:
        if isinstance(test, ReconcilerTest):
            tested = held_out.describe_reconciler_test(test)
        else:
            tested = held_out.describe_calibrator_test(test)
        answer, rows = tested.answer, test.comparison.sizes
        sizes = {"fitted_for_the_test": rows.fitting_rows, "held_out": rows.held_out_rows}
    fit = fitted.describe_fit(estimator)
    # The terminal shows the held-out tables, and leaves those of the fit to the page.
    for_the_page = [replace(section, in_terminal=False) for section in fit.sections]
    return replace(
        opening,
        findings=[*opening.findings, *fit.findings, (_DID_IT_HELP, answer)],
        notes=[*fit.notes, *opening.notes],
        sections=[*opening.sections, *tested.sections, *for_the_page],
        figures=opening.figures | ({"held_out": tested.figures} if sizes else {}) | fit.figures,
        record=opening.record | sizes,
    )
