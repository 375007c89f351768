"""The statistical promises of Consensus, by seeded simulation against the known truth."""

import numpy as np
import pytest

import concilia as cc

NEW = 2_000  # The last rows of each simulation, which no fit sees.


def sigmoid(odds):
    return 1 / (1 + np.exp(-odds))


def draw(random, rows, signal=1.5):
    truth = sigmoid(signal * random.normal(size=rows + NEW))
    return truth, random.random(rows + NEW) < truth


def new_predictions(estimator, P, y):
    return estimator.fit(P[:-NEW], y[:-NEW]).predict(P[-NEW:])


def brier(predictions, truth):
    """The expected Brier score, without the noise of new labels."""
    return np.mean((predictions - truth) ** 2 + truth * (1 - truth))


@pytest.mark.parametrize("others", ["copies and constants", "noise", "much noise", "shuffles"])
@pytest.mark.parametrize("signal", [0.5, 1.5])
def test_useless_columns_cost_little_on_200_rows(others, signal):
    random, ratios = np.random.default_rng(0), []
    for _ in range(50):
        truth, y = draw(random, 200, signal)
        useless = {
            "copies and constants": [truth, 0 * truth, 0 * truth + 0.5, truth],
            "noise": random.random((5, len(y))),
            "much noise": random.random((50, len(y))),
            "shuffles": random.choice(truth, (5, len(y))),
        }[others]
        P = np.array([*useless, truth])
        picked = P[np.argmin(np.mean((P - y)[:, :-NEW] ** 2, axis=1)), -NEW:]
        found, truth = new_predictions(cc.Consensus(), P.T, y), truth[-NEW:]
        ratios.append([brier(found, truth) / brier(rival, truth) for rival in (picked, truth)])
    over_picked, over_truth = np.mean(ratios, axis=0)
    assert over_picked <= 1 + 0.002 + 2 / 200
    if signal > 1:  # With a weak signal, 200 rows often cannot say which model is the true one.
        assert over_truth <= 1 + 0.002 + 2 / 200


def test_among_many_equals_and_few_rows_it_stays_near_their_mean():
    random, ratios = np.random.default_rng(0), []
    for _ in range(10):
        truth, y = draw(random, 200)
        P = sigmoid(np.log(truth / (1 - truth)) + 0.8 * random.normal(size=(150, len(y)))).T
        found, mean = new_predictions(cc.Consensus(), P, y), P[-NEW:].mean(axis=1)
        ratios.append(brier(found, truth[-NEW:]) / brier(mean, truth[-NEW:]))
    assert np.mean(ratios) <= 1 + 0.002 + 2 / 200


def test_models_that_are_all_overconfident_are_calibrated():
    truth, y = draw(np.random.default_rng(0), 30_000)
    P = np.column_stack([sigmoid(stretch * np.log(truth / (1 - truth))) for stretch in (3, 4)])
    found = new_predictions(cc.Consensus(), P, y)
    assert brier(found, truth[-NEW:]) < 1.01 * brier(truth[-NEW:], truth[-NEW:])


def test_it_gains_more_than_algorithm_1():
    random, gains = np.random.default_rng(0), []
    for _ in range(20):
        odds = random.normal(size=3_000 + NEW)
        truth = sigmoid(odds)
        y = random.random(len(truth)) < truth
        P = sigmoid(odds + 0.6 * random.normal(size=(2, len(y)))).T
        better = min(brier(f, truth[-NEW:]) for f in P[-NEW:].T)
        found = [new_predictions(method, P, y) for method in (cc.Consensus(), cc.Reconciler())]
        gains.append([better - brier(f, truth[-NEW:]) for f in found])
    ours, survivor = np.mean(gains, axis=0)
    assert ours > 1.5 * survivor > 0
    assert np.min(gains, axis=0)[0] > 0


@pytest.mark.parametrize("share", [0.05, 0.2, 0.45])
def test_a_model_that_is_right_about_a_minority_wins_there(share):
    random, ratios = np.random.default_rng(0), []
    for _ in range(5):
        truth, y = draw(random, 4_000)
        race = random.choice(list("abc"), len(y), p=[share, 0.7 - share, 0.3])
        groups = np.column_stack([race, random.choice(["F", "M"], len(y))])
        noise, minority = random.random(len(y)), race == "a"
        P = np.where([minority, ~minority], truth, noise).T
        model = cc.Consensus().fit(P[:-NEW], y[:-NEW], groups[:-NEW])
        found, truth = model.predict(P[-NEW:], groups[-NEW:]), truth[-NEW:]
        parts = minority[-NEW:], ~minority[-NEW:]
        ratios.append([brier(found[p], truth[p]) / brier(truth[p], truth[p]) for p in parts])
    assert np.mean(ratios, axis=0).max() < 1.05


def test_a_right_blend_is_seldom_patched():
    random, patched = np.random.default_rng(0), 0
    for _ in range(100):
        truth, y = draw(random, 0)
        groups = random.integers(4, size=(len(y), 2))
        P = np.column_stack([truth, random.random(len(y))])
        patched += len(cc.Consensus().fit(P, y, groups).patches_) > 0
    assert patched <= 8


@pytest.mark.parametrize(
    ("errors", "most"), [((0.5, 0.5), 0.9), ((0.5, 1.0), 1.1), ((0.5, 3), 1.1)]
)
def test_heavy_tailed_noise_ten_times_the_signal(errors, most):
    random, losses = np.random.default_rng(0), []
    for _ in range(100):
        effect = random.normal(0.5, 0.7, 3_000 + NEW)
        P = effect[:, np.newaxis] + errors * random.normal(size=(len(effect), 2))
        y = effect + 7 / np.sqrt(3) * random.standard_t(3, len(effect))
        losses.append(np.mean((new_predictions(cc.Consensus(), P, y) - effect[-NEW:]) ** 2))
    assert np.mean(losses) <= most * min(errors) ** 2
