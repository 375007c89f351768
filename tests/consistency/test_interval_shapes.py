import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import concilia as cc
from tests.references.quantiles import amounts, by_fifth, conformal_radius

KINDS = ["wages", "spending", "delays"]


def held_out(f, y, rows, groups=None, **settings):
    """The ends for the rows after the first `rows`, and whether each holds its label."""
    first = groups and {name: column[:rows] for name, column in groups.items()}
    model = cc.GroupIntervals(**settings).fit(f[:rows], y[:rows], first)
    low, high = model.predict(f, groups)[rows:].T
    return low, high, (low <= y[rows:]) & (y[rows:] <= high)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
@pytest.mark.parametrize("kind", KINDS)
def test_each_fifth_is_covered_by_narrower_intervals(kind, coverage):
    f, y = amounts(kind, 50_000)
    low, high, covered = held_out(f, y, 10_000, coverage=coverage)
    error = 3 * np.sqrt(coverage * (1 - coverage) * (1 / 2_000 + 1 / 8_000))
    assert_allclose(by_fifth(f[10_000:], covered), coverage, atol=error)
    if coverage > 0.5:  # At a half, one width for all is narrow by giving up on the high scores.
        assert np.mean(high - low) < 2 * conformal_radius((y - f)[:10_000], coverage)
    assert (low.min() >= 0) == (kind != "delays")


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_errors_get_a_longer_arm_and_misses_on_both_sides(sign):
    f, y = (sign * column for column in amounts("wages", 30_000))
    low, high, _ = held_out(f, y, 10_000)
    assert np.median((high - f[10_000:]) / (f[10_000:] - low)) ** sign > 1.2
    assert min(np.mean(y[10_000:] < low), np.mean(y[10_000:] > high)) > 0.02


def test_skewed_errors_of_one_size_keep_one_width():
    f, y = amounts("delays", 5_000)
    low, high = cc.GroupIntervals().fit(f, y).predict(f).T
    assert np.ptp(high - low) < 1e-9
    assert (high - f > 1.2 * (f - low)).all()


def test_errors_of_one_size_are_seldom_given_a_shape():
    random = np.random.default_rng(0)
    f = random.lognormal(3, 1, 1_000)
    fits = [cc.GroupIntervals().fit(f, f + random.standard_t(4, 1_000)) for _ in range(200)]
    assert sum(not fit.shape_.is_empty() for fit in fits) <= 10


@pytest.mark.parametrize(("kind", "rows"), [("wages", 109), ("wages", 299), ("spending", 299)])
def test_a_shape_costs_no_coverage_on_average(kind, rows):
    coverages = [held_out(*amounts(kind, rows + 500, seed), rows)[2].mean() for seed in range(150)]
    assert 0.9 - 2.5 * np.std(coverages) / np.sqrt(150) < np.mean(coverages) < 0.92


@pytest.mark.parametrize("grows", [False, True])
def test_a_group_with_higher_scores_is_told_apart_from_the_scores(grows):
    random = np.random.default_rng(0)
    wide = random.random(40_000) < 0.5
    f = random.uniform(20, 60, 40_000) + 25 * wide
    spread = (1 + 3 * wide) * (f / 50 if grows else 1)
    low, high, _ = held_out(f, f + spread * random.normal(size=40_000), 20_000, {"wide": wide})
    assert_allclose((high - low) / 2, 1.645 * spread[20_000:], rtol=0.1)


def test_scores_beyond_the_fit_get_the_nearest_end():
    f, y = amounts("wages", 5_000)
    new = np.array([f.max(), 1e3 * f.max(), f.min(), -1e3])
    model = cc.GroupIntervals(bounds=(None, None)).fit(f, y)
    arms = model.predict(new) - new[:, np.newaxis]
    assert_allclose(arms[[1, 3]], arms[[0, 2]], rtol=1e-9)
    assert arms[0, 1] > 20 * arms[2, 1]


def test_a_stray_score_leaves_the_others_alone():
    f, y = amounts("wages", 5_000)
    near, far = (cc.GroupIntervals().fit(np.append(one, f[1:]), y) for one in (1e3, 1e9))
    assert_allclose(np.diff(near.predict(f)), np.diff(far.predict(f)), rtol=0.02)


def test_a_few_losses_do_not_pull_the_intervals_off_a_pile_at_zero():
    f, y = amounts("spending", 50_000)
    y[::2_000] = -5
    low, _, covered = held_out(f, y, 10_000)
    assert (low == 0).all()
    assert_allclose(by_fifth(f[10_000:], covered), 0.9, atol=0.02)


