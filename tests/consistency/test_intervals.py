import json

import numpy as np
import polars as pl
import pytest

import concilia as cc
from tests.references.quantiles import conformal_radius, indicators, uneven_spread


def fit_on_first(rows, f, y, groups, weights=None, coverage=0.9):
    first = {name: column[:rows] for name, column in groups.items()}
    weights = None if weights is None else weights[:rows]
    return cc.GroupIntervals(coverage).fit(f[:rows], y[:rows], first, sample_weight=weights)


def holds(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


def largest_z(covered, members, rows):
    """The worst held-out error of a group, in standard errors of the fit and the test together."""
    fit, test = members[:rows].sum(axis=0), members[rows:].sum(axis=0)
    errors = covered[rows:] @ members[rows:] / test - 0.9
    return np.abs(errors / np.sqrt(0.09 / fit + 0.09 / test)).max()


@pytest.mark.parametrize("rows", [9, 10, 19, 20, 500])
def test_without_groups_it_is_split_conformal_prediction(rows):
    f, y, _ = uneven_spread(rows)
    radius = conformal_radius(y - f, 0.9)
    bounds = cc.GroupIntervals().fit(f, y).predict(f)
    np.testing.assert_allclose(bounds, np.column_stack([f - radius, f + radius]), atol=1e-6)


@pytest.mark.parametrize("pair", [False, True])
def test_every_group_is_covered_where_conformal_prediction_fails(pair):
    f, y, groups = uneven_spread(45_000)
    given = np.column_stack([f - 1, f + 1 + f / 100]) if pair else f
    bounds = fit_on_first(5_000, given, y, groups).predict(given, groups)
    members, radius = indicators(groups), conformal_radius((y - f)[:5_000], 0.9)
    assert largest_z(holds(bounds, y), members, 5_000) < 3.3  # 5% over 42 groups.
    assert largest_z(np.abs(y - f) <= radius, members, 5_000) > 10
    assert np.diff(bounds).mean() < 2 * radius


@pytest.mark.filterwarnings("ignore:.*did not see")
@pytest.mark.parametrize(
    ("rows", "ratio", "weighted"),
    [(19, 3, False), (49, 1, False), (49, 3, False), (99, 1.5, False), (99, 3, True)],
)
def test_small_samples_reach_the_coverage_on_average(rows, ratio, weighted):
    coverages = []
    for seed in range(200):
        f, y, groups = uneven_spread(rows + 300, seed, ratio=ratio)
        weights = np.random.default_rng([seed, 1]).uniform(1, 10, len(y)) if weighted else None
        bounds = fit_on_first(rows, f, y, groups, weights).predict(f, groups)
        coverages.append(holds(bounds, y)[rows:].mean())
    assert 0.9 - 2.5 * np.std(coverages) / np.sqrt(200) < np.mean(coverages) < 0.94


def test_weights_decide_whose_coverage_it_is():
    f, y, groups = uneven_spread(20_000)
    weights = np.where(groups["c0"] == "level 1", 10.0, 1.0)
    covered = holds(cc.GroupIntervals().fit(f, y, sample_weight=weights).predict(f), y)
    assert np.average(covered, weights=weights) == pytest.approx(0.9, abs=1e-3)
    assert covered.mean() > 0.93


def test_tied_labels_are_covered_in_every_group():
    random = np.random.default_rng(0)
    level = random.integers(0, 3, 6_000)
    y = random.poisson(np.array([0.0, 0.4, 6])[level]) / 10
    groups, f = {"level": level}, np.zeros(len(y))
    bounds = cc.GroupIntervals().fit(f, y, groups).predict(f, groups)
    np.testing.assert_allclose(bounds[:, 1], np.array([0, 0.1, 0.9])[level], atol=0.002)
    assert all(holds(bounds, y)[level == each].mean() >= 0.9 for each in range(3))


def test_a_good_pair_of_bounds_keeps_its_shape():
    random = np.random.default_rng(0)
    spread = random.uniform(0.5, 5, 20_000)
    pair = np.column_stack([-1.645 * spread, 1.645 * spread])
    bounds = cc.GroupIntervals().fit(pair, random.normal(0, spread)).predict(pair)
    np.testing.assert_allclose(bounds, pair, rtol=0.02)


def test_bounds_that_cross_or_coincide_come_out_in_order():
    f, y, groups = uneven_spread(3_000)
    gap = np.random.default_rng(0).choice([-2, 0, 2], len(y))
    pair = np.column_stack([f - gap, f + gap])
    bounds = cc.GroupIntervals().fit(pair, y, groups).predict(pair, groups)
    assert (bounds[:, 0] < bounds[:, 1]).all()
    assert holds(bounds, y).mean() == pytest.approx(0.905, abs=0.005)


def test_a_perfect_prediction_gets_an_interval_of_almost_no_width():
    y = np.arange(20.0)
    bounds = cc.GroupIntervals().fit(y, y).predict(y)
    assert holds(bounds, y).all()
    assert np.diff(bounds).max() < 1e-9


@pytest.mark.filterwarnings("ignore:.*did not see")
def test_too_few_rows_warn_and_still_save_as_json(tmp_path):
    f, y, groups = uneven_spread(8)
    with pytest.warns(cc.DataWarning, match="too small.*at least 9 rows, and it has 8"):
        model = cc.GroupIntervals(bounds=(-np.inf, np.inf)).fit(f, y, groups)
    model.save(tmp_path / "model.json")
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)
    loaded = cc.load(tmp_path / "model.json")
    assert loaded.predict(f, groups).tolist() == [[-np.inf, np.inf]] * 8
    assert loaded.explain(f, groups)["value"].to_list() == [f[0], -np.inf, f[0], np.inf]


