import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import concilia as cc
from concilia.reconcile.consensus import linear_blend
from tests.effect_samples import study
from tests.references import reconcile as naive

LINEAR = {"propensity_model": LogisticRegression(), "outcome_model": LinearRegression()}


def scores_of(s):
    mu1, e, t = s.mu0 + s.effect, s.propensity, s.treatment
    return mu1 - s.mu0 + t * (s.y - mu1) / e - ~t * (s.y - s.mu0) / (1 - e)


def test_the_methods_are_the_ordinary_reconcilers_on_doubly_robust_scores(block_rows, monkeypatch):
    monkeypatch.setattr(linear_blend, "_FOR_EFFECTS", linear_blend._FOR_OUTCOMES)
    block_rows(512)
    s = study(3000)
    psi, epsilon = scores_of(s), 0.04 * 2 * s.y.std()
    consensus = cc.CateReconciler(trim=0).fit(**s.known)
    plain = cc.Consensus().fit(s.P, psi).predict(s.P)
    # The same, but for the little that even a plain effect is drawn to its average.
    slope, _ = line = np.polyfit(plain, consensus.predict(s.P), 1)
    assert_allclose(consensus.predict(s.P), np.polyval(line, plain), atol=1e-9)
    assert 0.99 < slope < 1
    assert consensus.average_effect_.value == pytest.approx(psi.mean())
    margin = consensus.average_effect_.high - psi.mean()
    assert margin == pytest.approx(1.96 * psi.std() / np.sqrt(3000), rel=1e-3)
    pairwise = cc.CateReconciler("pairwise", trim=0).fit(**s.known)
    settings = {"epsilon": epsilon, "bounds": (-np.inf, np.inf), "scale": 2 * s.y.std()}
    survivor = min(
        naive.fit(*s.P.values(), psi, **settings)[1], key=lambda f: np.mean((f - psi) ** 2)
    )
    assert_allclose(pairwise.predict(s.P), survivor, atol=1e-12)
    assert pairwise.certificate_["holds"].all()


@pytest.mark.parametrize("confounding", [0, 1])
def test_the_default_beats_the_better_input(confounding):
    errors = []
    for seed in range(8):
        s, new = study(3000, seed, confounding), study(3000, 100 + seed)
        model = cc.CateReconciler(**LINEAR).fit(s.P, s.y, s.treatment, s.X)
        errors.append([new.error(model.predict(new.P)), new.error(new.P["a"])])
    ours, better = np.mean(errors, axis=0)
    assert ours < better


def test_confounding_ruins_algorithm_2_and_not_the_default():
    s = study(20_000)
    default = cc.CateReconciler().fit(s.P, s.y, s.treatment, s.X)
    printed = cc.CateReconciler("difference_in_means").fit(s.P, s.y, s.treatment)
    assert s.error(default.predict(s.P)) < s.error(s.P["a"]) < s.error(printed.predict(s.P)) / 5


@pytest.mark.parametrize(
    ("wrong", "recovered"),
    [
        ({"propensity_model": DummyClassifier()}, True),
        ({"outcome_model": DummyRegressor()}, True),
        ({"propensity_model": DummyClassifier(), "outcome_model": DummyRegressor()}, False),
    ],
)
def test_one_wrong_nuisance_model_does_no_harm(wrong, recovered):
    s = study(40_000, shift=1)
    model = cc.CateReconciler(**LINEAR | wrong).fit(s.P, s.y, s.treatment, s.X)
    assert (abs(model.average_effect_.value - 1) < 0.08) == recovered


@pytest.mark.parametrize("given", [["propensity"], ["mu0", "mu1"]])
def test_either_kind_of_given_nuisance_is_enough(given):
    s = study(20_000, shift=1)
    model = cc.CateReconciler().fit(s.P, s.y, s.treatment, **{n: s.known[n] for n in given})
    assert model.average_effect_.value == pytest.approx(1, abs=0.12)


