import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import binomtest

from concilia import InputError, audit
from tests.references.measure import group_masks
from tests.references.populations import PLANTED, TRUE_MODELS, WEIGHTS, attributes, planted


def sample(name="events, 50%", rows=1200):
    rng = np.random.default_rng(2)
    scores, labels = TRUE_MODELS[name][0](rng, rows)
    return scores, labels, attributes(rng, rows, 50), rng.integers(0, 5, rows)


def test_means_match_plain_numpy():
    f, y, groups, w = sample()
    table, masks = audit(f, y, groups, sample_weight=w).table, group_masks(groups)
    assert set(table["group"]) == set(masks)
    assert table["violation"].is_sorted(descending=True)
    for row in table.to_dicts():
        mask = masks[row["group"]] & (w > 0)
        share, error = w[mask].sum() / w.sum(), np.average((f - y)[mask], weights=w[mask])
        found = [row[name] for name in ("rows", "share", "error", "violation")]
        assert found == pytest.approx([mask.sum(), share, error, share * error**2])
        assert row["low"] < error < row["high"]


def test_calibration_matches_plain_numpy_and_keeps_equal_scores_together():
    f, y, groups, w = sample()
    f = f.round(1)
    found, masks = audit(f, y, groups, sample_weight=w, calibration=True), group_masks(groups)
    for row in found.ranges.to_dicts():
        above = f > row["score_low"] if row["range"] else True
        mask = masks[row["group"]] & above & (f <= row["score_high"]) & (w > 0)
        assert row["rows"] == mask.sum()
        assert row["error"] == pytest.approx(np.average((f - y)[mask], weights=w[mask]))
    summed = found.ranges.group_by("group").agg(pl.col("violation", "rows").sum())
    assert_frame_equal(found.table.select(summed.columns), summed, check_row_order=False)


@pytest.mark.parametrize(
    "name", ["events, 5%", "log-normal", "quantile 0.99", "coverage 0.9", "calibration, log-normal"]
)
def test_partitioning_and_the_scale_of_weights_change_nothing(name, block_rows):
    f, y, groups, w = sample(name)
    whole = audit(f, y, groups, sample_weight=w, **TRUE_MODELS[name][1])
    block_rows(101)
    parts = audit(f, y, groups, sample_weight=w * 1e-7, **TRUE_MODELS[name][1])
    totals = [
        name for name in ("actual", "expected") if name in parts.table
    ]  # In the weights' unit.
    assert_frame_equal(whole.table, parts.table.with_columns(pl.col(totals) * 1e7), rel_tol=1e-8)
    assert json.loads(json.dumps(whole.to_dict(), allow_nan=False)) == whole.to_dict()


def test_a_change_of_unit_changes_nothing_else():
    f, y, groups, _ = sample("log-normal")
    cents = audit(100 * f + 7, 100 * y + 7, groups).table
    scaled = cents.select("group", pl.col("error", "low", "high") / 100)
    assert_frame_equal(audit(f, y, groups).table.select(scaled.columns), scaled)


@pytest.mark.parametrize(
    ("name", "weights", "rows", "groups"),
    [
        ("events, 50%", "none", 2000, 50),
        ("events, 0.2%", "5% at 10", 2000, 500),
        ("log-normal", "1 to 10", 2000, 500),
        ("log-normal", "none", 300, 50),
        ("quantile 0.99", "1 to 10", 1000, 50),
        ("calibration, 0.2%", "1 to 10", 1000, 50),
    ],
)
def test_a_true_model_is_seldom_flagged(name, weights, rows, groups):
    rng, (draw, settings) = np.random.default_rng(3), TRUE_MODELS[name]
    columns = attributes(rng, rows, groups)
    runs = [
        audit(*draw(rng, rows), columns, sample_weight=WEIGHTS[weights](rng, rows), **settings)
        for _ in range(100)
    ]
    assert sum(bool(run.flagged) for run in runs) <= 5


def test_a_planted_bias_is_found():
    rng = np.random.default_rng(4)
    assert sum(PLANTED in audit(*planted(rng, 50)).flagged for _ in range(40)) >= 36


def test_a_rare_event_gets_the_exact_binomial_interval():
    y = np.arange(1000) < 3
    row = audit(np.full(1000, 0.002), y).table.row(0, named=True)
    assert 0.002 - row["high"] == pytest.approx(binomtest(3, 1000).proportion_ci().low)


