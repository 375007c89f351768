import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import concilia as cc
from concilia.consistency.quantiles import interior_point, iterative, regression
from tests.references.quantiles import (
    coverage_errors,
    indicators,
    least_pinball,
    patched,
    pinball,
    uneven_spread,
)

SOLVERS = ["shrunk", "exact", "iterative"]


@st.composite
def awkward_samples(draw):
    """Ties, heavy tails, a column that another determines, and groups without rows or weight."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = draw(st.sampled_from([1, 2, 5, 20, 100, 300]))
    a, b = random.integers(0, 4, (2, rows))
    y = draw(
        st.sampled_from(
            [
                random.integers(0, 3, rows).astype(float),
                random.normal(size=rows).round(1),
                random.standard_cauchy(rows) * 3.0**a,
                random.lognormal(size=rows) * (random.random(rows) < 0.1),
            ]
        )
    )
    f = draw(st.sampled_from([np.zeros(rows), random.random(rows).round(1), random.random(rows)]))
    weights = draw(
        st.sampled_from([np.ones(rows), random.integers(0, 4, rows), random.random(rows)])
    )
    weights[0] = 1
    quantile = draw(st.sampled_from([0.01, 0.25, 0.5, 0.9, 0.99]))
    return f, y, {"a": a, "half": a // 2, "b": b}, weights.astype(float), quantile


def fitted(f, y, groups=None, weights=None, **settings):
    return (
        cc.GroupQuantileCalibrator(**settings)
        .fit(f, y, groups, sample_weight=weights)
        .predict(f, groups)
    )


def rows_of(groups, rows):
    return {name: column[rows] for name, column in groups.items()}


@pytest.mark.filterwarnings("ignore:.*did not see", "ignore:The sample is too small")
@given(awkward_samples())
def test_the_exact_solver_meets_the_definition_and_the_linear_program(sample):
    f, y, groups, weights, quantile = sample
    for bounds in (None, (-np.inf, np.inf)):  # A clip at zero can only lower the loss further.
        left = y - fitted(f, y, groups, weights, quantile=quantile, solver="exact", bounds=bounds)
        members, slack = indicators(groups), 1e-9 * max(1, np.abs(y - left).max())
        assert np.abs(coverage_errors(left, members, quantile, weights, slack)).max() < 1e-8
    best = least_pinball(y - f, members, quantile, weights)
    assert pinball(left, quantile, weights) == pytest.approx(best, rel=1e-7, abs=1e-9)


@pytest.mark.filterwarnings("ignore:.*did not see", "ignore:The sample is too small")
@given(awkward_samples())
def test_the_iterative_solver_ends_within_its_tolerance(sample):
    f, y, groups, weights, quantile = sample
    model = cc.GroupQuantileCalibrator(quantile, "iterative", 1e-4, bounds=(-np.inf, np.inf)).fit(
        f, y, groups, sample_weight=weights
    )
    left, members = y - model.predict(f, groups), indicators(groups)
    shares = weights @ members / weights.sum()
    errors = coverage_errors(left, members, quantile, weights, 1e-9 * max(1, np.abs(y).max()))
    assert (shares[shares > 0] * errors**2).max() <= 1e-4 * (1 + 1e-6)
    losses = [pinball(y - f, quantile, weights), *model.transcript_["pinball"]]
    assert (np.diff(losses) < 0).all()
    assert losses[-1] == pytest.approx(pinball(left, quantile, weights), abs=1e-9)


def test_the_iterative_solver_agrees_with_the_naive_loop():
    f, y, groups = uneven_spread(800)
    model = cc.GroupQuantileCalibrator(solver="iterative", tolerance=1e-4).fit(f, y, groups)
    expected = patched(f, y, indicators(groups), 0.9, 1e-4)
    np.testing.assert_allclose(model.predict(f, groups), expected, rtol=1e-9)
    first = model.transcript_.row(0, named=True)
    assert first["group"] == "everyone"
    assert first["coverage"] == pytest.approx(np.mean(y <= f))
    assert (model.transcript_["violation"] > 1e-4).all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_quantile_that_ties_make_unreachable_stops_at_the_label(solver):
    assert fitted([0.3] * 10, [0, 1] * 5, solver=solver).tolist() == [1] * 10


@pytest.mark.parametrize("solver", SOLVERS)
def test_predictions_land_on_tied_labels_and_not_a_digit_below(solver):
    random = np.random.default_rng(0)
    level = random.integers(0, 3, 6_000)
    y = random.poisson(np.array([0.4, 2, 6])[level]) / 10
    predictions = fitted(np.full(len(y), 0.07), y, {"level": level}, solver=solver)
    assert predictions.tolist() == np.array([0.1, 0.4, 0.9])[level].tolist()


@pytest.mark.parametrize("ratio", [1, 3, 10])
def test_the_default_holds_on_new_rows_in_every_group(ratio):
    f, y, groups = uneven_spread(45_000, ratio=ratio)
    model = cc.GroupQuantileCalibrator().fit(f[:5_000], y[:5_000], rows_of(groups, slice(5_000)))
    members, covered = indicators(groups), y <= model.predict(f, groups)
    fit, test = members[:5_000].sum(axis=0), members[5_000:].sum(axis=0)
    errors = covered[5_000:] @ members[5_000:] / test - 0.9
    assert np.abs(errors / np.sqrt(0.09 / fit + 0.09 / test)).max() < 3.3  # 5% over 42 groups.


def test_the_default_does_not_fit_noise_as_the_exact_solver_does():
    f, y, groups = uneven_spread(21_000, levels=(4, 5, 6), ratio=1)
    losses = {}
    for solver in ("shrunk", "exact"):
        model = cc.GroupQuantileCalibrator(solver=solver)
        model.fit(f[:1_000], y[:1_000], rows_of(groups, slice(1_000)))
        losses[solver] = pinball((y - model.predict(f, groups))[1_000:], 0.9, None)
    best = pinball((y - f - 1.2816)[1_000:], 0.9, None)
    assert losses["shrunk"] < 1.01 * best
    assert losses["exact"] > 1.05 * best


@pytest.mark.parametrize(("spread", "bias"), [(4, 0), (1e3, 0), (1e-3, 0), (1, 1e4), (1, -1e4)])
def test_the_default_repairs_one_intersection_however_far_off(spread, bias):
    f, y, groups = uneven_spread(8_000, ratio=1)
    wide = (groups["c1"] == "level 1") & (groups["c2"] == "level 3")
    y = np.where(wide, f + spread * (y - f) + bias, y)
    model = cc.GroupQuantileCalibrator().fit(f, y, groups)
    covered, members = y <= model.predict(f, groups), indicators(groups)
    rows = members.sum(axis=0)
    assert covered[wide].mean() == pytest.approx(0.9, abs=0.03)
    assert np.abs((covered @ members / rows - 0.9) / np.sqrt(0.09 / rows)).max() < 3.3
    if not bias:  # A huge bias is shared out among the intersection's parents and siblings.
        assert model.corrections_["group"][1] == "c1 = level 1 and c2 = level 3"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("ties", [False, True])
def test_blocks_order_and_units_change_nothing(solver, ties, block_rows):
    f, y, groups = uneven_spread(1_000)
    f, y = (f.round(), y.round()) if ties else (f, y)
    random = np.random.default_rng(1)
    weights, order = random.integers(0, 4, len(y)), random.permutation(len(y))
    expected = fitted(f, y, groups, weights, solver=solver)
    block_rows(337)
    for unit in (1e-9, 1e6 / 3):
        columns = f[order] * unit, y[order] * unit, rows_of(groups, order), weights[order] / 7
        np.testing.assert_allclose(fitted(*columns, solver=solver) / unit, expected[order], 1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_lazy_frame_gives_the_answer_in_memory(solver, block_rows):
    f, y, groups = uneven_spread(1_000)
    expected = fitted(f, y, groups, solver=solver)
    block_rows(400)
    frame = pl.LazyFrame({"f": f, "y": y, **groups})
    model = cc.GroupQuantileCalibrator(solver=solver).fit(frame, "y", groups=list(groups))
    np.testing.assert_allclose(model.predict(frame).collect()["prediction"], expected, 1e-8)


def test_conjugate_gradients_give_the_direct_answer(monkeypatch):
    f, y, groups = uneven_spread(2_000)
    expected = fitted(f, y, groups)
    monkeypatch.setattr(interior_point, "_MOST_DIRECT_UNKNOWNS", 0)
    monkeypatch.setattr("concilia.solvers.ridge.MOST_DIRECT_UNKNOWNS", 0)
    np.testing.assert_allclose(fitted(f, y, groups), expected, 1e-8)


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_an_integer_weight_is_that_many_rows(solver):
    f, y, groups = uneven_spread(400)
    weights = np.random.default_rng(2).integers(1, 4, len(y))
    rows = np.repeat(np.arange(len(y)), weights)
    repeated = fitted(f[rows], y[rows], rows_of(groups, rows), solver=solver)
    np.testing.assert_allclose(fitted(f, y, groups, weights, solver=solver)[rows], repeated, 1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_how_far_out_an_outlier_lies_changes_nothing(solver):
    f, y, groups = uneven_spread(2_000)
    near, far = (fitted(f, np.append(label, y[1:]), groups, solver=solver) for label in (1e7, 1e14))
    np.testing.assert_allclose(near, far, 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_saving_and_explaining_replay_the_prediction(solver, tmp_path):
    f, y, groups = uneven_spread(1_000)
    model = cc.GroupQuantileCalibrator(0.8, solver).fit(f, y, groups)
    model.save(tmp_path / "model.json")
    loaded, predictions = cc.load(tmp_path / "model.json"), model.predict(f, groups)
    assert (loaded.predict(f, groups) == predictions).all()
    assert loaded.corrections_.equals(model.corrections_)
    assert loaded.transcript_.equals(model.transcript_)
    assert model.transcript_.is_empty() == (solver != "iterative")
    assert loaded.explain(f, groups, row=7)["change"].sum() == pytest.approx(predictions[7])
    levels = [f"{name} = {column[7]}" for name, column in groups.items()]
    shifts = [
        shift
        for group, _, shift in model.corrections_.rows()
        if set(group.split(" and ")) <= {"everyone", *levels}
    ]
    assert f[7] + sum(shifts) == pytest.approx(predictions[7])


@pytest.mark.parametrize(
    "settings",
    [{"quantile": 0}, {"quantile": 90}, {"solver": "lp"}, {"tolerance": 0}, {"depth": 0}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(cc.InputError, match=next(iter(settings))):
        fitted([1.0, 2.0], [1.5, 2.5], **settings)


@pytest.mark.parametrize("quantile", [0.01, 0.99])
def test_a_quantile_that_the_rows_cannot_support_warns(quantile):
    y = np.arange(99.0)
    assert fitted(np.zeros(99), y, quantile=quantile)[0] == (98 if quantile > 0.5 else 0)
    with pytest.warns(cc.DataWarning, match="at least 99 rows, and it has 98") as caught:
        cc.GroupQuantileCalibrator(quantile).fit(np.zeros(98), y[:98])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("solver", SOLVERS)
def test_labels_that_are_never_negative_give_no_negative_quantile(solver):
    f = np.linspace(-1, 5, 200)
    y = np.maximum(f + np.random.default_rng(0).normal(size=200), 0)
    assert fitted(f, y, quantile=0.1, solver=solver).min() == 0
    assert fitted(f, y, quantile=0.1, solver=solver, bounds=(-np.inf, np.inf)).min() < -1
    assert fitted(f, y - 0.01, quantile=0.1, solver=solver).min() < -1


def test_the_exact_solver_refuses_thousands_of_groups_that_the_default_takes():
    a, b = np.divmod(np.arange(4 * 98**2) % 98**2, 98)
    groups = {"a": np.char.add("a", a.astype(str)), "b": np.char.add("b", b.astype(str))}
    f, y = np.zeros(len(a)), np.random.default_rng(0).normal(size=len(a))
    with pytest.raises(cc.InputError, match="up to 4,000 groups, and these columns make 9,801"):
        fitted(f, y, groups, solver="exact")
    assert np.mean(y <= fitted(f, y, groups)) == pytest.approx(0.9, abs=0.005)


def test_a_solver_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(iterative, "_MOST_ROUNDS", 2)
    monkeypatch.setattr(regression, "_MOST_EXACT_STEPS", 2)
    with pytest.raises(cc.InputError, match="Raise the tolerance"):
        fitted(*uneven_spread(500), solver="iterative")
    with pytest.raises(cc.InputError, match="exact solver was left"):
        fitted(*uneven_spread(500), solver="exact")
    monkeypatch.setattr(regression, "_MOST_SHRUNK_STEPS", 0)
    monkeypatch.setattr(regression, "_STEPS_BETWEEN_SEARCHES", 0)
    with pytest.warns(cc.DataWarning, match="stopped before"):
        fitted(*uneven_spread(2_000))
