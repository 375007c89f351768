import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from datetime import datetime
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import concilia as cc
from concilia.cli import app
from concilia.engine.block import Block
from concilia.stats.sampling import uniforms
from tests import fits

FRAME = pl.DataFrame(fits.columns(1500)).with_columns(id=pl.int_range(1500).cast(str).str.zfill(5))
RECONCILE = "reconcile scores.csv --label y --model m0 --model m1 --method pairwise --out fit"
COMMAND = [sys.executable, "-c", "from concilia.cli import main; main()"]


@pytest.fixture(autouse=True)
def scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.write_csv("scores.csv")


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_the_saved_model_sees_all_rows_and_the_figures_only_unseen_ones(no_charts):
    summary = json.loads(run(f"{RECONCILE} --json").stdout)
    assert summary == json.loads(Path("fit/summary.json").read_text())
    P, y = FRAME["m0", "m1"].to_numpy(), FRAME["y"].to_numpy()
    assert_allclose(cc.load("fit/model.json").transform(P), cc.Reconciler().fit(P, y).transform(P))

    held = uniforms(0, Block(start=0, rows=len(y), raw_scores=[])) < 0.3
    after = cc.Reconciler().fit(P[~held], y[~held]).transform(P[held])
    matches = pl.DataFrame(summary["held_out"]["matches"])
    assert_allclose(matches["brier_before"], np.mean((P[held].T - y[held]) ** 2, axis=1))
    assert_allclose(matches["brier_after"], np.mean((after.T - y[held]) ** 2, axis=1))
    assert matches["disagreement_after"][0] == pytest.approx(np.mean(abs(np.diff(after)) > 0.2))
    assert summary["record"]["held_out"] == held.sum()


def test_the_default_is_consensus_beside_its_rivals(no_charts):
    result = run("reconcile scores.csv --label Y --model m* --group region --weight w --out fit")
    assert isinstance(cc.load("fit/model.json"), cc.Consensus)
    for words in ("Did it help? Yes", "Algorithm 1", "mean of the models", "m2", "region = "):
        assert words in result.stdout


def test_a_gain_within_noise_is_called_so(no_charts):
    FRAME.with_columns(m1=pl.col("m0") * 0.999).write_csv("scores.csv")
    findings = json.loads(run(f"{RECONCILE} --json").stdout)["findings"]
    assert "That is within noise." in findings["Did it help?"]


@pytest.mark.parametrize(
    ("line", "estimator", "columns"),
    [
        ("calibrate --label y --model m0", "Multicalibrator", ["prediction"]),
        (
            "calibrate --label y --model m0 --means --solver exact",
            "GroupMeanCalibrator",
            ["prediction"],
        ),
        (
            "calibrate --label days --model m0 --quantile 0.8",
            "GroupQuantileCalibrator",
            ["prediction"],
        ),
        ("calibrate --label days --model m0 --coverage 0.8", "GroupIntervals", ["lower", "upper"]),
        ("reconcile --label days --model m*", "Consensus", ["prediction"]),
        (
            "effects --label gain --treatment treatment --model m* --covariate age --covariate sex",
            "CateReconciler",
            ["prediction"],
        ),
    ],
)
def test_each_fit_is_applied_to_the_file_as_typed(line, estimator, columns, no_charts):
    assert "On held-out rows" in " ".join(
        run(f"{line} scores.csv --group region --out fit").stdout.split()
    )
    run("apply fit/model.json scores.csv --out new.csv")
    model, written = cc.load("fit/model.json"), pl.read_csv("new.csv", infer_schema=False)
    assert type(model).__name__ == estimator
    assert written.drop(columns).equals(pl.read_csv("scores.csv", infer_schema=False))
    expected = model.predict(FRAME).reshape(len(FRAME), -1)
    assert_allclose(written[columns].cast(float), expected, rtol=1e-15)
    steps = json.loads(run("apply fit/model.json scores.csv --explain 3 --json").stdout)["steps"]
    assert steps[-1]["value"] == expected[2, -1]


