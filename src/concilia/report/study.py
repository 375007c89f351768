"""What the studies behind the fitting commands share.

A study fits an estimator on all the rows, which is the model to save. It then fits a copy on a
part of them and takes every before-and-after figure from the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import polars as pl

from concilia.inputs.settings import check_number, check_whole
from concilia.inputs.table import Table
from concilia.measure.audit import Audit, audit
from concilia.model.estimator import Estimator, Model
from concilia.report import charts, held_out, measures
from concilia.report.charts import Series
from concilia.report.document import Section
from concilia.report.held_out import Parts
from concilia.report.words import counted, number, percent
from concilia.stats.bounds import Bounds

Fittable = TypeVar("Fittable", bound=Estimator[Any])

DID_IT_HELP = "Did it help?"
TOO_FEW_ROWS = DID_IT_HELP, "There are too few rows to hold some out, so that was not measured."


@dataclass(frozen=True)
class Plan:
    holdout: float
    seed: int
    depth: int
    step: Callable[[str, float], None]  # Told what is under way, and the share of the work done.

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, 0, 1)
        check_whole("seed", self.seed)

    @property
    def settings(self) -> dict[str, Any]:
        return {"holdout": self.holdout, "seed": self.seed, "depth": self.depth}

    def hold_out(
        self, table: Table, rows: int, model: Model, pos_label: Any = None
    ) -> Parts | None:
        """The parts keep the levels and cuts of `model`, so that every table names groups alike."""
        self.step("Testing on held-out rows", 0.55)
        if grouping := model.inputs.grouping:
            table = replace(table, roles=replace(table.roles, learnt=grouping.attributes))
        return held_out.hold_out(table, rows, self.holdout, self.seed, pos_label)


def squared_loss(bounds: Bounds) -> str:
    return "Brier score" if bounds == Bounds(0, 1) else "mean squared error"


def refit(estimator: Fittable, part: Table, **settings: Any) -> Fittable:
    """A copy fitted on a part, whose labels are numbers already."""
    copy: Any = type(estimator)(**estimator.get_params() | settings)
    return copy.fit(part)


def reading_of(bounds: Bounds) -> dict[str, Any]:
    """Settings that make a part be read as the whole was, whichever labels it happens to hold."""
    return {"bounds": (bounds.lower, bounds.upper), "pos_label": None}


def sizes(parts: Parts | None, rows: int) -> dict[str, int]:
    held = (
        {"fitted_for_the_test": parts.fitting_rows, "held_out": parts.held_out_rows}
        if parts
        else {}
    )
    return {"rows": rows, **held}


def comparison_section(table: pl.DataFrame, parts: Parts, loss: str) -> Section:
    reference = table.filter(verdict="reference")["method"][0]
    others = table.filter(pl.col("verdict") != "reference")
    chart = charts.dots(
        f"Against {reference}",
        others["method"].to_list(),
        [Series(loss, others["change"], low=others["low"], high=others["high"])],
        f"change in {loss} (lower is better)",
    )
    text = (
        f"Each method was fitted on {counted(parts.fitting_rows, 'row')} and judged on "
        f"{parts.held_out_rows:,} others. The change is from {reference}, row by row, with a 95% "
        "interval from low to high."
    )
    return Section(f"Held-out {loss}", text, (chart,), table, in_terminal=True)


def verdict(
    table: pl.DataFrame, method: str, loss: str, against: str, relative: bool = True
) -> str:
    """Whether `method` beat the reference in a table from `held_out.compare`, in plain words."""
    ours = table.filter(pl.col("method") == method, pl.col("verdict") != "reference").row(0)
    _, after, change, low, high, outcome = ours
    before = table.filter(verdict="reference").row(0)[1]

    relative = relative and -before < low and high < before  # Or it would pass 100%.

    def show(value: float) -> str:
        return "+" * (value > 0) + (percent(value / before) if relative else number(value))

    opening = {"better": "Yes.", "worse": "No, it did worse."}.get(outcome, "Not measurably.")
    closing = " That is within noise." * (outcome == "within noise")
    return (
        f"{opening} On held-out rows the {loss} went from {number(before)} ({against}) to "
        f"{number(after)}, a change of {show(change)} (95% interval {show(low)} to {show(high)})."
        f"{closing}"
    )


@dataclass(frozen=True)
class GroupEvidence:
    sections: list[Section]
    sentence: str
    figures: dict[str, Any]


def group_evidence(before: Table, after: Table, name: str, **settings: Any) -> GroupEvidence:
    """Audits of two versions of a model on the same held-out rows."""

    def both(**more: Any) -> tuple[Audit, Audit]:
        return audit(before, **settings | more), audit(after, **settings | more)

    names, sections, figures, sentence = (name, "after"), [], {}, ""
    if before.roles.attributes:
        old, new = both()
        sections.append(measures.errors_before_and_after(old, new, names))
        figures["groups"] = sections[0].table
        sentence = (
            f" Among those rows alone, {len(old.flagged):,} of {measures.tested(old)} had a "
            f"{'mean error' if old.kind == 'mean' else 'coverage error'} beyond chance before, "
            f"and {len(new.flagged):,} after."
        )
    if "quantile" not in settings and "coverage" not in settings:
        sections.append(measures.reliability(*both(calibration=True), names))
    return GroupEvidence(sections, sentence, figures)
