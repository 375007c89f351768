"""How far a set of models disagrees about the same rows. No labels are needed."""

import math
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs

from concilia.engine.block import Block
from concilia.engine.forks import check_polars_runs
from concilia.engine.kernels import Floats, floats
from concilia.errors import InputError, listing
from concilia.groups.grouping import EVERYONE
from concilia.inputs.dataset import check
from concilia.inputs.refusals import check_size
from concilia.inputs.schema import Inputs
from concilia.inputs.settings import check_epsilon, check_number
from concilia.inputs.table import Table, bind
from concilia.measure.pairs import MOST_PAIR_SUMS, PairMeasures
from concilia.measure.results import Summary, as_builtins
from concilia.measure.spread import BINS, Contested, RowMeasures, Spread, Totals, spread_of
from concilia.model.estimator import Result
from concilia.model.replay import replay
from concilia.stats.ties import GAP_SLACK, largest_first


@dataclass(frozen=True, eq=False, repr=False)
class Multiplicity(Result):
    """What `multiplicity` found. Shares and means are weighted; counts of rows are not.

    The measures of decisions are None without a threshold, and `capacity` is None unless the
    scores are probabilities.
    """

    models: tuple[str, ...]
    rows: int
    epsilon: float
    threshold: float | None
    baseline: str
    ambiguity: float  # The mean over rows of the highest score minus the lowest.
    discrepancy: float  # The largest mean |difference| of a pair.
    variance: Summary  # Over rows, of the variance of the models' scores.
    disagreement: Summary  # Over pairs, of the share of rows more than epsilon apart.
    capacity: float | None  # The mean Rashomon capacity.
    decision_ambiguity: float | None  # The share of rows whose decision depends on the model.
    decision_discrepancy: float | None  # The largest share on which one model flips the baseline.
    flipped_rows: int | None  # The count behind `decision_ambiguity`.
    table: pl.DataFrame  # The measures above for each group, the largest ambiguity first.
    pairs: pl.DataFrame  # first, second, distance, disagreement: the most distant first.
    flips: pl.DataFrame | None  # model, share: whose decision differs from the baseline's.
    contested: pl.DataFrame  # The rows with the widest ranges, and the models at their ends.
    histogram: pl.DataFrame  # low, high, share: of the rows' ranges.
    notes: tuple[str, ...]
    _inputs: Inputs
    _measures: RowMeasures

    def by_row(self, P: Any) -> Any:
        """Each row's `low`, `high`, `range`, `variance`, `capacity` and `flipped` (1 or 0).

        A polars frame, or a lazy frame of the input's kind for a LazyFrame or Dask input.
        """
        outputs = self._measures.outputs
        values = replay(bind(P, like=self._inputs), self._inputs, self._measures.fill, outputs)
        if isinstance(values, np.ndarray):
            return pl.DataFrame(dict(zip(outputs, values.T, strict=True)))
        return values

    def to_dict(self) -> dict[str, Any]:
        """Everything as builtins, ready for JSON."""
        return as_builtins(self)

    def __repr__(self) -> str:
        return (
            f"Multiplicity({len(self.models)} models: ambiguity={self.ambiguity:.4g}, "
            f"discrepancy={self.discrepancy:.4g})"
        )


def multiplicity(
    P: Any,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    epsilon: float | None = None,
    threshold: float | None = None,
    baseline: str | int | None = None,
    depth: int = 2,
    bounds: Any = None,
) -> Multiplicity:
    """Measure the disagreement among two or more models, overall and on every group.

    For scores f1, ..., fk of any real values, as in section 4.4 of the Reconcile paper:
    `ambiguity` is E[max fi − min fi], `discrepancy` is the largest E|fi − fj|, `variance` is that
    of a row's k scores, and a pair's `disagreement` is P(|fi − fj| > `epsilon`).

    A model decides yes when its score exceeds `threshold`, by default 0.5 for probabilities.
    `decision_ambiguity` and `decision_discrepancy` are what Marx, Calmon and Ustun (2020) call
    ambiguity and discrepancy, against `baseline`: a name or a position, by default the first
    model. `capacity` is Hsu and Calmon's (2022), from 1 (agreement) to 2 (scores of 0 and 1).

    >>> found = multiplicity({"a": [0.1, 0.4, 0.9, 0.7], "b": [0.1, 0.8, 0.7, 0.7]})
    >>> round(found.ambiguity, 3), found.decision_ambiguity, found.contested["row"].to_list()
    (0.15, 0.25, [1, 2])
    """
    table = bind(P, sample_weight=sample_weight, groups=groups)
    return multiplicity_of(
        table, epsilon=epsilon, threshold=threshold, baseline=baseline, depth=depth, bounds=bounds
    )