def test_mixed_covariates_with_nulls_are_cross_fitted_by_the_seed():
    s = study(1500, shift=1)
    covariates = pd.DataFrame({"x": s.X[:, 0], "kind": np.where(s.X[:, 1] > 0, "high", None)})
    covariates["gappy"] = np.where(s.X[:, 2] > 1, np.nan, s.X[:, 3])
    forest = RandomForestRegressor(10, min_samples_leaf=20)
    arms = np.where(s.treatment, "Treated", "Control")
    effects = [
        clone(cc.CateReconciler(outcome_model=forest, random_state=seed))
        .fit(s.P, s.y, arms, covariates)
        .average_effect_
        for seed in (0, 0, 1)
    ]
    assert effects[0] == effects[1] != effects[2]
    assert effects[0].low < 1 < effects[0].high
    assert forest.random_state is None


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: pd.Timestamp("2020") + pd.to_timedelta(100 * x, "D"),
        lambda x: pd.to_timedelta(x, "D"),
        lambda x: (pd.Timestamp("2020") + pd.to_timedelta(100 * x, "D")).strftime("%Y-%m-%d"),
        lambda x: np.r_[["?"], x[1:].astype(str)],
    ],
)
def test_a_confounder_counts_however_it_is_typed(spell):
    s = study(4000)
    frame = pd.DataFrame(s.P | {"y": s.y, "t": s.treatment, "x": spell(s.X[:, 0])})
    model = cc.CateReconciler(**LINEAR).fit(frame, "y", "t", covariates=["x"])
    assert abs(model.average_effect_.value) < 0.12


def test_a_propensity_that_the_rows_contradict_needs_outcome_models():
    s = study(1000, confounding=0)
    with pytest.raises(cc.InputError, match=rf"0\.9, but {s.treatment.mean():.0%}"):
        cc.CateReconciler().fit(s.P, s.y, s.treatment, propensity=0.9)
    with pytest.warns(cc.DataWarning, match=r"given as 0\.9"):
        cc.CateReconciler().fit(**s.known | {"propensity": 0.9})


def test_the_settings_of_a_nuisance_model_can_be_searched():
    model = clone(cc.CateReconciler(**LINEAR)).set_params(propensity_model__C=3)
    assert model.get_params()["propensity_model__C"] == model.propensity_model.C == 3


@pytest.mark.parametrize("method", ["consensus", "pairwise", "difference_in_means"])
def test_groups_get_their_mean_effect_right(method):
    s = study(20_000, confounding=0)
    groups = {"site": np.where(np.arange(20_000) % 4, "a", "b")}
    P = {name: scores + (groups["site"] == "b") for name, scores in s.P.items()}
    model = cc.CateReconciler(method).fit(**s.known | {"P": P}, groups=groups)
    bias = (model.predict(P, groups=groups) - s.effect)[groups["site"] == "b"].mean()
    assert abs(bias) < 0.1


def test_overlap_is_shown_and_extreme_propensities_are_trimmed():
    s = study(4000, confounding=2.5)
    overlap = cc.CateReconciler().fit(**s.known).overlap_
    kept = (s.propensity > overlap.kept_range[0]) & (s.propensity < overlap.kept_range[1])
    assert_allclose(overlap.kept_range, [0.01, 0.99], atol=5e-4)
    assert overlap.trimmed_rows == np.sum(~kept) > 0
    weights = 1 / s.propensity[kept & s.treatment]
    assert overlap.effective_rows[1] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_a_trial_that_treats_very_few_loses_no_row():
    s = study(4000)
    model = cc.CateReconciler().fit(s.P, s.y, np.arange(4000) % 200 == 0, propensity=0.005)
    assert model.overlap_.trimmed_rows == 0


