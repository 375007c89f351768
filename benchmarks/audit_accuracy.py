"""How often the audit flags a true model, and how often it finds a planted bias.

python -m benchmarks.audit_accuracy [RUNS]
"""

import sys

import numpy as np

from benchmarks.timing import show
from concilia import audit
from tests.references.populations import PLANTED, TRUE_MODELS, WEIGHTS, attributes, planted

SIZES = [(100, 1), (300, 50), (5_000, 50), (5_000, 500)]


def false_alarms(name, weights, rows, groups, runs):
    draw, settings = TRUE_MODELS[name]
    rng = np.random.default_rng(rows)
    columns, flags = attributes(rng, rows, groups), 0
    for _ in range(runs):
        scores, labels = draw(rng, rows)
        weight = WEIGHTS[weights](rng, rows)
        flags += bool(audit(scores, labels, columns, sample_weight=weight, **settings).flagged)
    return 100 * flags / runs


def found(groups, weights, runs, **settings):
    rng, hits = np.random.default_rng(groups), 0
    for run in range(runs):
        scores, labels, columns = planted(rng, groups, bias=0.1 * (-1) ** run)
        weight = WEIGHTS[weights](rng, len(labels))
        hits += PLANTED in audit(scores, labels, columns, sample_weight=weight, **settings).flagged
    return 100 * hits / runs


def main(runs=200):
    show(
        f"Runs that find a bias of 0.1 in 700 of 20,000 rows, % of {runs}",
        [
            {"audit": kind, "weights": weights}
            | {f"{groups} groups": found(groups, weights, runs, **settings) for groups in (50, 500)}
            for kind, settings in [("mean", {}), ("calibration", {"calibration": True})]
            for weights in ["none", "1 to 10"]
        ],
    )
    show(
        f"Runs with any flag on a true model, % of {runs}, for weights: {' / '.join(WEIGHTS)}",
        [
            {"labels": name}
            | {
                f"{rows:,} rows, {groups} groups": " / ".join(
                    f"{false_alarms(name, weights, rows, groups, runs):.1f}" for weights in WEIGHTS
                )
                for rows, groups in SIZES
            }
            for name in TRUE_MODELS
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
