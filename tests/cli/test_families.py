import json

import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import concilia as cc
from concilia.cli import app
from tests import fits

FRAME = pl.DataFrame(fits.columns(1500))


@pytest.fixture(autouse=True)
def scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("concilia.report.page.page", lambda document: "")
    FRAME.write_csv("scores.csv")


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("line", "estimator", "models"),
    [
        ("reconcile --model m0 --model m1", cc.Consensus(), ["m0", "m1"]),
        ("calibrate --model m0", cc.Multicalibrator(), ["m0"]),
        ("calibrate --model m0 --means --solver exact", cc.GroupMeanCalibrator("exact"), ["m0"]),
    ],
)
def test_an_exposure_gives_the_fit_of_python_and_a_verdict_in_deviance(line, estimator, models):
    line += " scores.csv --label claims --exposure years --group region --out fit --json"
    summary = json.loads(run(line).stdout)
    assert summary["family"] == "poisson"
    assert "Yes. On held-out rows the Poisson deviance" in summary["findings"]["Did it help?"]
    estimator.fit(FRAME[models], FRAME["claims"], FRAME[["region"]], exposure=FRAME["years"])
    assert_allclose(cc.load("fit/model.json").predict(FRAME), estimator.predict(FRAME))


def test_the_audit_names_the_family_and_shows_actual_over_expected():
    printed = run("audit scores.csv --label claims --exposure years --model m0").stdout
    assert all(word in printed for word in ("Poisson", "actual", "expected", "ratio"))


@pytest.mark.parametrize("command", ["calibrate", "reconcile --model m1"])
def test_margins_need_the_family_and_then_apply_to_new_ones(command):
    line = f"{command} scores.csv --label y --model logit --out fit"
    assert "--family binomial" in run(line, status=2).stderr
    assert "logistic curve" in " ".join(run(f"{line} --family binomial").stdout.split())
    run("apply fit scores.csv --out new.csv")
    assert pl.read_csv("new.csv")["prediction"].is_between(0, 1, "none").all()


def test_each_held_out_table_names_the_loss_that_it_holds():
    line = "reconcile scores.csv --label y --model m0 --model m1 --out fit --json"
    held_out = json.loads(run(line).stdout)["held_out"]
    methods, matches = (pl.DataFrame(held_out[name]) for name in ("methods", "matches"))
    assert methods["log_loss"].min() > 0.4
    assert matches["brier_before"].max() < 0.3
