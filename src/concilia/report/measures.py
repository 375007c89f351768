"""What there is to say about a multiplicity and an audit."""

import numpy as np
import polars as pl

from concilia.groups.grouping import SMALL_GROUP
from concilia.measure.audit import FEWEST_ROWS, Audit
from concilia.measure.multiplicity import Multiplicity
from concilia.report import charts
from concilia.report.charts import AFTER, BEFORE, Series
from concilia.report.document import Chart, Document, Section
from concilia.report.small_groups import audit_to_show, large_groups, multiplicity_to_show
from concilia.report.words import counted, family_note, number, percent, series

_ROWS_FOR_A_CURVE = 500
_ERRORS = {
    "mean": "mean prediction − mean label",
    "quantile": "share at or below the prediction − the quantile",
    "coverage": "coverage − the coverage asked for",
    "calibration": "root mean square error over score ranges",
}


def describe_multiplicity(found: Multiplicity) -> Document:
    found = multiplicity_to_show(found)
    summary = {
        "ambiguity: mean range of a row's scores": number(found.ambiguity),
        "discrepancy: largest mean gap of a pair": number(found.discrepancy),
        "mean variance of a row's scores": number(found.variance.mean),
        f"mean share of a pair over {found.epsilon:.4g} apart": percent(found.disagreement.mean),
    }
    if found.decision_discrepancy is not None:
        summary[f"most decisions of {found.baseline} that one model flips"] = percent(
            found.decision_discrepancy
        )
    if found.capacity is not None:
        summary["mean Rashomon capacity, from 1 to 2"] = number(found.capacity)
    edges = [*found.histogram["low"], found.histogram["high"][-1]]
    ranges = charts.histogram(
        "How far apart a row's scores lie",
        edges,
        [Series("rows", found.histogram["share"])],
        "highest score − lowest score",
    )
    names = [
        f"{a} and {b}"
        for a, b in found.pairs.head(charts.MOST_DOT_ROWS).select("first", "second").rows()
    ]
    apart = charts.dots(
        "The pairs that differ most",
        names,
        [Series("pairs", found.pairs["disagreement"])],
        f"share of rows more than {found.epsilon:.4g} apart",
        percent=True,
    )
    overall = pl.DataFrame({"measure": list(summary), "value": list(summary.values())})
    contested = found.contested.select(
        pl.col("row") + 1, "low", "lowest_model", "high", "highest_model"
    )
    sections = [
        Section("The disagreement", charts=(ranges, apart), table=overall, in_terminal=True),
        *who_is_affected(found, in_terminal=True),
        Section("Each pair", "The distance is the mean absolute gap.", table=found.pairs),
        Section("The most contested rows", "The first row kept is number 1.", table=contested),
    ]
    title = f"Multiplicity of {counted(len(found.models), 'model')} on {counted(found.rows, 'row')}"
    return Document(title, multiplicity_findings(found), sections, [*found.notes], found.to_dict())


def multiplicity_findings(found: Multiplicity, what: str | None = None) -> list[tuple[str, str]]:
    """`what` names the decision, if it is not just that at the threshold."""
    answer = (
        f"A person's highest and lowest predictions differ by {number(found.ambiguity)} on "
        f"average. Two models are more than {found.epsilon:.4g} apart for up to "
        f"{percent(found.disagreement.max)} of people."
    )
    if found.flipped_rows is not None and found.decision_ambiguity is not None:
        weighted = abs(found.flipped_rows / found.rows - found.decision_ambiguity) > 1e-9
        what = what or f"decision at {found.threshold:g}"
        flips = (
            f"For {found.flipped_rows:,} of {counted(found.rows, 'person', 'people')} "
            f"({percent(found.decision_ambiguity)}{' by weight' if weighted else ''}), the {what} "
            f"depends on which of the {len(found.models)} models is asked."
        )
        # With a rare outcome no score reaches 0.5, and so few flips would be false comfort.
        rare = " If the outcome is rare, set a threshold and an epsilon of its size."
        hint = rare if found.threshold == 0.5 else ""
        answer = flips if _by_decision(found) else f"{answer} {flips}{hint}"
    findings = [("Do the models disagree?", answer)]
    measure, groups = _most_affected(found)
    if len(groups) and groups[measure][0]:
        show = number if measure == "ambiguity" else percent
        top = [
            f"{name} ({show(value)})" for name, value in groups.select("group", measure)[:3].rows()
        ]
        findings.append(("For whom?", f"Most of all for {series(top, comma='; ')}."))
    return findings


