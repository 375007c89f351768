"""Section 4.2: Algorithm 1 on pairs of comparable models that disagree (figures 2 and 7)."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

import concilia as cc
from experiments.figures import boxes, save_panels
from experiments.models import ALPHA, disagreement, pairs
from experiments.scoring import SETTINGS, brier, consensus
from experiments.tables import by_task, grouped, paired_test, save_table
from experiments.tasks import Split


def run(split: Split, cache: Path) -> Iterator[dict]:
    for pair in pairs(split, cache):
        model = cc.Reconciler(**SETTINGS).fit(pair.validation, pair.validation_labels)
        patched, labels = model.transform(pair.test), pair.test_labels
        before, after = brier(pair.test, labels), brier(patched, labels)
        claims = model.certificate_
        yield {
            "origin": pair.origin,
            "pair": " and ".join(pair.test.columns),
            "rounds": model.transcript_.height,
            "bound": claims.filter(claim="rounds at most")["bound"].item(),
            "theorem_holds": claims["holds"].all(),
            "disagreement_before": disagreement(pair.test),
            "disagreement_after": disagreement(patched),
            "brier_before": before.mean(),
            "brier_after": after.mean(),
            "a_model_got_worse": bool((after > before * (1 + 1e-9)).any()),
            "better input": before.min(),
            "mean": brier(cc.aggregate(pair.test), labels),
            "Reconcile": brier(model.predict(pair.test), labels),
            "Consensus": consensus(pair),
        }


def report(runs: pl.DataFrame, out: Path) -> None:
    rounds, left = pl.col("rounds"), pl.col("disagreement_after")
    summaries = [
        pl.col("^disagreement_.*$", "^brier_.*$", "rounds").median(),
        rounds.min().alias("fewest_rounds"),
        rounds.max().alias("most_rounds"),
        pl.col("bound").min().alias("lowest_bound"),
        pl.col("bound").max().alias("highest_bound"),
        pl.col("theorem_holds", "a_model_got_worse").mean(),
        (left == 0).mean().alias("none_left"),
        (left < ALPHA).mean().alias("under_alpha"),
    ]
    save_table(by_task(runs, *summaries), out, "pairs")
    save_table(grouped(runs, ["origin"], *summaries), out, "pairs_by_origin")

    methods, better = pl.col("mean", "Reconcile", "Consensus"), pl.col("better input")
    gains = by_task(
        runs,
        (-(methods - better) / better).mean().name.suffix("_gain"),
        (methods > better * (1 + 1e-9)).mean().name.suffix("_worse"),
    )
    save_table(gains, out, "pairs_against_the_better_input")
    # The pairs of a split share their rows, so the split is the unit of the test.
    splits = runs.group_by("task", "seed", maintain_order=True).agg(methods.mean())
    test = paired_test(splits["Consensus"] - splits["Reconcile"])
    save_table(pl.DataFrame([test]), out, "pairs_consensus_minus_reconcile")
    _draw(runs, out)


def _draw(runs: pl.DataFrame, out: Path) -> None:
    figures = {
        "02_disagreement": (
            "Disagreement before and after",
            "Share of test rows more than 0.2 apart (Consensus leaves none)",
            boxes({"inputs": "disagreement_before", "Reconcile": "disagreement_after"}),
        ),
        "07_brier": (
            "Error before and after",
            "Brier score on the test rows",
            boxes(
                {
                    "both inputs": "brier_before",
                    "Reconcile, both models": "brier_after",
                    "better input": "better input",
                    "Reconcile, survivor": "Reconcile",
                    "Consensus": "Consensus",
                }
            ),
        ),
        "rounds": (
            "Rounds against the bound of Theorem 3.1",
            "Rounds",
            boxes({"Reconcile": "rounds", "bound": "bound"}, log=True),
        ),
    }
    for name, (title, axis, draw) in figures.items():
        save_panels(out, name, title, axis, runs, draw, height=1.6 if name == "07_brier" else 1.1)