def test_uneven_weights_can_make_a_sample_too_small():
    f, y, _ = uneven_spread(50)
    with pytest.warns(cc.DataWarning, match="weights make worth 2.2"):
        cc.GroupIntervals().fit(f, y, sample_weight=np.append(100, np.ones(49)))


@pytest.mark.parametrize("ties", [False, True])
def test_blocks_order_and_units_change_nothing(ties, block_rows):
    f, y, groups = uneven_spread(1_000)
    f, y = (f.round(), y.round()) if ties else (f, y)
    random = np.random.default_rng(1)
    weights, order = random.integers(0, 4, len(y)), random.permutation(len(y))
    expected = cc.GroupIntervals().fit(f, y, groups, sample_weight=weights).predict(f, groups)
    block_rows(337)
    for unit in (1e-9, 1e6 / 3):
        frame = pl.DataFrame({"f": f * unit, "y": y * unit, "w": weights / 7, **groups})
        model = cc.GroupIntervals().fit(frame[order].lazy(), "y", list(groups), sample_weight="w")
        bounds = model.predict(frame.lazy()).collect()
        assert bounds.columns == ["lower", "upper"]
        np.testing.assert_allclose(bounds.to_numpy() / unit, expected, atol=1e-7)


@pytest.mark.parametrize("pair", [False, True])
def test_saving_and_explaining_replay_the_bounds(pair, tmp_path):
    f, y, groups = uneven_spread(1_000)
    given = {"low": f - 2, "high": f + 3} if pair else f
    model = cc.GroupIntervals().fit(given, y, groups)
    model.save(tmp_path / "model.json")
    loaded, bounds = cc.load(tmp_path / "model.json"), model.predict(given, groups)
    assert (loaded.predict(given, groups) == bounds).all()
    assert loaded.corrections_.equals(model.corrections_)
    steps = loaded.explain(given, groups, row=7)
    totals = [steps.filter(output=side)["change"].sum() for side in ("lower", "upper")]
    assert totals == pytest.approx(bounds[7])
    factor = dict(model.corrections_.select("group", "factor").rows())
    assert factor["c0 = level 1"] / factor["c0 = level 0"] == pytest.approx(3, rel=0.25)


def test_bad_input_is_named():
    with pytest.raises(cc.InputError, match="coverage"):
        cc.GroupIntervals(90).fit([1.0, 2.0], [1.5, 2.5])
    with pytest.raises(cc.InputError, match="3 model columns"):
        cc.GroupIntervals().fit(np.zeros((20, 3)), np.arange(20))


def test_how_far_out_an_outlier_lies_changes_nothing():
    f, y, groups = uneven_spread(2_000)
    near, far = (
        cc.GroupIntervals().fit(f, np.append(label, y[1:]), groups).predict(f, groups)
        for label in (1e3, 1e14)
    )
    np.testing.assert_allclose(np.diff(near), np.diff(far), rtol=0.02)
