"""The multicalibrator against known truths, and its derivatives against differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import concilia as cc
from concilia.consistency.curves.loss import CurveLoss, arrange
from concilia.inputs.dataset import check
from concilia.inputs.table import bind
from concilia.model.steps.curves import Axis
from concilia.solvers.ridge import pair
from concilia.stats.bounds import Bounds
from concilia.stats.families import FAMILIES
from concilia.stats.links import from_link


def sample(seed, rows, levels=(2, 3)):
    random = np.random.default_rng(seed)
    groups = {f"g{i}": random.integers(count, size=rows) for i, count in enumerate(levels)}
    return random, random.uniform(0.02, 0.98, rows), groups


def fitted(f, y, groups, weights=None):
    return cc.Multicalibrator().fit(f, y, groups, sample_weight=weights).predict(f, groups)


def rms(differences):
    return np.sqrt(np.mean(differences**2))


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_the_sums_by_run_equal_those_of_each_row(family):
    random, f, groups = sample(0, 300)
    y, weights = random.random(300) < f, random.uniform(0.5, 2, 300)
    data = check(bind(f, y, groups=groups, sample_weight=weights), depth=2)
    family = FAMILIES[family](Bounds(), 1.0)
    axis = Axis(family.link, (-1.0, -0.3, 0.5, 0.9))
    (block,) = data.blocks.sum(lambda block: [arrange(axis, block)])
    basis, effects = random.normal(size=(3, 6)), random.normal(0, 0.1, (3, 6))

    def bent(effects):
        return axis.bend(block.extra("position"), block.cell, basis.T @ effects)

    nudges = 1e-6 * np.eye(3)[:, :, np.newaxis]
    moves = np.array([bent(effects + nudge) - bent(effects - nudge) for nudge in nudges]) / 2e-6
    p, y, w = from_link(family.link, bent(effects)), block.labels(), block.weights()
    gain, losses = {
        "binomial": lambda: (p * (1 - p), -np.log(np.where(y, p, 1 - p))),
        "poisson": lambda: (p, p - 1 - y * np.log(p)),
        "gaussian": lambda: (1, (y - p) ** 2 / 2),
    }[family.name]()
    by_cell = np.eye(6)[block.cell]
    sums = CurveLoss(axis, basis, family)(block, effects)
    assert sums.loss == pytest.approx(w @ losses)
    assert sums.score == pytest.approx(moves * w * (y - p) @ by_cell, rel=1e-5)
    assert sums.observed_noise == pytest.approx((moves * w * (y - p)) ** 2 @ by_cell, rel=1e-5)
    assert sums.expected_noise == pytest.approx((moves * w) ** 2 * gain @ by_cell, rel=1e-5)
    products = moves[:, np.newaxis] * moves * w * gain @ by_cell
    assert sums.curvature[pair(*np.indices((3, 3)))] == pytest.approx(products, rel=1e-5)


def test_it_repairs_opposite_curves_that_cancel_overall():
    random, f, groups = sample(1, 60_000)
    truth = f + 0.07 * np.sin(4 * np.pi * f) * (2 * groups["g0"] - 1)
    predictions = fitted(f, random.random(len(f)) < truth, groups)
    # The best shift and slope, even for the truth itself, do far worse.
    first = groups["g0"] == 1
    line = np.polyval(np.polyfit(logit(f[first]), logit(truth[first]), 1), logit(f[first]))
    assert rms(predictions - truth) < 0.4 * rms(expit(line) - truth[first])


def test_it_repairs_a_slope_in_one_intersection():
    random, f, groups = sample(2, 30_000)
    inside = (groups["g0"] == 1) & (groups["g1"] == 2)
    truth = expit(logit(f) * np.where(inside, 0.4, 1))
    errors = fitted(f, random.random(len(f)) < truth, groups) - truth
    assert rms(errors[inside]) < 0.025
    assert rms(errors[~inside]) < 0.015


def test_it_repairs_curved_real_valued_predictions():
    random, f, groups = sample(3, 10_000)
    truth = 5e4 * np.where(groups["g0"], f**2, np.sqrt(f))
    predictions = fitted(5e4 * f, truth + random.normal(0, 5e3, len(f)), groups)
    assert rms(predictions - truth) < 0.07 * rms(5e4 * f - truth)


@pytest.mark.parametrize(
    "distort",
    [np.round, lambda p: np.round(p * 5) / 5, lambda p: expit(8 * logit(p)), lambda p: p / 1e3],
    ids=["decisions", "five votes", "overconfident", "far too low"],
)
def test_extreme_scores_are_repaired(distort):
    random, truth, groups = sample(4, 10_000)
    f = distort(truth)
    _, tie = np.unique(f, return_inverse=True)
    best = (np.bincount(tie, truth) / np.bincount(tie))[tie]
    assert rms(fitted(f, random.random(len(f)) < truth, groups) - best) < 0.025


def test_a_group_whose_scores_run_backwards_is_flattened_not_reversed():
    random, f, groups = sample(5, 10_000)
    backwards = groups["g0"] == 1
    predictions = fitted(f, random.random(len(f)) < np.where(backwards, 1 - f, f), groups)
    assert rms(predictions[backwards] - 0.5) < 0.04
    assert rms(predictions[~backwards] - f[~backwards]) < 0.03


@given(st.integers(0, 10**6), st.integers(20, 1_000), st.booleans())
def test_people_with_the_same_groups_keep_their_order(seed, rows, binary):
    random, f, groups = sample(seed, rows)
    truth = 0.5 + 0.5 * np.sin(f * random.normal(0, 4, (2, 3))[groups["g0"], groups["g1"]])
    y = random.random(rows) < truth if binary else truth + random.normal(0, 0.05, rows)
    model = cc.Multicalibrator().fit(f, y, groups)
    rising = np.array([0, 1e-5, *np.linspace(0.001, 0.999, 50), 1])
    for row in range(5):
        same = {name: np.full(len(rising), column[row]) for name, column in groups.items()}
        assert (np.diff(model.predict(rising, same)) > 0).all()


@pytest.mark.parametrize(
    ("levels", "rate"), [((2, 3, 4, 5), 1), ((2, 3, 4, 5), 0.01), ((3,) * 12, 1)]
)
def test_a_true_model_loses_under_half_a_percent_of_its_brier_score(levels, rate):
    added = []
    for seed in range(15):
        random, f, groups = sample(seed, 1_000, levels)
        f *= rate
        predictions = fitted(f, random.random(len(f)) < f, groups)
        added.append(np.mean((predictions - f) ** 2) / np.mean(f * (1 - f)))
    assert np.mean(added) < 0.005


def test_weights_reach_the_calibration():
    random, f, groups = sample(6, 20_000)
    y = random.random(len(f)) < f
    predictions = fitted(f, y, groups, np.where(y, 3.0, 1.0))
    assert rms(predictions - expit(logit(f) + np.log(3))) < 0.015


def test_the_table_gives_shifts_in_log_odds_and_changes_of_slope():
    random, f, _ = sample(7, 50_000)
    y = random.random(len(f)) < expit(1 + 0.5 * logit(f))
    model = cc.Multicalibrator().fit(f, y)
    ((group, share, shift, *slopes),) = model.corrections_.rows()
    knots = model.model_.steps[0].axis.knots
    assert (group, share) == ("everyone", 1)
    assert shift == pytest.approx(1 - 0.5 * knots[len(knots) // 2], abs=0.05)
    assert slopes == pytest.approx([-0.5] * len(slopes), abs=0.1)
    assert model.corrections_.columns[3] == f"slope up to {expit(knots[0]):.2g}"
