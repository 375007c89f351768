"""What there is to say about a test on held-out rows: did the fit help?"""

from typing import Any, NamedTuple

import polars as pl

from concilia.evaluate.audits import GroupAudits
from concilia.evaluate.calibrating import CalibratorTest
from concilia.evaluate.comparison import Comparison
from concilia.evaluate.pairs import Densities
from concilia.evaluate.reconciling import ReconcilerTest
from concilia.report import charts, measures
from concilia.report.charts import Series
from concilia.report.document import Chart, Section
from concilia.report.words import counted, number, percent

_OPENINGS = {"better": "Yes.", "worse": "No, it did worse.", "within noise": "Not measurably."}


class Account(NamedTuple):
    answer: str
    sections: list[Section]
    figures: dict[str, Any]


def describe_reconciler_test(test: ReconcilerTest) -> Account:
    comparison, last = test.comparison, test.last_match
    answer = _verdict(comparison, f"{comparison.reference.name}, the best input in the fit")
    if last is not None and last.mean_into is None:
        answer += f" In this test the survivor was {last.survivor}."
    pair = _most_distant_pair(test.densities) if last is None else _last_match(test, last.number)
    groups = _groups(test.audits, comparison.reference.name)
    return Account(
        answer + groups.answer,
        [_comparison(comparison), pair, *groups.sections],
        {"methods": comparison.table, "matches": test.matches, **groups.figures},
    )


def describe_calibrator_test(test: CalibratorTest) -> Account:
    comparison = test.comparison
    answer = _verdict(comparison, comparison.reference.name)
    if intervals := test.intervals:
        if intervals.same_as_before:
            answer = "The rows called for no more than one width for all."
        answer += (
            f" The intervals cover {percent(1 - intervals.below - intervals.above)}, missing "
            f"{percent(intervals.below)} below and {percent(intervals.above)} above, with a mean "
            "width of "
            f"{number(intervals.width)} against {number(intervals.width_before)}."
        )
    groups = _groups(test.audits, comparison.reference.name)
    return Account(
        answer + groups.answer,
        [_comparison(comparison), *groups.sections],
        {"methods": comparison.table, **groups.figures},
    )


def _verdict(comparison: Comparison, against: str) -> str:
    before, (_, after, change, verdict) = comparison.reference.loss, comparison.tested
    in_percent = not comparison.loss.mostly_noise and -before < change.low <= change.high < before

    def show(value: float) -> str:
        size = percent(value / before) if in_percent else number(value)
        return f"+{size}" if value > 0 else size

    closing = " That is within noise." if verdict == "within noise" else ""
    return (
        f"{_OPENINGS[verdict]} On held-out rows the {comparison.loss.name} went from "
        f"{number(before)} ({against}) to {number(after)}, a change of {show(change.value)} "
        f"(95% interval {show(change.low)} to {show(change.high)}).{closing}"
    )


def _comparison(comparison: Comparison) -> Section:
    loss, reference, sizes = comparison.loss.name, comparison.reference.name, comparison.sizes
    others = comparison.table.filter(pl.col("verdict") != "reference")
    chart = charts.dots(
        f"Against {reference}",
        others["method"].to_list(),
        [Series(loss, others["change"], low=others["low"], high=others["high"])],
        f"change in {loss} (lower is better)",
    )
    text = (
        f"Each method was fitted on {counted(sizes.fitting_rows, 'row')} and judged on "
        f"{sizes.held_out_rows:,} others. The change is from {reference}, row by row, with a 95% "
        "interval from low to high."
    )
    return Section(f"Held-out {loss}", text, (chart,), comparison.table, in_terminal=True)


def _groups(audits: GroupAudits, name: str) -> Account:
    names, sections, figures, sentence = (name, "after"), [], {}, ""
    if audits.errors:
        old, new = audits.errors
        sections.append(measures.errors_before_and_after(old, new, names))
        figures["groups"] = sections[0].table
        sentence = (
            f" Among those rows alone, {len(old.flagged):,} of {measures.tested(old)} had a "
            f"{'mean error' if old.kind == 'mean' else 'coverage error'} beyond chance before, "
            f"and {len(new.flagged):,} after."
        )
    if audits.calibration:
        sections.append(measures.reliability(*audits.calibration, names))
    return Account(sentence, sections, figures)


def _last_match(test: ReconcilerTest, matches: int) -> Section:
    assert test.matches is not None
    text = (
        f"The two models{'' if matches == 1 else ' of the last match'}, before and after their "
        "patches. Darker squares hold more rows; beyond the orange lines the gap is over "
        f"{test.densities.epsilon:.4g}."
    )
    table = test.matches.drop("match") if matches == 1 else test.matches
    return Section(
        "Held-out disagreement", text, _pictures(test.densities), table, in_terminal=True
    )


def _most_distant_pair(densities: Densities) -> Section:
    first, second = densities.before.names
    text = (
        f"Before, {first} and {second}, the most distant pair, are over {densities.epsilon:.4g} "
        f"apart on {percent(densities.before.disagreement)} of the held-out rows: those beyond the "
        "orange lines. After, there is one answer and so no disagreement; it is that far from "
        f"{first} on {percent(densities.after.disagreement)}. Darker squares hold more rows."
    )
    return Section("The models against each other", text, _pictures(densities))


def _pictures(densities: Densities) -> tuple[Chart, ...]:
    return tuple(
        charts.density(title, density.shares, densities.span, density.names, densities.epsilon)
        for title, density in (("Before", densities.before), ("After", densities.after))
    )
