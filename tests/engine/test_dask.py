import json
import os
import signal
import subprocess
import sys

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import concilia as cc
from concilia.cli import app
from concilia.engine.dask_blocks import DaskBlocks
from tests import fits
from tests.fits import GROUPS, MODELS

FRAME = pd.DataFrame(fits.columns())
FRAME.loc[2960:, "region"] = "island"  # A level of the last partition alone.
PARTS = [FRAME[start:stop] for start, stop in [(0, 10), (10, 10), (10, 2200), (2200, 3000)]]


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, processes=True, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, part in enumerate(PARTS):
        part.to_parquet(folder / f"{number}.parquet", index=False)
    return folder


@pytest.fixture
def frame(client):
    return dd.from_map(pd.DataFrame.copy, PARTS)


@pytest.mark.parametrize(
    "name", [name for name in fits.FITS if name not in ("means_iterative", "means_rates")]
)
def test_a_cluster_gives_the_answers_of_memory(name, frame):
    predictions = fits.fit(name, frame).predict(frame)
    assert predictions.npartitions == len(PARTS)
    assert_allclose(predictions.compute(), fits.fit(name, FRAME).predict(FRAME), atol=1e-7, rtol=0)


def test_the_measures_take_dask_series_and_frames(frame):
    for table in (
        lambda rows: cc.audit(rows["m0"], rows["y"], rows[GROUPS]).table,
        lambda rows: cc.multiplicity({"a": rows["m0"], "b": 1 - rows["m1"]}, rows[GROUPS]).table,
    ):
        assert_frame_equal(table(frame), table(FRAME), abs_tol=1e-7, rel_tol=0)


def test_predictions_line_up_with_a_frame_whose_partitions_dask_merges(client, folder):
    frame, model = dd.read_parquet(folder), fits.fit("pair", FRAME)
    drawn = cc.aggregate(frame[MODELS], "randomized")
    both = frame.assign(prediction=model.predict(frame), drawn=drawn).compute()
    assert_allclose(both["prediction"], model.predict(FRAME))
    assert_allclose(both["drawn"], cc.aggregate(FRAME[MODELS], "randomized"))


def test_what_cannot_run_says_why(frame):
    with pytest.raises(cc.InputError, match="in memory"):
        cc.CateReconciler().fit(frame[MODELS], frame["gain"], frame["treatment"], frame[GROUPS])
    with pytest.raises(cc.InputError, match="same way"):
        cc.Reconciler().fit(frame[MODELS], FRAME["y"])
    with pytest.raises(cc.InputError, match="partitioned differently"):
        cc.Reconciler().fit(frame[MODELS], frame["y"].repartition(npartitions=2))
    with pytest.raises(cc.InputError, match="frames and series"):
        cc.aggregate(frame[MODELS].to_dask_array())


def test_the_command_line_takes_a_scheduler(client, folder, tmp_path):
    arguments = ["reconcile", str(folder), "--label", "y", "--model", "m*", "--group", "region"]
    arguments += ["--out", str(tmp_path), "--json"]
    local = CliRunner().invoke(app, arguments)
    remote = CliRunner().invoke(app, [*arguments, "--scheduler", client.scheduler.address])
    tables = [pl.DataFrame(json.loads(r.stdout)["held_out"]["methods"]) for r in (local, remote)]
    assert_frame_equal(*tables, abs_tol=1e-7, rel_tol=0)


def test_a_worker_killed_during_a_fit_changes_nothing(client, frame, monkeypatch):
    store, victims = DaskBlocks.filter, []

    def store_then_kill(self, kernel):
        stored = store(self, kernel)
        if not victims:  # The worker that holds the most stored rows.
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            victims.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(victims[0], signal.SIGKILL)
        return stored

    monkeypatch.setattr(DaskBlocks, "filter", store_then_kill)
    predictions = fits.fit("sequential", frame).predict(FRAME)
    assert victims[0] not in client.run(os.getpid).values()
    assert_allclose(predictions, fits.fit("sequential", FRAME).predict(FRAME), atol=1e-7, rtol=0)


def test_without_dask_the_rest_works_and_the_cluster_says_how_to_install(folder, tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["dask", "distributed", "pandas", "pyarrow"]))
from concilia.cli import app
arguments = ["reconcile", {str(folder)!r}, "--label", "y", "--model", "m*", "--group", "sex"]
arguments += ["--out", {str(tmp_path)!r}]
app(arguments, standalone_mode=False)
app([*arguments, "--scheduler", "127.0.0.1:1"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "Did it help?" in done.stdout) == (2, True)
    assert 'pip install ".[dask]"' in done.stderr