def who_is_affected(found: Multiplicity, in_terminal: bool = False) -> list[Section]:
    measure, groups = _most_affected(found)
    if groups.is_empty():
        return []
    by_decision = measure != "ambiguity"
    shown = pl.concat([found.table.filter(group="everyone"), groups])
    chart = charts.dots(
        "The groups most affected",
        shown["group"].to_list(),
        [Series("groups", shown[measure], BEFORE)],
        "share whose answer depends on the model"
        if by_decision
        else "mean range of a row's scores",
        percent=by_decision,
    )
    columns = ["group", "rows", "ambiguity"]
    if by_decision:
        columns += ["flipped_rows", measure]
    table = shown.select(columns).rename({"decision_ambiguity": "share_flipped"}, strict=False)
    text = f"Groups with at least {FEWEST_ROWS} rows and 1% of the weight, the most affected first."
    return [Section("Who is affected", text, (chart,), table, in_terminal=in_terminal)]


def _by_decision(found: Multiplicity) -> bool:
    return (found.decision_ambiguity or 0) >= 0.01


def _most_affected(found: Multiplicity) -> tuple[str, pl.DataFrame]:
    measure = "decision_ambiguity" if _by_decision(found) else "ambiguity"
    large = (pl.col("rows") >= FEWEST_ROWS) & pl.col("share").is_between(0.01, 1 - 1e-9)
    return measure, found.table.filter(large).sort(measure, descending=True, maintain_order=True)


def describe_audit(whole: Audit) -> Document:
    audit = audit_to_show(whole)
    table = audit.table.sort(~pl.col("flagged"), "too_small", maintain_order=True)
    pictures = [
        _errors_chart({"error": audit}, table["group"].head(charts.MOST_DOT_ROWS).to_list())
    ]
    if audit.ranges is not None:
        drawable = pl.col("group").is_in(audit.ranges["group"].implode())
        worst = table.filter(pl.col("group") != "everyone", drawable)["group"].head(1)
        curves = {name: (audit, name) for name in [*worst, "everyone"]}
        pictures.append(_reliability_chart("Reliability", curves))
    totals = ["actual", "expected", "ratio"] if "ratio" in audit.table else []
    shown = table.select(
        "group", "rows", *totals, "error", "low", "high", *_misses(audit), _status()
    )
    text = (
        f"The error is the {_ERRORS[audit.kind]}. The intervals hold for all groups at once, with "
        f"{audit.confidence * 100:g}% confidence, and a group is flagged if its own excludes zero."
    )
    section = Section("Errors by group", text, tuple(pictures), shown, in_terminal=True)
    level = "" if audit.level is None else f" {audit.level:g}"
    title = f"Audit of {series(audit.models)}: {audit.kind}{level}, on {counted(audit.rows, 'row')}"
    findings = [("Does it hold on every group?", audit_finding(whole))]
    if audit.kind == "coverage":
        findings.append(("On which side does it miss?", sides_finding(audit)))
    notes = [family_note(audit.family), *audit.notes] if audit.family else [*audit.notes]
    return Document(title, findings, [section], notes, audit.to_dict())


