"""Every public function, through every container and the command line, beside a plain baseline.

python -m benchmarks.everything [ROWS ...]

The baseline is one pandas group-by mean of the columns for a job with groups, and otherwise one
NumPy sum of each column. The peers have their own scripts.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

import concilia as cc
from benchmarks.containers import CONTAINERS, matrix
from benchmarks.processes import CONCILIA, run, scores
from benchmarks.timing import peak_megabytes, seconds, show

MODELS, GROUPS = [f"m{model}" for model in range(5)], ["sex", "region", "age"]


def table(rows):
    random = np.random.default_rng(7)
    return scores(rows, seed=7, models=len(MODELS)).with_columns(
        age=random.integers(18, 90, rows),
        w=random.uniform(0.2, 2, rows),
        t=random.integers(2, size=rows),
        days=pl.col("m1") * 9 + random.gamma(2, size=rows),
    )


def jobs(frame, wrap):
    """By name: the call, and whether it has groups. Every fit and measure is weighted."""
    P, f = (wrap({name: frame[name].to_numpy() for name in names}) for names in (MODELS, ["m0"]))
    y, days, t, w = (frame[name].to_numpy() for name in ("y", "days", "t", "w"))
    groups = frame[GROUPS]
    if wrap is CONTAINERS["pandas"]:
        groups = groups.to_pandas()
    elif wrap is CONTAINERS["Arrow"]:
        groups = groups.to_arrow()
    grouped = {"groups": groups, "sample_weight": w}
    yield "multiplicity", lambda: cc.multiplicity(P, **grouped), True
    yield "audit", lambda: cc.audit(f, y, **grouped), True
    yield "aggregate", lambda: cc.aggregate(P), False
    yield "select_models", lambda: cc.select_models(P, y, sample_weight=w), False
    fits = {
        cc.Reconciler: ((P, y), {"sample_weight": w}),
        cc.ClassReconciler: ((P, y), {"sample_weight": w}),
        cc.Consensus: ((P, y), grouped),
        cc.GroupMeanCalibrator: ((f, y), grouped),
        cc.Multicalibrator: ((f, y), grouped),
        cc.GroupQuantileCalibrator: ((f, days), grouped),
        cc.GroupIntervals: ((f, days), grouped),
        cc.CateReconciler: ((P, days, t), {"propensity": 0.5, "sample_weight": w}),
    }
    for kind, (data, more) in fits.items():
        model = kind()
        yield f"{kind.__name__}.fit", lambda: model.fit(*data, **more), "groups" in more
        yield (
            f"{kind.__name__}.predict",
            lambda: model.predict(data[0], more.get("groups")),
            "groups" in more,
        )
    if wrap is matrix:
        for kind, member in (
            (cc.ReconciledClassifier, LogisticRegression),
            (cc.ReconciledRegressor, LinearRegression),
        ):
            members = [
                (f"m{k}", FrozenEstimator(member().fit(P[k::20][:50], y[k::20][:50])))
                for k in (0, 1)
            ]
            yield f"{kind.__name__}.fit", lambda: kind(members).fit(P, y), False


def in_python(frame):
    pandas, budget = frame.to_pandas(), {"budget": 0.2, "most": 10}
    baselines = {
        True: seconds(lambda: pandas.groupby(GROUPS)[[*MODELS, "y"]].mean(), **budget),
        False: seconds(
            lambda: [pandas[name].to_numpy().sum() for name in (*MODELS, "w")], **budget
        ),
    }
    rows = {}
    for container, wrap in CONTAINERS.items():
        for name, job, has_groups in jobs(frame, wrap):
            row, took = rows.setdefault(name, {"job": name}), seconds(job, **budget)
            if "baselines" not in row:
                row |= {"baselines": took / baselines[has_groups], "peak MB": peak_megabytes(job)}
            row[container] = 1000 * took
    return list(rows.values())


def in_commands(frame, folder):
    frame.write_parquet(path := folder / "scores.parquet")
    common = [path, "--weight", "w", *(word for name in GROUPS for word in ("--group", name))]
    commands = {
        "measure": ["--model", "m*"],
        "audit": ["--model", "m0", "--label", "y"],
        "calibrate": ["--model", "m0", "--label", "y", "--out", folder],
        "effects": [
            "--model",
            "m*",
            "--label",
            "days",
            "--treatment",
            "t",
            "--propensity",
            "0.5",
            "--out",
            folder,
        ],
        "reconcile": ["--model", "m*", "--label", "y", "--out", folder],
    }
    lines = {name: [*common, *options] for name, options in commands.items()}
    lines["apply"] = [folder / "model.json", path, "--out", folder / "new.parquet"]
    measured = {
        name: run(CONCILIA, name, *line, repeats=1 + (len(frame) < 10**6))
        for name, line in lines.items()
    }
    return [
        {"command": name, "seconds": s, "peak MB": memory} for name, (s, memory) in measured.items()
    ]


def main(sizes=(1000, 100_000, 10_000_000)):
    for wrap in CONTAINERS.values():  # A slow first run would stand alone, compiling and all.
        for _, job, _ in jobs(table(1000), wrap):
            job()
    for rows in sizes:
        frame = table(rows)
        show(f"{rows:,} rows, in milliseconds", in_python(frame))
        with TemporaryDirectory() as folder:
            show(f"{rows:,} rows, from Parquet", in_commands(frame, Path(folder)))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or (1000, 100_000, 10_000_000))
