"""Section 4.3: one answer from a set of models (table 1, figure 8), and the effect of the order."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from experiments.figures import boxes, save_panels
from experiments.models import model_set
from experiments.scoring import baseline, brier, consensus, sequential
from experiments.tables import by_task, grouped, paired_test, save_table
from experiments.tasks import Split

BASELINES = ("mode", "randomized", "random_model", "mean")
METHODS = (*BASELINES, "best input", "Reconcile", "Reconcile, best first", "Consensus")
ORDERS = 10


def run(split: Split, cache: Path) -> Iterator[dict]:
    models = model_set(split, cache)
    orders = [sequential(models, seed=ORDERS * split.seed + order) for order in range(ORDERS)]
    best = brier(models.validation, models.validation_labels).argmin()
    yield {
        "models": models.test.width,
        **{method: baseline(models, method) for method in BASELINES},
        "best input": brier(models.test, models.test_labels)[best],
        "Reconcile": orders[0],
        "Reconcile, best first": sequential(models, "best_first"),
        "Consensus": consensus(models),
        "best_order": np.min(orders),
        "worst_order": np.max(orders),
    }


def report(runs: pl.DataFrame, out: Path) -> None:
    runs = runs.cast({"mode": pl.Float64})
    save_table(grouped(runs, ["task"], pl.col("models", *METHODS).mean()), out, "aggregation")
    tests = [
        {"method": method, "minus": other} | paired_test(runs[method] - runs[other])
        for method in ("Reconcile", "Consensus")
        for other in METHODS
        if other not in (method, "Consensus")
    ]
    save_table(pl.DataFrame(tests), out, "table_1_paired_tests")
    spread = pl.col("worst_order") - pl.col("best_order")
    orders = by_task(
        runs,
        pl.col("best_order", "worst_order", "Reconcile, best first", "Consensus").mean(),
        spread=spread.mean(),
        widest_spread=spread.max(),
        order_matters=(spread > 1e-9).mean(),
        best_input_unchanged=((pl.col("Reconcile") - pl.col("best input")).abs() < 1e-9).mean(),
    )
    save_table(orders, out, "order")
    title, axis = "One answer from a set of models", "Brier score on the test rows"
    save_panels(out, "08_aggregation", title, axis, runs, boxes(METHODS), height=2.2)
