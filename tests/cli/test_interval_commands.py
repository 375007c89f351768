import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from concilia.cli import app

ENDS = "--label y --model lower --model upper --coverage"


def run(line):
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_ends_in_either_order_give_the_same_test_on_held_out_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, radius = np.random.default_rng(0).normal(size=(2, 500))
    found = []
    for radii in (radius, np.abs(radius)):
        pl.DataFrame({"y": y, "lower": -radii, "upper": radii}).write_csv("rows.csv")
        found.append(run(f"calibrate rows.csv {ENDS} 0.9 --out fit"))
    assert found[0]["held_out"] == found[1]["held_out"]
    assert f"'lower' is above 'upper' in {(radius < 0).sum()} of" in found[0]["notes"][0]


@pytest.mark.parametrize("scored", ["scored.csv", "scored.parquet"])
def test_infinite_intervals_can_be_applied_and_audited(scored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"y": np.linspace(-1, 1, 48), "f": 0.0}).write_csv("rows.csv")
    run("calibrate rows.csv --label y --model f --coverage 0.99 --out fit")
    run(f"apply fit rows.csv --out {scored}")
    (everyone,) = run(f"audit {scored} {ENDS} 0.99")["table"]
    assert [everyone[column] for column in ("observed", "below", "above")] == [1, 0, 0]
