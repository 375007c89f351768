"""Whether one model's means, quantiles, coverage or calibration hold on every group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl
from msgspec import structs

from concilia.engine.block import Block
from concilia.engine.forks import check_polars_runs
from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.exposure import has_exposure
from concilia.inputs.settings import check_number
from concilia.inputs.table import Table, bind
from concilia.measure.coverage import audit_coverage, with_finite_ends
from concilia.measure.error_sums import ErrorSums, by_group, by_range
from concilia.measure.findings import Findings, rounding
from concilia.measure.margins import binary_interval, real_interval
from concilia.measure.results import as_builtins
from concilia.measure.single_values import far_off
from concilia.model.estimator import Result
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span
from concilia.stats.ties import largest_first

Kind = Literal["mean", "quantile", "coverage", "calibration"]

FEWEST_ROWS = 30  # Effective rows, below which a group without a flag is too small to tell.
_MOST_RANGES = 10


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """What `audit` found.

    `table` has one row a group, the largest violation first: `group`, `rows`, `share` (of the
    weight), `predicted`, `observed`, `error`, its simultaneous interval from `low` to `high`,
    `violation` (share × error²), `flagged` and `too_small`. For calibration, `ranges` has the same
    columns for each group's score ranges, with `range`, `score_low` and `score_high`. For counts
    and amounts both also have the `actual` and `expected` totals, and their `ratio`. For coverage,
    `below` and `above` are the shares of the labels that the intervals miss on each side.
    """

    kind: Kind
    level: float | None  # The quantile or the coverage that was asked for.
    family: str | None  # Of the labels, in an audit of means or of calibration.
    confidence: float
    models: tuple[str, ...]
    rows: int
    table: pl.DataFrame
    ranges: pl.DataFrame | None
    notes: tuple[str, ...]

    @property
    def flagged(self) -> list[str]:
        """The names of the flagged groups, the worst first."""
        check_polars_runs()
        return self.table.filter("flagged")["group"].to_list()

    def to_dict(self) -> dict[str, Any]:
        """Everything as builtins, ready for JSON. An infinite end of an interval is None."""
        return {**as_builtins(self), "flagged": self.flagged}

    def __repr__(self) -> str:
        return f"Audit({self.kind}: {len(self.flagged)} of {len(self.table)} groups flagged)"


def audit(
    f: Any,
    y: Any = None,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    exposure: Any = None,
    family: str = "auto",
    quantile: float | None = None,
    coverage: float | None = None,
    calibration: bool = False,
    depth: int = 2,
    confidence: float = 0.95,
    pos_label: Any = None,
    bounds: Any = None,
) -> Audit:
    """Measure a model's error on every group, and flag the groups where it is more than chance.

    The error of a group g is

    - by default E[f − y | g], where with an `exposure` f is a rate and y a total over it;
    - with `quantile=q`, P(y ≤ f | g) − q, and zero if P(y < f | g) ≤ q ≤ P(y ≤ f | g);
    - with `coverage=c` and two columns in `f`, P(lower ≤ y ≤ upper | g) − c, with ties alike.
      The ends may be infinite, or in either order;
    - with `calibration=True`, the root mean square of E[f − y | g, range] over score ranges.

    The violation is μ(g)·error², which group consistency bounds by α.
    A group is flagged when its interval excludes zero. The intervals hold for all groups at once,
    so on independent rows a true model gets any flag with a chance of at most 1 − `confidence`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> region = rng.choice(["north", "south", "west"], 3000, p=[0.45, 0.45, 0.1])
    >>> y = rng.random(3000) < np.where(region == "west", 0.45, 0.3)
    >>> audit(np.full(3000, 0.3), y, {"region": region}).flagged[0]
    'region = west'
    """
    return audit_of(
        bind(f, y, sample_weight=sample_weight, exposure=exposure, groups=groups),
        family=family,
        quantile=quantile,
        coverage=coverage,
        calibration=calibration,
        depth=depth,
        confidence=confidence,
        pos_label=pos_label,
        bounds=bounds,
    )


def audit_of(
    table: Table,
    *,
    family: str = "auto",
    quantile: float | None = None,
    coverage: float | None = None,
    calibration: bool = False,
    depth: int = 2,
    confidence: float = 0.95,
    pos_label: Any = None,
    bounds: Any = None,
) -> Audit:
    check_polars_runs()
    kind, level = _kind(quantile, coverage, calibration)
    confidence = check_number("confidence", confidence, 0, 1)
    if kind == "coverage" and len(table.roles.models) != 2:
        raise InputError(
            "An audit of coverage needs two columns, the lower and the upper bound; "
            f"{len(table.roles.models)} given."
        )
    if level is not None and (family != "auto" or has_exposure(table)):
        raise InputError("`family` and `exposure` describe a mean, not a quantile or an interval.")
    data = check(
        table if level is None else with_finite_ends(table),
        models=(2, 2) if kind == "coverage" else (1, 1),
        target="mean" if level is None else "quantile",
        family=family,
        bounds=bounds,
        pos_label=pos_label,
        depth=depth,
        single_values=True,
    )
    risk = (1 - confidence) / (2 if data.single_values else 1)  # The rest is for those values.
    frame, ranges, notes = _tables(data, level, calibration, risk)
    for grouping, blocks, weights in data.single_values:
        inputs = structs.replace(data.inputs, grouping=grouping)
        by_value = replace(data, blocks=blocks, inputs=inputs, group_weights=weights)
        values, more, _ = _tables(by_value, level, calibration, risk / len(data.single_values))
        shown = pl.col("group").is_in(far_off(values, grouping, frame, data.grouping))
        frame = frame.vstack(values.filter(shown))
        ranges = None if ranges is None or more is None else ranges.vstack(more.filter(shown))
    frame = frame[largest_first(frame["violation"].to_numpy())]
    return Audit(
        kind,
        level,
        data.inputs.family if level is None else None,
        confidence,
        data.inputs.models,
        data.rows,
        frame,
        ranges,
        (*data.notes, *notes, *_notes(data, frame, has_exposure(table))),
    )


def _tables(
    data: Dataset, level: float | None, calibration: bool, risk: float
) -> tuple[pl.DataFrame, pl.DataFrame | None, list[str]]:
    """By group, by score range, and notes. A true model is flagged with a chance up to `risk`."""
    names = pl.Series("group", data.grouping.names)
    tail = risk / (2 * len(names))  # Bonferroni, which holds however groups overlap.
    ranges, misses, notes = None, dict[str, Floats](), list[str]()
    if level is not None:
        found, misses, notes = audit_coverage(data, level, tail)
    elif calibration:
        found, ranges = _calibration(data, names, tail)
    else:
        sums = data.blocks.sum(by_group)
        found = _means(data, sums, sums[:, 0], tail)
    return pl.DataFrame({"group": names, **_columns(data, found), **misses}), ranges, notes


def _kind(quantile: Any, coverage: Any, calibration: bool) -> tuple[Kind, float | None]:
    if (quantile is not None) + (coverage is not None) + bool(calibration) > 1:
        raise InputError("Choose one of quantile, coverage and calibration for each audit.")
    if quantile is not None:
        return "quantile", check_number("quantile", quantile, 0, 1)
    if coverage is not None:
        return "coverage", check_number("coverage", coverage, 0, 1)
    return "calibration" if calibration else "mean", None


def _means(data: Dataset, totals: Floats, everyone: Floats, tail: float) -> Findings:
    sums = ErrorSums.of(totals)
    if data.binary:
        low, high = binary_interval(sums, tail)
    else:
        low, high = real_interval(sums, ErrorSums.of(everyone), tail)
        low, high = low - rounding(data), high + rounding(data)
    return Findings(sums, sums.observed + sums.error, sums.observed, sums.error, low, high)


def _calibration(data: Dataset, names: pl.Series, tail: float) -> tuple[Findings, pl.DataFrame]:
    edges = _range_edges(data)
    totals = data.blocks.sum(partial(by_range, edges[1:-1], len(names)))
    count, whole = totals.shape[1], totals.sum(axis=1)
    # An error that is spread thinly shows only in wider ranges, so halves and the whole are tested
    # too. Merging ranges never raises the root mean square, so each bounds it from below.
    splits = [np.arange(parts) * count // parts for parts in sorted({1, min(2, count), count})]
    least = np.zeros(len(names))
    for starts in splits:
        merged = np.add.reduceat(totals, starts, axis=1)
        group, place = np.nonzero(merged[0].T)
        share = tail / (len(splits) * len(starts))
        parts = _means(data, merged[:, place, group], whole[:, 0], share)
        over_ranges = _root_mean_square(group, parts.sums.w)
        least = np.maximum(least, over_ranges(parts.least_error))
    most = over_ranges(np.maximum(-parts.low, parts.high))
    sums = ErrorSums.of(whole)
    found = Findings(
        sums, sums.observed + sums.error, sums.observed, over_ranges(parts.error), least, most
    )
    ends = {"range": place, "score_low": edges[place], "score_high": edges[place + 1]}
    return found, pl.DataFrame({"group": names[group], **ends, **_columns(data, parts)})


def _root_mean_square(group: np.ndarray, weights: Floats) -> Callable[[Floats], Floats]:
    total = np.bincount(group, weights)
    return lambda values: np.sqrt(np.bincount(group, weights * values**2) / total)


def _range_edges(data: Dataset) -> Floats:
    """The lowest score, cuts that give ranges of about equal weight, and the highest score."""
    count = int(np.clip(data.labels.effective_rows / FEWEST_ROWS + 1e-9, 2, _MOST_RANGES))
    span = Span(float(data.score_ranges.low[0]), float(data.score_ranges.high[0]))
    levels = np.arange(1, count) / count
    cuts = quantiles(data.blocks, lambda block: (block.score(0), block.weights()), levels, span)
    if span.low < span.high == cuts[-1]:  # Many rows tie at the top: set them apart from the rest.
        rest = data.blocks.sum(partial(_span_below, span.high))
        cuts = np.append(cuts, rest.high)
    return np.array([span.low, *np.unique(cuts[np.isfinite(cuts) & (cuts < span.high)]), span.high])


def _span_below(limit: float, block: Block) -> Span:
    scores = block.score(0)
    return Span.of(scores[(scores < limit) & (block.weights() > 0)])


def _columns(data: Dataset, found: Findings) -> dict[str, Any]:
    share, flagged = found.sums.w / data.weight, found.least_error > 0
    columns = {
        "rows": found.sums.rows.astype(np.int64),
        "share": share,
        "predicted": found.predicted,
        "observed": found.observed,
        "error": found.error,
        "low": found.low,
        "high": found.high,
        "violation": share * found.error**2,
        "flagged": flagged,
        "too_small": ~flagged & (found.sums.effective_rows < FEWEST_ROWS * (1 - 1e-9)),
    }
    if data.family.link != "log":
        return columns
    actual, expected = found.sums.wy, found.sums.wy + found.sums.we
    ratio = np.divide(actual, expected, out=np.where(actual > 0, np.inf, 1.0), where=expected > 0)
    return columns | {"actual": actual, "expected": expected, "ratio": ratio}


def _notes(data: Dataset, table: pl.DataFrame, exposed: bool) -> list[str]:
    notes = []
    if small := table["too_small"].sum():
        notes.append(
            f"{small:,} of {len(table):,} groups {'is' if small == 1 else 'are'} too small to "
            f"tell, with fewer than {FEWEST_ROWS} effective rows."
        )
    if not exposed and (effective := data.labels.effective_rows) < 0.99 * data.rows:
        notes.append(f"With their weights, the {data.rows:,} rows count as {effective:,.0f}.")
    return notes
