"""Section 4.3.1: the models of a set give way, one by one, to random scores (figures 3 and 9)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from experiments.figures import ORANGE, colour, save_panels
from experiments.models import model_set
from experiments.scoring import baseline, consensus, sequential
from experiments.tables import grouped, save_table
from experiments.tasks import Split

METHODS = ("mode", "mean", "Reconcile", "Consensus")


def run(split: Split, cache: Path) -> Iterator[dict]:
    models, random = model_set(split, cache), np.random.default_rng(split.seed)
    names = random.permutation(models.test.columns).tolist()
    for replaced in range(len(names) + 1):
        if replaced:
            validation, test = (
                part.with_columns(pl.Series(names[replaced - 1], random.random(len(part))))
                for part in (models.validation, models.test)
            )
            models = replace(models, validation=validation, test=test)
        yield {
            "models": len(names),
            "replaced": replaced,
            "mode": baseline(models, "mode"),
            "mean": baseline(models, "mean"),
            "Reconcile": sequential(models),
            "Consensus": consensus(models),
        }


def report(runs: pl.DataFrame, out: Path) -> None:
    runs = runs.cast({"mode": pl.Float64})
    models, replaced = pl.col("models"), pl.col("replaced")
    stages = {
        "none": replaced == 0,
        "one": replaced == 1,
        "half": replaced == models // 2,
        "all but one": replaced == models - 1,
        "all": replaced == models,
    }
    staged = pl.concat(
        runs.filter(rows).with_columns(replaced=pl.lit(stage)) for stage, rows in stages.items()
    )
    means = pl.col(METHODS).mean()
    # Over the tasks that have a mode, so that the columns can be compared.
    save_table(grouped(staged.drop_nulls("mode"), ["replaced"], means), out, "robustness")
    save_table(grouped(staged, ["task", "replaced"], means), out, "robustness_by_task")

    axis = "Share of the models replaced by random scores"
    title = "Brier score on the test rows as models turn random"
    first = runs.filter(pl.col("seed") == 0)
    save_panels(out, "03_robustness_one_run", title, axis, first, _curves, share_y=False)
    title = f"{title}: the mean of the repeats"
    save_panels(out, "09_robustness", title, axis, runs, _curves, share_y=False)


def _curves(axes: Axes, runs: pl.DataFrame) -> None:
    """Sets differ in size, so each repeat's curve is read off at the same shares."""
    shares = np.linspace(0, 1, 121)
    for method in METHODS:
        curves = [
            np.interp(shares, repeat["replaced"] / repeat["models"], repeat[method].to_numpy())
            for repeat in runs.partition_by("seed")
        ]
        hue = ORANGE if method == "mode" else colour(method)
        axes.plot(shares, np.mean(curves, axis=0), color=hue, linewidth=1.8, label=method)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
