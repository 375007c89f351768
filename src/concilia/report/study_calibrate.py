"""The study behind `concilia calibrate`."""

import warnings
from functools import partial
from typing import Any

import numpy as np

import concilia
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import DataWarning, InputError
from concilia.inputs.dataset import check
from concilia.inputs.table import Table
from concilia.measure.audit import audit
from concilia.report import fitted, held_out, measures, study
from concilia.report.document import Document, Section
from concilia.report.held_out import Parts
from concilia.report.study import Plan
from concilia.report.words import counted, number, percent, series
from concilia.stats.estimates import estimates

_ONE_WIDTH = "one width for all"


def choose_calibrator(
    means: bool,
    quantile: float | None,
    coverage: float | None,
    solver: str,
    tolerance: float | None,
    positive: str | None,
    depth: int,
    bounds: tuple[float, float] | None,
) -> Any:
    if means + (quantile is not None) + (coverage is not None) > 1:
        raise InputError("Choose at most one of --means, --quantile and --coverage.")
    if not means and quantile is None and (solver != "shrunk" or tolerance is not None):
        raise InputError("--solver and --tolerance go with --means or --quantile.")
    solving: dict[str, Any] = {"solver": solver} | (
        {} if tolerance is None else {"tolerance": tolerance}
    )
    if quantile is None and coverage is None:
        labels: dict[str, Any] = {"depth": depth, "bounds": bounds, "pos_label": positive}
        if means:
            return concilia.GroupMeanCalibrator(**solving, **labels)
        return concilia.Multicalibrator(**labels)
    if positive is not None:
        raise InputError("--positive does not go with --quantile or --coverage.")
    if coverage is not None:
        return concilia.GroupIntervals(coverage, depth=depth, bounds=bounds)
    return concilia.GroupQuantileCalibrator(quantile or 0.0, **solving, depth=depth, bounds=bounds)


def study_calibrate(table: Table, estimator: Any, plan: Plan) -> Document:
    plan.step("Calibrating", 0.25)
    estimator.fit(table)
    settings = estimator.get_params()
    aim = {name: settings[name] for name in ("quantile", "coverage") if name in settings}
    rows = table.blocks.sum(lambda block: block.rows)
    account = fitted.describe_fit(estimator)
    findings, figures = [], {}
    sections: list[Section] = []
    labels = {name: settings[name] for name in ("bounds", "pos_label") if name in settings}
    if "coverage" in aim and len(table.roles.models) == 1:  # No coverage to audit yet.
        notes = [*check(table, target="quantile", depth=1).notes]
    else:
        by_range = not aim and "solver" not in settings
        found = audit(table, depth=plan.depth, calibration=by_range, **aim, **labels)
        findings.append(("Did the model hold on every group?", measures.audit_finding(found)))
        notes = [*found.notes]
    findings += account.findings
    parts = plan.hold_out(table, rows, estimator.model_, settings.get("pos_label"))
    tested = parts and _test(parts, estimator, aim, plan)
    if tested:
        answer, sections, figures["held_out"] = tested
        findings.append((study.DID_IT_HELP, answer))
    else:
        findings.append(study.TOO_FEW_ROWS)
    what = "".join(f"{name.capitalize()} {level:g} for" for name, level in aim.items())
    title = f"{what or 'Calibration of'} {series(table.roles.models)} on {counted(rows, 'row')}"
    everything = [*sections, *fitted.for_the_page(account)]
    return Document(
        title, findings, everything, notes, figures | account.figures, study.sizes(parts, rows)
    )


def _test(
    parts: Parts, estimator: Any, aim: dict[str, float], plan: Plan
) -> tuple[str, list[Section], dict[str, Any]] | None:
    reading = {} if aim else study.reading_of(estimator.model_.inputs.bounds)
    held = parts.held_out
    old: held_out.Scores = Block.scores
    name = series(held.roles.models)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # They would speak of the part, not the file.
        model = study.refit(estimator, parts.fitting, **reading).model_
    loss, row_loss = study.squared_loss(model.inputs.bounds), held_out.squared_error
    if "quantile" in aim:
        loss, row_loss = "pinball loss", partial(_pinball, aim["quantile"])
    elif "coverage" in aim:
        if not model.bounded:
            return None
        loss, row_loss = "interval score", partial(_interval_score, aim["coverage"])
        if len(held.roles.models) == 1:
            ungrouped = study.refit(estimator, parts.fitting.without_groups()).model_
            old, name = held_out.outputs_of(held, ungrouped), _ONE_WIDTH
    new = held_out.outputs_of(held, model)
    before, after = (held_out.scored_by(held, scores, model.outputs) for scores in (old, new))
    both = held_out.losses(held, [old, new], row_loss)
    table = held_out.compare(
        both, [name, "calibrated"], 0, "brier" if loss == "Brier score" else "loss"
    )
    evidence = study.group_evidence(before, after, name, depth=plan.depth, **aim, **reading)
    answer = study.verdict(table, "calibrated", loss, name)
    if "coverage" in aim:
        if name == _ONE_WIDTH and not held.roles.attributes:
            answer = "With no groups, everyone gets one width."
        (was, _), (width, covered) = (_width_and_coverage(rows) for rows in (before, after))
        answer += (
            f" The intervals cover {percent(covered)}, with a mean width of {number(width)} "
            f"against {number(was)}."
        )
    sections = [study.comparison_section(table, parts, loss), *evidence.sections]
    return answer + evidence.sentence, sections, {"methods": table, **evidence.figures}


def _pinball(quantile: float, scores: Floats, labels: Floats) -> Floats:
    return (labels - scores) * (quantile - (labels < scores))


def _interval_score(coverage: float, bounds: Floats, labels: Floats) -> Floats:
    """The width, plus a penalty for each miss that makes the true quantiles the best bounds."""
    miss = np.maximum(bounds[0] - labels, 0) + np.maximum(labels - bounds[1], 0)
    return bounds[1] - bounds[0] + 2 / (1 - coverage) * miss


def _width_and_coverage(table: Table) -> list[float]:
    def values(block: Block) -> Floats:
        (lower, upper), labels = block.scores(), block.labels()
        return np.array([upper - lower, (lower <= labels) & (labels <= upper)])

    return [estimate.value for estimate in estimates(table.blocks, values)]
