"""Parquet larger than memory, in units of one plain polars scan. Needs about 15 GB of disk.

python -m benchmarks.scale [MILLIONS OF ROWS ...]
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import polars as pl
from distributed import Client, LocalCluster

import concilia as cc
from benchmarks.processes import CONCILIA, run, scores
from benchmarks.timing import show

PAIR, AUDITED = ["m0", "m1", "y"], ["m0", "y", "sex", "region"]


def timed(work, repeats=2):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def scan(folder, columns):
    """Decodes every value: a plain sum could be answered from the files' statistics."""
    values = [pl.selectors.numeric().mean(), pl.selectors.string().str.len_bytes().sum()]
    return timed(
        lambda: pl.scan_parquet(folder).select(columns).select(values).collect(engine="streaming")
    )


def fit_pair(frame):
    return cc.Reconciler().fit(frame, "y")


def audit(frame):
    return cc.audit(frame, "y", groups=["sex", "region"])


def on_cluster(folder, workers, jobs):
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, memory_limit="8GB", **settings) as cluster,
        Client(cluster),
    ):
        for name, (job, columns) in jobs.items():
            job(dd.read_parquet(folder, columns=columns).partitions[:workers])  # Warms the workers.
            frame = dd.read_parquet(folder, columns=columns)
            yield f"{name}, Dask with {workers}", columns, timed(lambda: job(frame), 1), None


def measure(folder, out):
    jobs = {"Reconciler.fit": (fit_pair, PAIR), "audit": (audit, AUDITED)}
    for name, (job, columns) in jobs.items():
        frame = pl.scan_parquet(folder).select(columns)
        yield f"{name}, LazyFrame", columns, timed(lambda: job(frame)), None
    fitting = "reconcile", folder, "--label", "y", "--model", "m*", "--out", out
    auditing = (
        "audit",
        folder,
        "--label",
        "y",
        "--model",
        "m0",
        "--group",
        "sex",
        "--group",
        "region",
    )
    applying = "apply", out / "model.json", folder, "--out", out / "new.parquet"
    yield "concilia reconcile", PAIR, *run(CONCILIA, *fitting)
    yield (
        "concilia reconcile --method pairwise",
        PAIR,
        *run(CONCILIA, *fitting, "--method", "pairwise"),
    )
    yield "concilia audit", AUDITED, *run(CONCILIA, *auditing)
    yield "concilia apply", ["m1", *AUDITED], *run(CONCILIA, *applying)
    shutil.rmtree(out)
    for workers in (1, 2):
        yield from on_cluster(folder, workers, jobs)


def main(sizes=(20, 200)):
    with TemporaryDirectory() as temporary:
        folder = Path(temporary) / "scores"
        folder.mkdir()
        for millions in sizes:
            for part in range(len(list(folder.iterdir())), millions // 2):
                scores(2_000_000, part).write_parquet(folder / f"{part:04}.parquet")
            scans = {tuple(c): scan(folder, c) for c in (PAIR, AUDITED, ["m1", *AUDITED])}
            rows = [
                {
                    "job": job,
                    "seconds": seconds,
                    "scans": seconds / scans[*columns],
                    "peak MB": memory,
                }
                for job, columns, seconds, memory in measure(folder, Path(temporary) / "out")
            ]
            title = f"{millions} million rows; a scan of a pair takes {scans[*PAIR]:.2f} s"
            show(title, rows)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or (20, 200))
