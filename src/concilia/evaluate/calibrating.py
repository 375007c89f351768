"""Fit a calibrator, and test a copy against the scores as they were on held-out rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from concilia.consistency.curves.calibrator import Multicalibrator
from concilia.consistency.means.calibrator import GroupMeanCalibrator
from concilia.consistency.quantiles.calibrator import GroupQuantileCalibrator
from concilia.consistency.quantiles.intervals import GroupIntervals, one_width_for_all
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import DataWarning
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
from concilia.inputs.dataset import check
from concilia.inputs.survey import in_numbers
from concilia.inputs.table import Table
from concilia.measure.audit import Audit, audit_of
from concilia.model.estimator import fit_table
from concilia.model.steps import Interval
from concilia.stats.estimates import estimates
from concilia.stats.families import FAMILIES
from concilia.stats.losses import interval_score, pinball_loss

Calibrator = GroupMeanCalibrator | Multicalibrator | GroupQuantileCalibrator | GroupIntervals


@dataclass(frozen=True)
class IntervalFigures:
    below: float  # The share of the labels.
    above: float
    width: float
    width_before: float
    same_as_before: bool  # Whether the fit came to one width for all, which is its reference.


@dataclass(frozen=True)
class CalibratorTest:
    comparison: Comparison
    audits: GroupAudits
    intervals: IntervalFigures | None = None


@dataclass(frozen=True)
class CalibrateStudy:
    estimator: Calibrator  # Fitted on all rows.
    rows: int
    audit: Audit | None  # Of the input on all rows. A point prediction has no coverage to audit.
    notes: tuple[str, ...]
    test: CalibratorTest | None  # None if there were too few rows.


def study_calibrate(table: Table, estimator: Calibrator, plan: Plan) -> CalibrateStudy:
    plan.progress("Calibrating", 0.25)
    model = fit_table(estimator, table).model_
    rows = table.blocks.sum(lambda block: block.rows)
    pos_label = estimator.get_params().get("pos_label")
    if isinstance(estimator, GroupIntervals) and len(table.roles.models) == 1:
        audit, notes = None, check(table, target="quantile").notes
    else:
        audit = audit_of(
            with_probabilities(in_numbers(table, pos_label), model),
            **(_level(estimator) or read_like(model.inputs)),
            calibration=isinstance(estimator, Multicalibrator),
            depth=plan.depth,
        )
        notes = audit.notes
    parts = plan.hold_out(table, rows, model, pos_label)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # They would speak of a part, not the file.
        test = _test(parts, estimator, plan) if parts else None
    return CalibrateStudy(estimator, rows, audit, notes, test)


def _level(estimator: Calibrator) -> dict[str, Any]:
    """The setting of the audit that matches what the estimator aims at."""
    if isinstance(estimator, GroupIntervals):
        return {"coverage": estimator.coverage}
    if isinstance(estimator, GroupQuantileCalibrator):
        return {"quantile": estimator.quantile}
    return {}


def _test(parts: Parts, estimator: Calibrator, plan: Plan) -> CalibratorTest | None:
    if isinstance(estimator, GroupIntervals):
        return _test_intervals(parts, estimator, plan)
    if isinstance(estimator, GroupQuantileCalibrator):
        loss, reading = pinball_loss(estimator.quantile), {}
    else:
        loss, reading = (
            FAMILIES[estimator.model_.inputs.family].loss,
            read_like(estimator.model_.inputs),
        )
    model = refit(estimator, parts.fitting, **reading)
    parts = parts.with_probabilities(model)
    held = parts.held_out
    new = outputs_of(held, model)
    after = scored_by(held, new, estimator.model_.outputs)
    names = [*held.roles.models, "calibrated"]
    return CalibratorTest(
        compare(parts, names, [Block.scores, new], loss, tested=1, reference=0),
        audit_both(held, after, depth=plan.depth, **_level(estimator), **reading),
    )


def _test_intervals(parts: Parts, estimator: GroupIntervals, plan: Plan) -> CalibratorTest | None:
    model, held = refit(estimator, parts.fitting), parts.held_out
    (interval,) = model.steps_of(Interval)
    if not interval.finite:
        return None
    old: Scores = _in_order
    name, from_a_point = " and ".join(held.roles.models), len(held.roles.models) == 1
    if from_a_point:
        plain = one_width_for_all(estimator, parts.fitting)
        old, name = outputs_of(held, plain), "one width for all"
    new, loss = outputs_of(held, model), interval_score(estimator.coverage)
    before, after = (scored_by(held, scores, model.outputs) for scores in (old, new))
    (width_before, *_), (width, below, above) = map(_width_and_misses, (before, after))
    same = from_a_point and not interval.knots and len(interval.log_factors) <= 1
    return CalibratorTest(
        compare(parts, [name, "calibrated"], [old, new], loss, tested=1, reference=0),
        audit_both(before, after, depth=plan.depth, **_level(estimator)),
        IntervalFigures(below, above, width, width_before, same),
    )


def _in_order(block: Block) -> Floats:
    return np.sort(block.scores(), axis=0)


def _width_and_misses(table: Table) -> list[float]:
    def values(block: Block) -> Floats:
        (lower, upper), labels = block.scores(), block.labels()
        return np.array([upper - lower, labels < lower, labels > upper])

    return [estimate.value for estimate in estimates(table.blocks, values)]
