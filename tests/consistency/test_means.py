"""The exact and iterative solvers' guarantees, and what the shrunk one promises on new rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import concilia as cc
from concilia.consistency.means import iterative
from concilia.solvers import ridge
from tests.references.means import indicators, least_squares, mean_errors, patch_worst_group


def sample(seed, rows, levels=(2, 3, 4)):
    random = np.random.default_rng(seed)
    groups = {f"g{i}": random.integers(count, size=rows) for i, count in enumerate(levels)}
    return random, random.beta(2, 3, rows), groups


def fitted(model, f, y, groups, weights=None):
    return model.fit(f, y, groups, sample_weight=weights).predict(f, groups)


@st.composite
def awkward_cases(draw):
    """Scores on the bounds, tied labels, collinear columns and pairs of levels with no rows."""
    rows = draw(st.integers(1, 30))

    def column(*values):
        return np.array(draw(st.lists(st.sampled_from(values), min_size=rows, max_size=rows)))

    first = column("a", "b", "c")
    groups = {"first": first, "copy": first, "nested": first == "a", "other": column("x", "y")}
    return column(0.0, 0.1, 0.5, 0.97, 1.0), column(0, 1), groups, column(0.01, 1.0, 1.0, 30.0)


@given(awkward_cases(), st.booleans())
def test_exact_leaves_no_error_on_any_group(case, directly):
    f, y, groups, weights = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "MOST_DIRECT_UNKNOWNS", 800 * directly)
        predictions = fitted(cc.GroupMeanCalibrator("exact"), f, y, groups, weights)
    assert np.abs(mean_errors(predictions, y, indicators(groups), weights)[1]).max() < 1e-9
    assert 0 <= predictions.min() <= predictions.max() <= 1


@given(awkward_cases(), st.sampled_from([1e-2, 1e-4]))
def test_iterative_meets_its_tolerance_and_gains_at_each_round(case, tolerance):
    f, y, groups, weights = case
    model = cc.GroupMeanCalibrator("iterative", tolerance)
    predictions = fitted(model, f, y, groups, weights)
    shares, errors = mean_errors(predictions, y, indicators(groups), weights)
    assert (shares * errors**2).max() <= tolerance * (1 + 1e-8)
    briers = [np.average((f - y) ** 2, weights=weights), *model.transcript_["brier"]]
    assert (-np.diff(briers) >= model.transcript_["violation"].to_numpy() - 1e-12).all()
    assert briers[-1] == pytest.approx(np.average((predictions - y) ** 2, weights=weights))


def test_least_squares_then_clipping_would_leave_a_bias():
    predictions = cc.GroupMeanCalibrator("exact").fit([0, 1], [1, 1]).predict([0, 1])
    assert predictions == pytest.approx([1, 1])


@pytest.mark.parametrize("levels", [(2, 3, 4), (30, 40)], ids=["direct", "by passes"])
def test_exact_agrees_with_scipy(levels):
    random, f, groups = sample(0, 1_300, levels)
    groups = {name: column.astype(str) for name, column in groups.items()}  # Or they are cut.
    y, weights = f + random.normal(size=len(f)), random.uniform(0.1, 3, len(f))
    expected = least_squares(f, y, indicators(groups), weights)
    assert fitted(cc.GroupMeanCalibrator("exact"), f, y, groups, weights) == pytest.approx(
        expected, abs=1e-8
    )


def test_iterative_agrees_with_the_plain_loop():
    random, f, groups = sample(1, 300)
    y, weights = random.random(300) < f**3, random.uniform(0.1, 3, 300)
    expected, shifts = patch_worst_group(f, y, indicators(groups), weights, 1e-5)
    model = cc.GroupMeanCalibrator("iterative")
    assert fitted(model, f, y, groups, weights) == pytest.approx(expected, abs=1e-12)
    assert model.transcript_["shift"].to_list() == pytest.approx(shifts)
    assert len(shifts) > 25
    assert model.corrections_["shift"].sum() == pytest.approx(sum(shifts))


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_whole_weights_are_repeated_rows(solver):
    random, f, groups = sample(2, 200)
    y, counts = random.random(200) < f, random.integers(0, 4, 200)
    repeated = {name: column.repeat(counts) for name, column in groups.items()}
    weighted = cc.GroupMeanCalibrator(solver).fit(f, y, groups, sample_weight=counts)
    plain = cc.GroupMeanCalibrator(solver).fit(f.repeat(counts), y.repeat(counts), repeated)
    assert weighted.predict(f, groups) == pytest.approx(plain.predict(f, groups), abs=1e-7)


def test_a_boolean_matrix_gives_any_groups():
    random, f, _ = sample(3, 400)
    members, y = random.random((400, 60)) < 0.3, random.random(400) < f
    predictions = fitted(cc.GroupMeanCalibrator("exact", depth=1), f, y, members)
    assert np.abs(mean_errors(predictions, y, members, np.ones(400))[1]).max() < 1e-9


def test_shrunk_repairs_a_biased_intersection_and_names_it():
    errors_left = []
    for seed in range(5):
        random, f, groups = sample(seed, 20_000, (4, 7, 5))
        planted = (groups["g0"] == 1) & (groups["g1"] == 2)
        truth = expit(logit(f) + 0.7 * planted)
        model = cc.GroupMeanCalibrator()
        predictions = fitted(model, f, random.random(len(f)) < truth, groups)
        errors = predictions - truth
        errors_left.append([errors[planted].mean(), np.mean(errors**2) / np.mean((f - truth) ** 2)])
        assert model.corrections_.sort("shift")["group"][-1] == "g0 = 1 and g1 = 2"
    bias, share_of_squares = np.mean(errors_left, axis=0)
    assert abs(bias) < 0.04
    assert share_of_squares < 1 / 4


def test_shrunk_neither_makes_a_probability_certain_nor_ties_two():
    random, f, _ = sample(7, 2_000)
    model = cc.GroupMeanCalibrator().fit(f, random.random(2_000) < f - 0.2)
    assert (np.diff([0, *model.predict([0, 0.001, 0.01, 0.1, 0.5, 1]), 1]) > 0).all()
    assert model.predict([0.1]) == pytest.approx(expit(logit(0.1) + model.corrections_["shift"][0]))


def noisy_effects(random, f):
    return f + random.normal(size=len(f)) / random.uniform(0.02, 1, len(f))


def rare_claims(random, f):
    return (random.random(len(f)) < 0.01) * random.exponential(100 * f)


def coin_flips(random, f):
    return random.random(len(f)) < f


@pytest.mark.parametrize(
    ("labels", "unit"), [(coin_flips, 1), (coin_flips, 0.01), (noisy_effects, 1), (rare_claims, 1)]
)
def test_shrunk_adds_less_noise_to_a_true_model_than_one_free_parameter(labels, unit):
    """Least squares on these groups would add that of 61."""
    added = []
    for seed in range(40):
        random, f, groups = sample(seed, 2_000, (2, 3, 4, 5))
        f, y = unit * f, labels(random, unit * f)
        change = fitted(cc.GroupMeanCalibrator(), f, y, groups) - f
        added.append(np.sum(change**2) / np.mean((y - f) ** 2))
    assert np.mean(added) < 1


def test_shrunk_nears_the_exact_solution_when_the_evidence_is_strong():
    random, f, groups = sample(5, 5_000)
    y = 1e4 + f + random.normal(size=(3, 4))[groups["g1"], groups["g2"]] + random.normal(size=5_000)
    exact = least_squares(f, y, indicators(groups), np.ones(5_000))
    assert fitted(cc.GroupMeanCalibrator(family="gaussian"), f, y, groups) == pytest.approx(
        exact, abs=0.2
    )


def test_only_the_iterative_solver_has_rounds():
    model = cc.GroupMeanCalibrator("exact").fit([0.2, 0.4], [0, 1])
    assert model.transcript_.columns == ["round", "group", "share", "shift", "violation", "brier"]
    assert model.transcript_.is_empty()
    assert model.corrections_.rows() == [("everyone", 1.0, pytest.approx(0.2))]


@pytest.mark.parametrize(
    "setting", [{"solver": "ridge"}, {"tolerance": 0}, {"tolerance": "small"}, {"depth": 0}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(cc.InputError, match=next(iter(setting))):
        cc.GroupMeanCalibrator(**setting).fit([0.2, 0.4], [0, 1])


def test_a_tolerance_out_of_reach_is_refused(monkeypatch):
    monkeypatch.setattr(iterative, "MOST_ROUNDS", 20)
    random, f, groups = sample(6, 100)
    with pytest.raises(cc.InputError, match="Raise the tolerance"):
        cc.GroupMeanCalibrator("iterative", 1e-40).fit(f, coin_flips(random, f), groups)