S = study(2000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "covariates.*propensity"),
        ({"treatment": S.X[:, 0] > 0, "covariates": S.X}, "no overlap"),
        ({"treatment": np.ones(2000), "propensity": 0.5}, "no overlap: every row"),
        ({"propensity": S.treatment * 1.0}, "no overlap"),
        ({"propensity": 100 * S.propensity}, "'propensity' has .* probability"),
        ({"propensity": 1}, "propensity must be"),
        ({"treatment": np.arange(2000) % 3, "propensity": 0.5}, "'treatment' has .* 0 or 1"),
        ({"treatment": ["a", "b"] * 1000, "propensity": 0.5}, "'a', 'b'.*`treated`"),
        ({"treatment": None}, "treatment"),
        ({"mu0": S.mu0}, "both `mu0` and `mu1`"),
        ({"covariates": S.X[1:]}, "Unequal lengths"),
        ({"covariates": pd.DataFrame(S.X)[::-1], "y": pd.Series(S.y)}, "different indexes"),
        ({"covariates": {"who": [f"p{row}" for row in range(2000)]}}, "'who' has 2,000 levels"),
        ({"covariates": pl.LazyFrame(S.X)}, "in memory"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.CateReconciler().fit(**{"P": S.P, "y": S.y, "treatment": S.treatment} | arguments)


class TestAlgorithm2:
    def test_it_follows_the_paper_and_predicts_the_mean_of_the_pair(self):
        s = study(5000, confounding=0)
        model = cc.CateReconciler("difference_in_means", epsilon=0.3).fit(s.P, s.y, s.treatment)
        pair, points = np.array([*s.P.values()]), np.ceil(4 * s.y.std() / (0.05**0.5 * 0.3))
        while np.mean(abs(pair[0] - pair[1]) > 0.3) >= 0.05:
            options = []
            for side in (pair[0] - pair[1] > 0.3, pair[1] - pair[0] > 0.3):
                target = s.y[side & s.treatment].mean() - s.y[side & ~s.treatment].mean()
                options += [(side, i, target - pair[i, side].mean()) for i in (0, 1)]
            side, i, error = max(options, key=lambda option: option[0].mean() * option[2] ** 2)
            step = 2 * s.y.std() / points
            pair[i, side] += round(error / step) * step
        assert_allclose(model.predict(s.P), pair.mean(axis=0), atol=1e-12)
        assert model.certificate_["claim"].to_list() == ["disagreement below"]

    def test_a_cycle_is_named(self):
        treatment, y = [1] + [0] * 5 + [1] * 5 + [0], [1] * 6 + [0] * 6
        P = {"a": [0.0] * 12, "b": [0.5] * 6 + [1.0] * 6}
        with pytest.raises(ValueError, match="cycle"):
            cc.CateReconciler("difference_in_means").fit(P, y, treatment)

    def test_a_one_armed_region_is_named(self):
        P = {"a": [0, 0, 0, 0], "b": [0.5, 0.5, 0, 0]}
        with pytest.raises(ValueError, match="only one arm"):
            cc.CateReconciler("difference_in_means").fit(P, [1, 0, 1, 0], [1, 1, 0, 0])


@pytest.mark.parametrize("method", ["consensus", "pairwise", "difference_in_means"])
def test_negative_effects_are_never_clipped(method):
    P, treatment, y = np.tile([-0.5, 0.1], (400, 1)), [1, 1, 0, 0] * 100, [1, 0, 1, 1] * 100
    model = cc.CateReconciler(method).fit(P, y, treatment, propensity=0.5)
    assert_allclose(model.predict(P), -0.5, atol=0.03)


def test_a_saved_model_keeps_all_but_the_nuisance_models(tmp_path):
    model = cc.CateReconciler(**LINEAR).fit(S.P, S.y, S.treatment, S.X)
    model.save(tmp_path / "model.json")
    loaded = cc.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(S.P), model.predict(S.P))
    assert (loaded.overlap_, loaded.outcome_model) == (model.overlap_, None)


def errors_over_runs(runs, effect_of, estimates_of, confounding):
    """The mean errors of the consensus, of its own average effect, and of the better input."""
    errors = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        X = random.normal(size=(3000, 4))
        chance, effect, P = 1 / (1 + np.exp(-confounding * X[:, 0])), effect_of(X), estimates_of(X)
        treated, mu0 = random.random(3000) < chance, X[:, 0]
        y = mu0 + treated * effect + random.standard_t(5, 3000)
        model = cc.CateReconciler().fit(
            P, y, treated, propensity=chance, mu0=mu0, mu1=mu0 + P[:, 0]
        )
        assert model.certificate_["holds"].all()
        estimates = model.predict(P), model.average_effect_.value, P[:, 0]
        errors.append([np.mean((estimate - effect) ** 2) for estimate in estimates])
    return np.mean(errors, axis=0)


@pytest.mark.parametrize("spread", [0.05, 0.1, 0.5])
def test_a_constant_effect_gets_the_average(spread):
    ours, constant, _ = errors_over_runs(100, lambda X: 0.3, lambda X: 0.3 + spread * X[:, 1:], 0)
    assert ours <= 2 * constant


@pytest.mark.parametrize(("better", "worse"), [(0.07, 0.5), (0.1, 0.3), (0.2, 0.25)])
def test_under_confounding_it_stays_near_a_much_better_input(better, worse):
    def estimates(X):
        return 0.5 * X[:, [1]] + X[:, [2, 0]] * [better, worse]

    ours, _, best = errors_over_runs(100, lambda X: 0.5 * X[:, 1], estimates, 1)
    assert ours <= 1.1 * best
