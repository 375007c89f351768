"""A group of under 10 rows is in nothing that a command prints or writes."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import concilia as cc
from concilia.cli import app
from tests import fits

ROWS = 600
JOBS = ["mayor", "Notary", "notary"] + ["pilot"] * 9 + ["baker"] * 10 + ["nurse", "clerk"] * 289
FRAME = pl.DataFrame(fits.columns(ROWS)).with_columns(job=pl.Series(JOBS), w=100.0)
# The pilots are far off, and the bakers are of both sexes.
FRAME = FRAME.with_columns(
    m0=pl.when(job="pilot").then(0.001).otherwise("m0"),
    y=pl.when(job="pilot").then(1).otherwise("y"),
)
SMALL = ["mayor", "notary", "pilot", "baker and", "and job = baker"]


def run(folder, line):
    FRAME.write_csv(folder / "rows.csv")
    words = line.format(folder).split()
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code in (0, 3), result.output
    return result


@pytest.mark.parametrize(
    "line",
    [
        "measure --model m*",
        "audit --label y --model m0 --weight w",
        "audit --label y --model m0 --calibration",
        "reconcile --label y --model m*",
        "calibrate --label y --model m0",
        "calibrate --label y --model m0 --means --solver exact",
        "calibrate --label days --model m0 --quantile 0.5 --solver iterative",
        "calibrate --label days --model m0 --coverage 0.8",
        "effects --label gain --treatment treatment --propensity 0.5 --model m*",
    ],
)
def test_no_output_names_a_small_group(line, tmp_path):
    name, options = line.split(" ", 1)
    to = "--report {0}/report.html --json" if name in ("measure", "audit") else "--out {0}"
    shown = run(tmp_path, f"{name} {{0}}/rows.csv {options} --group job --group sex {to}").stdout
    for file in ("report.html", "summary.json"):
        shown += (tmp_path / file).read_text() if (tmp_path / file).exists() else ""
    assert [name for name in [*SMALL, "(no. "] if name in shown.lower()] == []
    assert "job = nurse" in shown


def test_small_groups_are_counted_and_can_fail_an_audit(tmp_path):
    line = "audit {0}/rows.csv --label y --model m0 --group job --fail-on-flag --json"
    result = run(tmp_path, line)
    found = json.loads(result.stdout)
    assert "3 groups of under 10 rows are not shown. Of those, 1 is flagged." in found["notes"]
    assert (result.exit_code, found["findings"]["Does it hold on every group?"][:3]) == (3, "No:")
    assert min(row["rows"] for row in found["table"]) == 10


def test_an_explanation_does_not_name_a_small_group(tmp_path):
    line = "calibrate {0}/rows.csv --label y --model m0 --group job --means --solver exact"
    assert "corrected groups of under 10 rows are not" in run(tmp_path, line + " --out {0}").stdout
    shown = run(tmp_path, "apply {0} {0}/rows.csv --explain 4").stdout
    assert "pilot" not in shown
    assert "a group of under 10 rows" in shown


@pytest.mark.filterwarnings("ignore:.*did not see")
@pytest.mark.parametrize("name", [name for name, fit in fits.FITS.items() if "groups" in fit[3]])
def test_a_saved_model_names_a_small_group_only_if_it_corrects_it(name, tmp_path):
    frame = FRAME.with_columns(sex="job")
    model = fits.fit(name, frame)
    model.save(tmp_path / "model.json")
    loaded, text = cc.load(tmp_path / "model.json"), (tmp_path / "model.json").read_text()
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    corrected = " ".join(model.corrections_["group"])
    corrected += " ".join(model.patches_["rows"]) if name in ("consensus", "effects") else ""
    for small in ("mayor", "pilot", "baker and"):
        assert (small in text) == (small in corrected)


@pytest.mark.filterwarnings("ignore:.*did not see")
@pytest.mark.parametrize(
    ("rare", "usual"),
    [
        ("1", ["01", "02"]),
        ("01", ["1", "2"]),
        ("y", ["yes", "no"]),
        ("pending", ["2024-01-31", "2024-02-29"]),
        ("13/02/2024", ["01/02/2024", "02/01/2024"]),
        (None, ["a", "b"]),
    ],
)
def test_a_forgotten_level_is_not_taken_for_another(rare, usual, tmp_path):
    y = np.append(0.0, np.tile([5.0, -5.0], 100))
    model = cc.GroupQuantileCalibrator(0.5, "iterative", 0.01)
    model.fit(np.zeros(201), y, {"code": [rare, *usual * 100]}).save(tmp_path / "model.json")
    new = np.zeros(3), {"code": [rare, *usual]}
    assert cc.load(tmp_path / "model.json").predict(*new).tolist() == [0, 5, -5]
