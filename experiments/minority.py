"""Section 4.3.2: one of two models answers at random for the second largest race (figure 4)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import concilia as cc
from experiments.figures import boxes, save_panels
from experiments.models import COMPARABLE, Predictions, model_set
from experiments.scoring import SETTINGS, brier
from experiments.tables import grouped, save_table
from experiments.tasks import GROUPS, Split

TASKS = tuple(task for task, groups in GROUPS.items() if "race" in groups)
METHODS = (
    *("sound input", "spoilt input", "mean"),
    *("Reconcile, sound model", "Reconcile, spoilt model", "Consensus", "Consensus with groups"),
)


def run(split: Split, cache: Path) -> Iterator[dict]:
    races = split.train["race"].value_counts().sort("count", "race", descending=True)
    majority, minority = races["race"][:2]
    models, random = model_set(split, cache, tolerance=1), np.random.default_rng(split.seed)
    rival = _rival_of_forest(models)
    validation, test = (
        {
            "sound": scores["forest"].to_numpy(),
            "spoilt": np.where(rows["race"] == minority, random.random(len(rows)), scores[rival]),
        }
        for scores, rows in [(models.validation, split.validation), (models.test, split.test)]
    )
    labels = models.validation_labels
    with_groups = cc.Consensus().fit(validation, labels, groups=split.validation[["race"]])
    answers = [
        *test.values(),
        cc.aggregate(test),
        *cc.Reconciler(**SETTINGS).fit(validation, labels).transform(test).T,
        cc.Consensus().fit(validation, labels).predict(test),
        with_groups.predict(test, groups=split.test[["race"]]),
    ]
    for group, race in [("minority", minority), ("majority", majority)]:
        members = (split.test["race"] == race).to_numpy()
        errors = brier(np.column_stack(answers), models.test_labels, members)
        yield {"group": group, "share": members.mean(), **dict(zip(METHODS, errors, strict=True))}


def _rival_of_forest(models: Predictions) -> str:
    """The first model of appendix C.2 that is about as accurate as the forest."""
    labels = models.validation_labels
    accuracy = np.mean((models.validation["forest"].to_numpy() > 0.5) == labels)
    between = (accuracy - COMPARABLE, accuracy + COMPARABLE)
    others = models.validation.drop("forest")
    return (cc.select_models(others, labels, score="accuracy", between=between) or others.columns)[
        0
    ]


def report(runs: pl.DataFrame, out: Path) -> None:
    table = grouped(runs, ["group", "task"], pl.col("share", *METHODS).mean())
    save_table(table.sort("group", descending=True, maintain_order=True), out, "minority")
    for (group,), part in runs.partition_by("group", as_dict=True).items():
        title = f"One model answers at random for the minority: the error on the {group}"
        axis = "Brier score on the group's test rows"
        save_panels(out, f"04_{group}", title, axis, part, boxes(METHODS))