def test_unseen_levels_are_counted_once(no_charts):
    run("calibrate scores.csv --label y --model m0 --group region --out fit")
    FRAME.with_columns(pl.col("region").replace("east", "moon")).write_parquet("new.parquet")
    result = run("apply fit/model.json new.parquet --out out.parquet")
    assert result.output.count(f"{len(FRAME.filter(region='east')):,} rows have a group level") == 1


def test_a_file_too_small_to_split_is_still_fitted(no_charts):
    FRAME[:12].write_csv("scores.csv")
    assert "too few rows" in run(RECONCILE).stdout


def test_a_failed_audit_has_a_status_of_its_own():
    audit = "audit scores.csv --label y --model m0 --group region"
    assert "region = south" in json.loads(run(f"{audit} --json").stdout)["flagged"]
    run(f"{audit} --fail-on-flag", status=3)
    FRAME.with_columns(m0=pl.col("y").mean().over("region")).write_csv("scores.csv")
    run(f"{audit} --fail-on-flag")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (RECONCILE.replace("m1", "m11"), "Did you mean 'm1'"),
        (RECONCILE.replace("scores", "absent"), "absent.csv"),
        (RECONCILE.replace("m1", "y"), "'y' is the label"),
        (RECONCILE.replace("--model m1", ""), "At least 2 models"),
        (RECONCILE.replace("m1", "days"), "not probabilities"),
        (RECONCILE.replace("--label y", "--label m*"), "one column"),
        (RECONCILE.replace("fit", "scores.csv"), "must be a folder"),
        (f"{RECONCILE} --group id", "is it an id"),
        (f"{RECONCILE} --group y", "'y' is among the groups"),
        (f"{RECONCILE} --weight days", "is outside [0, inf]"),
        ("measure scores.csv --model m* --report other.csv", "must end in .html"),
        (f"{RECONCILE} --holdout 1", "holdout"),
        (f"{RECONCILE} --scheduler 127.0.0.1:1", "must be Parquet"),
        ("measure scores.csv --model m* --report scores.csv", "is the input"),
        (
            "calibrate scores.csv --label y --model m0 --means --quantile 0.5 --out fit",
            "at most one",
        ),
        (
            "effects scores.csv --label gain --treatment treatment --model m* --out fit",
            "--propensity",
        ),
        ("apply scores.csv scores.csv --out new.csv", "not a concilia model"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(line, message):
    before = Path("scores.csv").read_bytes()
    assert message in run(line, status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["scores.csv"]
    assert Path("scores.csv").read_bytes() == before


def test_a_bad_cell_stops_the_run_unless_its_row_may_be_dropped(no_charts):
    spoilt = FRAME.cast({"m1": str})
    spoilt[7, "m1"] = "n/a"
    spoilt.write_csv("scores.csv")
    assert "line 9" in run(RECONCILE, status=2).stderr.lower()
    record = json.loads(run(f"{RECONCILE} --drop-bad-rows --json").stdout)["record"]
    assert (record["rows"], record["dropped_rows"]) == (1499, 1)


def test_a_slip_among_yes_and_no_is_a_bad_cell():
    words = FRAME.with_columns(y=pl.when(y=1).then(pl.lit("yes")).otherwise(pl.lit("No")))
    words[1200, "y"] = "yse"
    words.write_csv("scores.csv")
    assert "line 1202, column 'y': 'yse'" in run(RECONCILE, status=2).stderr


def test_apply_gives_the_line_of_a_score_out_of_range(no_charts):
    run(RECONCILE)
    Path("new.csv").write_text("m0,m1,^id$\n0.5,0.5,a\n0.5,1.2,b\n")
    assert "line 3, column 'm1'" in run("apply fit new.csv --out out.csv", status=2).stderr
    run("apply fit new.csv --out out.csv --drop-bad-rows --explain 1")
    assert Path("out.csv").read_text() == "m0,m1,^id$,prediction\n0.5,0.5,a,0.5\n"


@pytest.mark.parametrize(
    ("fitted", "typed"),
    [
        (pl.Series([datetime(2021, 1, 1), datetime(2021, 2, 1)]), "2021-01-01"),
        (pl.Series([0.1, 0.2], dtype=pl.Float32), "0,1"),
        (pl.Series(["01", "A"]), "1.0"),
        (pl.Series([True, False]), "1"),
        (pl.Series(["NA", "EU"]), "NA"),
    ],
)
def test_a_level_keeps_its_correction_in_another_format(fitted, typed, no_charts):
    first = FRAME["region"] == "south"
    FRAME.with_columns(kind=fitted.gather(1 - first.cast(int))).write_parquet("scores.parquet")
    run("calibrate scores.parquet --label days --model m0 --group kind --quantile 0.9 --out fit")
    expected = cc.load("fit/model.json").predict([1], {"kind": fitted[:1]})[0]
    Path("new.csv").write_text(f"m0;kind;rate\n1;{typed};0,5\n")
    result = json.loads(run("apply fit new.csv --out out.csv --explain 1 --json").stdout)
    assert not any("level" in note for note in result["notes"])
    assert result["steps"][-1]["value"] == expected
    assert Path("out.csv").read_text().endswith(f";{expected}\n".replace(".", ","))


def test_intervals_keep_to_the_bounds(no_charts):
    FRAME.with_columns(pl.col("days").abs()).write_csv("scores.csv")
    run("calibrate scores.csv --label days --model m0 --coverage 0.9 --bounds 0 inf --out fit")
    model = cc.load("fit/model.json")
    lower = model.predict(FRAME)[:, 0]
    assert lower.min() == 0
    steps = model.explain(FRAME, row=lower.argmin()).filter(output="lower")
    assert steps.row(-1)[1::2] == ("clip to [0, inf]", 0)


def test_a_rare_outcome_gives_no_false_comfort():
    FRAME.with_columns(pl.col("m0", "m1") / 20).write_csv("scores.csv")
    findings = json.loads(run("measure scores.csv --model m0 --model m1 --json").stdout)["findings"]
    assert findings["Do the models disagree?"].endswith("an epsilon of its size.")


def outputs():
    return {path.name: path.read_bytes() for path in Path("fit").iterdir()}


def test_a_full_disk_leaves_the_earlier_outputs_whole(no_charts):
    run(RECONCILE)
    before = outputs()
    import_module("matplotlib.font_manager")  # Its first import writes a cache.
    # The limit lets the two JSON files through, and stops the report.
    done = subprocess.run(
        [*COMMAND, *RECONCILE.split(), "--alpha", "0.01"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 27] File too large\n")
    assert outputs() == before


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_run_stopped_while_writing_leaves_the_earlier_outputs_whole(sent, status, no_charts):
    run(RECONCILE)
    before = outputs()
    stop = f"import os; os.fsync = lambda file: os.kill(os.getpid(), {int(sent)}); {COMMAND[-1]}"
    line = [*COMMAND[:2], stop, *RECONCILE.split(), "--alpha", "0.01"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert outputs().items() >= before.items()


def test_help_imports_nothing_heavy():
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {COMMAND[-1]}"
    done = subprocess.run([*COMMAND[:2], script, "--help"], capture_output=True, text=True)
    assert "reconcile" in done.stdout
    assert not {"numpy", "polars", "numba", "rich"} & set(done.stdout.split())


def test_kernels_run_when_no_folder_can_hold_their_cache():
    shutil.copytree(Path(cc.__file__).parent, "concilia", ignore=lambda *_: ["__pycache__"])
    Path("concilia/engine/__pycache__").touch()  # Even root cannot make a folder inside a file.
    script = "from concilia.engine.kernels import *; print(add_by(np.int32([1]), np.ones(1), 2))"
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(Path("scores.csv").resolve()))
    done = subprocess.run(
        [*COMMAND[:2], script], env=os.environ | home, capture_output=True, text=True
    )
    assert done.stdout == "[0. 1.]\n", done.stderr
