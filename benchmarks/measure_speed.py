"""`audit` against fairlearn's MetricFrame, and `multiplicity` against plain NumPy.

python -m benchmarks.measure_speed
"""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from fairlearn.metrics import MetricFrame

from benchmarks.timing import peak_megabytes, seconds, show
from concilia import audit, multiplicity
from tests.references import measure as naive

USUAL = (2, 5, 4, 6)


def words(rng, rows, levels):
    return pd.DataFrame(
        {
            f"x{place}": np.array([f"level {i}" for i in range(count)], object)[
                rng.integers(count, size=rows)
            ]
            for place, count in enumerate(levels)
        }
    )


def metric_frame(scores, labels, groups):
    return MetricFrame(
        metrics=lambda y, f: np.mean(f - y), y_true=labels, y_pred=scores, sensitive_features=groups
    ).by_group


def time_audit(rows, levels=USUAL, peer=False, **settings):
    rng = np.random.default_rng(0)
    scores, groups = rng.random(rows), words(rng, rows, levels)
    labels = (rng.random(rows) < scores).astype(float)
    run = partial(audit, scores, labels, groups, **settings)
    row = {"audit": next(iter(settings), "mean"), "rows": rows, "columns": len(levels)}
    row |= {"groups": len(run().table), "seconds": seconds(run)}
    if peer:
        theirs = seconds(partial(metric_frame, scores, labels, groups))
        row |= {"MetricFrame": theirs, "ratio": theirs / row["seconds"]}
    return row


def time_multiplicity(rows, models, layout="frame", levels=(), peer=False):
    rng = np.random.default_rng(0)
    scores = rng.random((models, rows))
    scores *= 0.3
    scores += 0.7 * rng.random(rows)
    matrix = np.ascontiguousarray(scores.T) if layout == "row-major array" else scores.T
    given = pl.DataFrame(list(scores)) if layout == "frame" else matrix
    run = partial(multiplicity, given, words(rng, rows, levels) if levels else None)
    row = {"rows": rows, "models": models, "input": layout, "groups": len(run().table)}
    row |= {"seconds": seconds(run), "peak MB": peak_megabytes(run)}
    if peer:
        theirs = seconds(partial(naive.multiplicity, matrix))
        row |= {"NumPy": theirs, "ratio": theirs / row["seconds"]}
    return row


def main():
    show(
        "audit, from pandas columns of text",
        [
            time_audit(10_000, peer=True),
            time_audit(1_000_000, peer=True),
            time_audit(1_000_000, quantile=0.9),
            time_audit(1_000_000, calibration=True),
            time_audit(1_000_000, (70, 70)),
            time_audit(1_000_000, (3,) * 20),
            time_audit(10_000_000),
        ],
    )
    show(
        "multiplicity",
        [
            time_multiplicity(10_000, 20, peer=True),
            time_multiplicity(1_000_000, 20, peer=True),
            time_multiplicity(1_000_000, 20, "row-major array", peer=True),
            time_multiplicity(1_000_000, 20, levels=USUAL),
            time_multiplicity(1_000_000, 200, "column-major array"),
            time_multiplicity(50_000_000, 2),
        ],
    )


if __name__ == "__main__":
    main()
