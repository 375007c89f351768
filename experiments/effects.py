"""Section 6: pairs of estimates of the effect in each leaf of a causal tree (figures 5, 12-14)."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

import concilia as cc
from experiments.estimators import LEARNERS, Estimators
from experiments.figures import boxes, save_panels
from experiments.models import COMPARABLE, disagreement
from experiments.scoring import brier
from experiments.tables import grouped, paired_test, save_table
from experiments.trials import Trial

STUDIES = ("twins", "national_study", "twins_confounded")
ALPHA, EPSILON = 0.01, 0.04
CATE_METHODS = {
    "Algorithm 2": "difference_in_means",
    "Reconcile on scores": "pairwise",
    "Consensus": "consensus",
}
METHODS = ("better input", "mean", "constant", "Reconcile on leaves", *CATE_METHODS)


def candidates(estimators: Estimators) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each pair's origin and name, and its two estimates for each leaf."""
    leaves = estimators.leaves()

    def by_leaf(*estimates: np.ndarray) -> np.ndarray:
        return np.column_stack([_leaf_means(leaves, values)[0] for values in estimates])

    for names in combinations(LEARNERS, 2):
        yield "model types", " and ".join(names), by_leaf(*map(estimators.effects, names))
    for name in LEARNERS:
        yield "training rows", name, by_leaf(*(estimators.effects(name, half) for half in (1, 2)))


def run(trial: Trial, cache: Path) -> Iterator[dict]:
    estimators = Estimators(trial, cache)
    leaves, validation, test = estimators.leaves(), trial.part("validation"), trial.part("test")
    evidence = estimators.evidence().filter(validation).to_dict()
    # The paper's labels: in each leaf with both arms, the treated minus the controls.
    (control, controls), (treated, cases) = (
        _leaf_means(leaves, trial.outcome, validation & (trial.treatment == arm)) for arm in (0, 1)
    )
    labels, weights = treated - control, (controls + cases) * (controls * cases > 0)
    truth = trial.rows["effect"].to_numpy() if "effect" in trial.rows else estimators.scores()
    # A baseline that ignores the estimators: everyone gets the average effect.
    constant = np.full(len(labels), estimators.scores()[validation].mean())
    target, sizes = _leaf_means(leaves, truth, test)

    for origin, name, pair in candidates(estimators):
        comparable = np.ptp(brier(pair, labels, weights)) <= COMPARABLE
        if not comparable or disagreement(pair, EPSILON, weights) < ALPHA:
            continue
        model = cc.Reconciler(ALPHA, EPSILON).fit(pair, labels, sample_weight=weights)
        patched = model.transform(pair)
        before, after = brier(pair, target, sizes), brier(patched, target, sizes)
        answers = {"mean": cc.aggregate(pair), "constant": constant}
        answers["Reconcile on leaves"] = model.predict(pair)
        for label, method in CATE_METHODS.items():
            answers[label] = _settle(method, pair, leaves[validation], evidence)
        yield {
            "origin": origin,
            "pair": name,
            "leaves": len(pair),
            "rounds": model.transcript_.height,
            "disagreement_before": disagreement(pair, EPSILON, sizes),
            "disagreement_after": disagreement(patched, EPSILON, sizes),
            "brier_before": before.mean(),
            "brier_after": after.mean(),
            "a_model_got_worse": bool((after > before * (1 + 1e-9)).any()),
            "better input": before.min(),
            **{k: None if v is None else brier(v, target, sizes) for k, v in answers.items()},
        }


def _leaf_means(
    leaves: np.ndarray, values: np.ndarray, rows: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the chosen rows in each leaf, or 0 if there are none, and their count."""
    counts = np.bincount(leaves, np.broadcast_to(rows, len(leaves)))
    return np.bincount(leaves, values * rows) / np.maximum(counts, 1), counts


def _settle(method: str, pair: np.ndarray, leaves: np.ndarray, evidence: dict) -> np.ndarray | None:
    model = cc.CateReconciler(method, alpha=ALPHA, epsilon=EPSILON)
    try:
        return model.fit(pair[leaves], **evidence).predict(pair)
    except cc.InputError:
        if method == "difference_in_means":  # It went round in a cycle, or met one arm alone.
            return None
        raise


def report(runs: pl.DataFrame, out: Path) -> None:
    runs = runs.cast({"Algorithm 2": pl.Float64})
    rounds = pl.col("rounds")
    summary = grouped(
        runs,
        ["task"],
        pl.col("leaves", "^disagreement_.*$", "^brier_.*$", "rounds").median(),
        pl.col("a_model_got_worse").mean(),
        fewest_rounds=rounds.min(),
        most_rounds=rounds.max(),
        none_left=(pl.col("disagreement_after") == 0).mean(),
        algorithm_2_refused=pl.col("Algorithm 2").is_null().mean(),
    )
    save_table(summary, out, "effects")
    excess = pl.col(METHODS[1:]) - pl.col("better input")
    splits = runs.group_by("task", "seed", maintain_order=True).agg(excess.mean())
    tests = [
        {"task": task, "method": method} | paired_test(part[method])
        for (task,), part in splits.partition_by("task", as_dict=True).items()
        for method in METHODS[1:]
    ]
    save_table(pl.DataFrame(tests), out, "effects_minus_the_better_input")
    _draw(runs, out)


def _draw(runs: pl.DataFrame, out: Path) -> None:
    stages = [("inputs", "disagreement_before"), ("Reconcile", "disagreement_after")]
    shares = {
        f"{origin}: {stage}": pl.when(origin=origin).then(column)
        for origin in ("model types", "training rows")
        for stage, column in stages
    }
    title, axis = "Disagreement about effects", "Share of test rows more than 0.04 apart"
    save_panels(out, "05_12_effects_disagreement", title, axis, runs, boxes(shares), height=1.6)

    errors = {"both inputs": "brier_before", "Reconcile, both models": "brier_after"}
    title, axis = "Error of the effects before and after", "Brier score on the test leaves"
    save_panels(out, "13_14_effects_brier", title, axis, runs, boxes(errors), height=1.1)

    excess = {method: pl.col(method) - pl.col("better input") for method in METHODS[1:]}
    title = "Error of the effects beyond the better input's"
    axis = "Difference in Brier score on the test leaves (below 0 is better)"
    save_panels(out, "effects_methods", title, axis, runs, boxes(excess))