def multiplicity_of(
    table: Table,
    *,
    epsilon: float | None = None,
    threshold: float | None = None,
    baseline: str | int | None = None,
    depth: int = 2,
    bounds: Any = None,
) -> Multiplicity:
    check_polars_runs()
    models = table.roles.models
    base = _position(baseline, models)
    threshold = None if threshold is None else check_number("threshold", threshold)
    data = check(table, models=(2, None), labelled=False, bounds=bounds, depth=depth)
    check_size(table, data.score_ranges, 1e60)  # Fourth powers are summed.
    measures = RowMeasures(
        0.5 if threshold is None and data.probabilities else threshold, data.probabilities
    )
    epsilon, names = check_epsilon(epsilon, data.scale), data.grouping.names
    pair_measures = PairMeasures(
        epsilon * GAP_SLACK,
        math.inf if measures.threshold is None else measures.threshold,
        base,
        by_group=math.comb(len(models), 2) * len(names) <= MOST_PAIR_SUMS,
    )
    spread, pair_sums = data.blocks.sum(partial(_measure, measures, pair_measures, data.scale))

    totals = Totals(*spread.totals)
    distance, disagreement, flips = (sums / totals.weight[: sums.shape[1]] for sums in pair_sums)
    by_group = _by_group(names, totals, measures, distance, disagreement, flips)
    everyone, shares = by_group.row(0, named=True), disagreement[:, 0]
    contested = _contested(spread.contested, measures, models)
    decides = measures.threshold is not None
    return Multiplicity(
        models=models,
        rows=data.rows,
        epsilon=epsilon,
        threshold=measures.threshold,
        baseline=models[base],
        ambiguity=everyone["ambiguity"],
        discrepancy=everyone["discrepancy"],
        variance=_variance(spread, totals),
        disagreement=Summary(*(float(of(shares)) for of in (np.mean, np.std, np.min, np.max))),
        capacity=everyone.get("capacity"),
        decision_ambiguity=everyone.get("decision_ambiguity"),
        decision_discrepancy=everyone.get("decision_discrepancy"),
        flipped_rows=everyone.get("flipped_rows"),
        table=by_group[largest_first(totals.range / totals.weight)],
        pairs=_pairs(models, distance[:, 0], shares),
        flips=pl.DataFrame({"model": models, "share": flips[:, 0]}) if decides else None,
        contested=contested,
        histogram=_histogram(spread.histogram, data.scale, contested),
        notes=data.notes + (() if pair_measures.by_group else (_TOO_MANY_PAIRS,)),
        _inputs=structs.replace(data.inputs, grouping=EVERYONE),
        _measures=measures,
    )


_TOO_MANY_PAIRS = (
    f"Pairs of models times groups exceed {MOST_PAIR_SUMS:,}, so the measures that compare two "
    "models are given for everyone only."
)


def _measure(measures: RowMeasures, pair_measures: PairMeasures, scale: float, block: Block) -> Any:
    if not block.rows:
        return None
    scores = block.scores()
    return spread_of(measures, scale, block, scores), pair_measures.sums(block, scores)


def _position(baseline: Any, models: tuple[str, ...]) -> int:
    if baseline is None:
        return 0
    if isinstance(baseline, str) and baseline in models:
        return models.index(baseline)
    if isinstance(baseline, Integral) and 0 <= int(baseline) < len(models):
        return int(baseline)
    raise InputError(
        f"baseline must be a model's name ({listing(models)}) or its position, not {baseline!r}."
    )


def _by_group(
    names: tuple[str, ...],
    totals: Totals,
    measures: RowMeasures,
    distance: Floats,
    disagreement: Floats,
    flips: Floats,
) -> pl.DataFrame:
    def padded(values: Floats) -> pl.Series:
        return pl.Series(values).extend_constant(None, len(names) - len(values))

    columns = {
        "group": names,
        "rows": totals.rows.astype(np.int64),
        "share": totals.weight / totals.weight[0],
        "ambiguity": totals.range / totals.weight,
        "discrepancy": padded(distance.max(axis=0)),
        "variance": totals.variance / totals.weight,
        "disagreement": padded(disagreement.mean(axis=0)),
        "max_disagreement": padded(disagreement.max(axis=0)),
    }
    if measures.probabilities:
        columns["capacity"] = totals.capacity / totals.weight
    if measures.threshold is not None:
        columns["flipped_rows"] = totals.flipped_rows.astype(np.int64)
        columns["decision_ambiguity"] = totals.flipped / totals.weight
        columns["decision_discrepancy"] = padded(flips.max(axis=0))
    return pl.DataFrame(columns)


def _variance(spread: Spread, totals: Totals) -> Summary:
    mean = float(totals.variance[0] / totals.weight[0])
    excess = totals.squared_variance[0] / totals.weight[0] - mean**2
    std = math.sqrt(excess) if excess > 1e-11 * mean**2 else 0.0  # The rest is rounding.
    return Summary(mean, std, spread.variance.low, spread.variance.high)


def _pairs(models: tuple[str, ...], distance: Floats, disagreement: Floats) -> pl.DataFrame:
    names, (first, second) = pl.Series(models), np.triu_indices(len(models), 1)
    ends = {"first": names[first], "second": names[second]}
    frame = pl.DataFrame({**ends, "distance": distance, "disagreement": disagreement})
    return frame[largest_first(distance)]


def _contested(
    contested: Contested, measures: RowMeasures, models: tuple[str, ...]
) -> pl.DataFrame:
    scores, names = floats(contested.scores), pl.Series(models)
    values = np.empty((len(measures.outputs), len(contested.rows)))
    measures.fill(Block(start=0, rows=len(contested.rows), raw_scores=scores), values)
    return pl.DataFrame(
        {
            "row": contested.rows,
            **dict(zip(measures.outputs, values, strict=True)),
            "lowest_model": names[scores.argmin(axis=0)],
            "highest_model": names[scores.argmax(axis=0)],
        }
    )


def _histogram(weights: Floats, scale: float, contested: pl.DataFrame) -> pl.DataFrame:
    edges = np.linspace(0, scale, BINS + 1)
    edges[-1] = contested["range"].to_numpy().max(initial=scale)  # The last bin takes the rest.
    return pl.DataFrame({"low": edges[:-1], "high": edges[1:], "share": weights / weights.sum()})