@pytest.mark.parametrize("calibration", [False, True])
@pytest.mark.parametrize("score", [0, 1])
def test_contradicted_certainty_is_flagged(score, calibration):
    y = np.where(np.arange(200) < 4, 1 - score, score)
    assert audit(np.full(200, score), y, calibration=calibration).flagged == ["everyone"]


def test_calibration_finds_what_the_mean_cannot():
    y = np.arange(400) % 2
    assert not audit(1 - y, y).flagged
    assert audit(1 - y, y, calibration=True).table.select("error", "flagged").row(0) == (1, True)


def test_a_tie_at_the_top_has_a_range_of_its_own():
    f = np.where(np.arange(1000) < 50, 0.1, 0.9)
    assert audit(f, f > 0.5, calibration=True).ranges["rows"].to_list() == [50, 950]


def test_perfect_scores_are_not_flagged_for_rounding():
    y = np.random.default_rng(0).random(5000) * 1000
    assert not audit(np.nextafter(y, np.inf), y).flagged


def test_tied_labels_count_on_either_side():
    y = np.arange(1000) % 2
    assert audit(np.ones(1000), y, quantile=0.9).table.select("error", "flagged").row(0) == (
        0,
        False,
    )
    too_low = audit(np.zeros(1000), y, quantile=0.9)
    assert (too_low.table["error"][0], too_low.flagged) == (pytest.approx(-0.4), ["everyone"])
    assert not audit(np.tile([0, 1], (1000, 1)), y, coverage=0.9).flagged


def test_coverage_that_fails_on_one_group_is_flagged():
    rng = np.random.default_rng(5)
    wide = rng.random(4000) < 0.05
    y, ends = rng.normal(0, 1 + 2 * wide), np.tile([-1.645, 1.645], (4000, 1))
    found = audit(ends, y, {"wide": wide}, coverage=0.9)
    assert found.flagged[0] == "wide = true"
    assert found.table["observed"][0] == pytest.approx(np.mean(np.abs(y[wide]) < 1.645))


def test_coverage_shows_the_misses_on_each_side():
    ends = [[0, 1], [3, 2], [-np.inf, 0], [5, np.inf], [-np.inf, np.inf], [1, 2]]
    y, weights = [-1, 2.5, 1, 4, 1e9, 2], [1, 1, 2, 4, 1, 1]
    found = audit(ends, y, {"g": list("aaabbb")}, sample_weight=weights, coverage=0.9)
    table = found.table.sort("group").select("below", "above", "observed").to_numpy()
    np.testing.assert_allclose(table, [[0.5, 0.2, 0.3], [0.25, 0.5, 0.25], [4 / 6, 0, 2 / 6]])
    assert "'model_1' is above 'model_2' in 1 of the rows" in found.notes[0]
    assert "50.0% of the labels lie below their interval and 20.0%" in " ".join(str(found).split())


def test_a_tiny_group_is_too_small_to_tell():
    y = np.random.default_rng(6).normal(size=500)
    found = audit(np.zeros(500), y, {"g": ["rare"] * 2 + ["usual"] * 498})
    assert found.table.filter("too_small").select("group", "high").rows() == [("g = rare", np.inf)]
    assert "1 of 3 groups is too small" in found.notes[0]


@pytest.mark.parametrize(
    ("f", "settings", "message"),
    [
        ([1.0, 2.0], {"quantile": 0.5, "calibration": True}, "Choose one"),
        ([1.0, 2.0], {"quantile": 90}, "quantile must be"),
        ([1.0, 2.0], {"confidence": 95}, "confidence must be"),
        ([1.0, 2.0], {"coverage": 0.9}, "needs two columns"),
        ([[0, 1], [np.nan, 2]], {"coverage": 0.9}, "NaN .* row 1"),
    ],
)
def test_bad_input_is_refused(f, settings, message):
    with pytest.raises(InputError, match=message):
        audit(f, [0.5, 2.5], **settings)


@pytest.mark.parametrize("calibration", [False, True])
def test_certain_scores_that_come_true_are_not_flagged(calibration):
    labels, weights = np.arange(200) % 2, np.linspace(1, 9, 200)
    groups = {"kind": np.r_[["a", "b"], np.where(labels[2:], "c", "d")]}
    found = audit(labels, labels, groups, sample_weight=weights, calibration=calibration)
    assert found.flagged == []