def audit_finding(audit: Audit) -> str:
    flagged = audit.table.filter("flagged")
    if audit.table["too_small"].all():
        return "That cannot be told: every group is too small."
    if flagged.is_empty():
        return f"Yes, as far as these rows show: no error is beyond chance in {tested(audit)}."
    sign = "-" if audit.kind == "calibration" else "+"
    named = large_groups(flagged)["group", "error"][:3]
    worst = [f"{name} ({number(error, sign)})" for name, error in named.rows()] or [SMALL_GROUP]
    return (
        f"No: the error is beyond chance in {len(flagged):,} of {tested(audit)}. The weightiest, "
        f"by {_ERRORS[audit.kind]}: {series(worst, comma='; ')}."
    )


def sides_finding(audit: Audit) -> str:
    below, above = audit.table.filter(group="everyone").select("below", "above").row(0)
    return f"{percent(below)} of the labels lie below their interval and {percent(above)} above it."


def _misses(audit: Audit) -> list[str]:
    return ["below", "above"] if audit.kind == "coverage" else []


def tested(audit: Audit) -> str:
    small = int(audit.table["too_small"].sum())
    groups = counted(len(audit.table) - small, "group")
    return f"{groups} large enough to test" if small else groups


def _status() -> pl.Expr:
    flagged = pl.when("flagged").then(pl.lit("flagged"))
    return (
        flagged.when("too_small").then(pl.lit("too small")).otherwise(pl.lit("ok")).alias("status")
    )


def errors_before_and_after(before: Audit, after: Audit, names: tuple[str, str]) -> Section:
    old = large_groups(before.table).select(
        "group", "rows", "too_small", "flagged", error_before="error", before=_status()
    )
    new = after.table.select(
        "group",
        still="flagged",
        error_after="error",
        **{f"{side}_after": side for side in _misses(after)},
        after=_status(),
    )
    table = (
        old.join(new, "group", maintain_order="left")
        .sort(~pl.col("still"), ~pl.col("flagged"), "too_small", maintain_order=True)
        .drop("still", "flagged", "too_small")
    )
    worst = table["group"].head(charts.MOST_DOT_ROWS).to_list()
    chart = _errors_chart(dict(zip(names, (before, after), strict=True)), worst)
    text = (
        f"On held-out rows. The error is the {_ERRORS[before.kind]}; its intervals hold for all "
        "groups at once. Groups that are still flagged come first, then those that were."
    )
    return Section("Group errors before and after", text, (chart,), table)


def reliability(before: Audit, after: Audit, names: tuple[str, str]) -> Section:
    """From two audits of calibration: everyone, and the group that was the worst before."""
    worst = before.table.filter(pl.col("share") < 1 - 1e-9, pl.col("rows") >= _ROWS_FOR_A_CURVE)[
        "group"
    ]
    pictures = [
        _reliability_chart(group, {names[0]: (before, group), names[1]: (after, group)})
        for group in ["everyone", *worst.head(1)]
    ]
    text = "On held-out rows, in ranges of the score. A calibrated model follows the dashed line."
    return Section("Reliability", text, tuple(pictures))


def _errors_chart(audits: dict[str, Audit], groups: list[str]) -> Chart:
    drawn = []
    for (name, audit), colour in zip(audits.items(), (BEFORE, AFTER)[-len(audits) :], strict=True):
        rows = audit.table[[audit.table["group"].index_of(group) or 0 for group in groups]]
        reach = 3 * np.abs(rows["error"].to_numpy()).max()  # An interval may have no end.
        low, high = (np.nan_to_num(rows[e], posinf=reach, neginf=-reach) for e in ("low", "high"))
        drawn.append(Series(name, rows["error"], colour, low, high))
    return charts.dots("The weightiest errors", groups, drawn, _ERRORS[audit.kind])


def _reliability_chart(title: str, curves: dict[str, tuple[Audit, str]]) -> Chart:
    drawn = []
    for (name, (audit, group)), colour in zip(curves.items(), (BEFORE, AFTER), strict=False):
        assert audit.ranges is not None
        ranges = large_groups(audit.ranges.filter(group=group))
        drawn.append((ranges["predicted"], Series(name, ranges["observed"], colour)))
    return charts.lines(title, drawn, ("mean prediction", "mean label"), "diagonal")
