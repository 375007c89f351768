"""Section 4.4: four ways to a set of models that agree (tables 2 and 3, figures 10 and 11)."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import concilia as cc
from experiments.figures import boxes, save_panels
from experiments.models import EPSILON, model_set
from experiments.scoring import SETTINGS, brier
from experiments.tables import grouped, save_table
from experiments.tasks import Split

STRATEGIES = {f"Reconcile ({strategy})": strategy for strategy in "abcd"}
SETS = ("inputs", *STRATEGIES, "Consensus")


def run(split: Split, cache: Path) -> Iterator[dict]:
    models = model_set(split, cache)
    methods = {
        name: cc.ClassReconciler(strategy, random_state=split.seed, **SETTINGS)
        for name, strategy in STRATEGIES.items()
    }
    yield {"set": "inputs"} | _measures(models.test.to_numpy(), models.test_labels)
    for name, method in (methods | {"Consensus": cc.Consensus(bounds=(0, 1))}).items():
        scores = method.fit(models.validation, models.validation_labels).predict(models.test)
        yield {"set": name} | _measures(scores.reshape(len(scores), -1), models.test_labels)


def _measures(scores: np.ndarray, labels: np.ndarray) -> dict:
    members = scores.shape[1]
    # A set of one is measured against itself.
    found = cc.multiplicity(scores if members > 1 else scores.repeat(2, axis=1), epsilon=EPSILON)
    return {
        "members": members,
        "brier": brier(scores, labels).mean(),
        "ambiguity": found.ambiguity,
        "discrepancy": found.discrepancy,
        **{f"disagreement_{key}": value for key, value in found.disagreement._asdict().items()},
        **{f"variance_{key}": value for key, value in found.variance._asdict().items()},
    }


def report(runs: pl.DataFrame, out: Path) -> None:
    save_table(grouped(runs, ["set"], pl.exclude("task", "seed").mean()), out, "classes")
    for name, measure in [("table_2", "ambiguity"), ("table_3", "discrepancy")]:
        save_table(_tukey(runs, measure), out, f"{name}_tukey_{measure}")
    figures = {
        "10_disagreement": ("Disagreement, over the pairs of a set", "^disagreement_.*$"),
        "11_variance": ("Variance of a set's scores, over the test rows", "^variance_.*$"),
        "classes": ("Multiplicity and error of each set", "^(ambiguity|discrepancy|brier)$"),
    }
    keys = ["task", "seed", "set"]
    for name, (title, measures) in figures.items():
        long = runs.select(*keys, measures).unpivot(index=keys, variable_name="measure")
        wide = long.pivot("set", values="value").with_columns(
            pl.col("measure").str.replace("_", ", ")
        )
        save_panels(out, name, title, "All tasks and repeats", wide, boxes(SETS), by="measure")


def _tukey(runs: pl.DataFrame, measure: str) -> pl.DataFrame:
    """Consensus is left out: its zeros would shrink the pooled variance."""
    names = SETS[:-1]
    test = stats.tukey_hsd(*(runs.filter(set=name)[measure].to_numpy() for name in names))
    interval = test.confidence_interval()
    return pl.DataFrame(
        {
            "first": names[pair[0]],
            "second": names[pair[1]],
            "difference": test.statistic[pair],
            "low": interval.low[pair],
            "high": interval.high[pair],
            "p": test.pvalue[pair],
        }
        for pair in combinations(range(len(names)), 2)
    )
