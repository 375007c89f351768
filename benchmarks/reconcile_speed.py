"""Reconciler against plain NumPy and against reading its columns, checks of the input included.

python -m benchmarks.reconcile_speed
"""

import numpy as np

import concilia as cc
from benchmarks.containers import CONTAINERS
from benchmarks.timing import peak_megabytes, seconds, show
from tests.references import reconcile as naive
from tests.samples import predictions


def against_numpy(rows, **settings):
    P, y = predictions(rows)
    model = cc.Reconciler(**settings).fit(P, y)
    patches = [(r.above, r.patched, r.shift) for r in model.model_.steps[0].match.rounds]
    fit = seconds(lambda: cc.Reconciler(**settings).fit(P, y))
    replay = seconds(lambda: model.transform(P))
    return {
        "rows": f"{rows:,}",
        "α, ε": f"{model.alpha:g}, {model.epsilon_:g}",
        "rounds": len(patches),
        "fit ms": 1000 * fit,
        "× NumPy": seconds(lambda: naive.fit(*P.values(), y, **settings)) / fit,
        "reads": fit / seconds(lambda: [column.sum() for column in (*P.values(), y)]),
        "replay ms": 1000 * replay,
        "replay × NumPy": seconds(lambda: naive.replay(*P.values(), patches, model.epsilon_))
        / replay,
        "memory / input": peak_megabytes(lambda: cc.Reconciler(**settings).fit(P, y))
        / (24e-6 * rows),
    }


def in_container(name, P, y):
    scores, labels = CONTAINERS[name](P), y.astype(np.float32) if "32" in name else y
    model = cc.Reconciler().fit(scores, labels)
    size = len(y) * (12e-6 if "32" in name else 24e-6)
    return {
        "container": name,
        "fit ms": 1000 * seconds(lambda: cc.Reconciler().fit(scores, labels)),
        "replay ms": 1000 * seconds(lambda: model.transform(scores)),
        "memory / input": peak_megabytes(lambda: cc.Reconciler().fit(scores, labels)) / size,
    }


def main():
    rows = [against_numpy(size) for size in (10_000, 100_000, 1_000_000, 10_000_000)]
    rows.append(against_numpy(10_000_000, alpha=0.001, epsilon=0.02))
    show("Reconciler against plain NumPy", rows)
    P, y = predictions(10_000_000)
    show("Ten million rows by container", [in_container(name, P, y) for name in CONTAINERS])


if __name__ == "__main__":
    main()