def test_rows_that_are_always_zero_do_not_pay_for_misses_elsewhere():
    f, y = amounts("wages", 50_000)
    idle = f < np.quantile(f, 0.3)
    f, y = np.where(idle, f / 100, f), np.where(idle, 0, y)
    _, high, covered = held_out(f, y, 10_000)
    assert covered[~idle[10_000:]].mean() == pytest.approx(0.9, abs=0.015)
    assert np.median(high[idle[10_000:]]) < 0.5


@pytest.mark.parametrize("events", [0, 5])
def test_labels_that_are_all_but_always_zero_get_zero(events):
    f = np.linspace(1, 2, 1_000)
    y = np.where(np.arange(1_000) % 200 < events / 5, 300.0, 0.0)
    assert_allclose(cc.GroupIntervals().fit(f, y).predict(f), 0, atol=0.01)


def test_a_pair_that_starts_at_a_pile_of_zeros_is_not_held_there():
    f, y = amounts("spending", 50_000)
    low, _, covered = held_out(np.column_stack([0 * f, 6 * f]), y, 10_000)
    assert (low == 0).all()
    assert_allclose(by_fifth(f[10_000:], covered), 0.9, atol=0.03)


def test_a_pair_from_quantile_models_keeps_its_tails():
    f, y = amounts("wages", 20_000)
    pair = np.outer(f, np.exp(-0.18 + 0.6 * np.array([-1.645, 1.645])))
    usual = pair[f > 5]  # The very narrowest are widened to a tenth of the typical error.
    assert_allclose(cc.GroupIntervals().fit(pair, y).predict(usual), usual, rtol=0.05)


@pytest.mark.parametrize("estimator", [cc.GroupIntervals, cc.GroupQuantileCalibrator])
def test_bounds_describe_the_labels_and_not_the_scores(estimator):
    f = np.linspace(-1, 11, 500)
    y = np.clip(f + np.random.default_rng(0).normal(size=500), 0, 10)
    found = estimator(bounds=(0, 10)).fit(f, y).predict([-50, 50])
    assert (found.T == [0, 10]).all()
    with pytest.raises(cc.InputError, match=r"'label' has .* out-of-range"):
        estimator(bounds=(0, 9)).fit(f, y)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("kind", [*KINDS, "pair"])
def test_blocks_order_and_units_change_no_shape(kind, ties, block_rows):
    f, y = amounts("wages" if kind == "pair" else kind, 3_000)
    random = np.random.default_rng(1)
    high = f + random.normal(0, 10, len(f)) > 25
    y = np.where(high, 2 * y - f, y) if kind != "spending" else y * (1 + high)
    f, y = ((f / 10).round(), (y / 10).round()) if ties else (f, y)
    scores = {"a": f - 1, "b": f + 2} if kind == "pair" else {"f": f}
    weights, order = random.integers(0, 4, len(y)), random.permutation(len(y))
    frame = pl.DataFrame({**scores, "y": y, "w": weights, "high": high})
    model = cc.GroupIntervals().fit(frame, "y", ["high"], sample_weight="w")
    assert len(model.shape_)
    block_rows(937)
    for unit in (1e-9, 1e6 / 3):
        scaled = frame.with_columns(pl.col(*scores, "y") * unit, pl.col("w") / 7)
        other = cc.GroupIntervals().fit(scaled[order].lazy(), "y", ["high"], sample_weight="w")
        assert_allclose(other.predict(scaled) / unit, model.predict(frame), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_scores_with_few_values_are_each_covered(levels):
    random = np.random.default_rng(0)
    f = random.choice([1.0, 10.0, 100.0][:levels], 40_000)
    covered = held_out(f, f * random.exponential(size=40_000), 10_000)[2]
    assert_allclose([covered[f[10_000:] == one].mean() for one in set(f)], 0.9, atol=0.02)


def test_the_shape_and_the_factors_give_the_interval(tmp_path):
    f, y = amounts("wages", 2_000)
    cc.GroupIntervals(bounds=(None, None)).fit(f, y).save(tmp_path / "model.json")
    model = cc.load(tmp_path / "model.json")
    scores, offsets, half_widths = model.shape_.to_numpy().T
    centre = f + np.interp(f, scores, offsets)
    half_width = np.interp(f, scores, half_widths) * model.corrections_["factor"].item()
    ends = model.predict(f)
    assert_allclose(ends, np.column_stack([centre - half_width, centre + half_width]))
    steps = model.explain(f, row=3)
    assert [steps.filter(output=end)["value"][-1] for end in ("lower", "upper")] == [*ends[3]]
    assert "the width follows the score" in " ".join(str(model).split())
