"""The calibrators and Consensus on rare events, counts and amounts, against the known truth."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import PoissonRegressor

import concilia as cc
from tests.references.means import indicators
from tests.references.outcomes import claim_amounts, effect_on_a_true_model, expected_loss, sample

KINDS = [cc.Consensus, cc.GroupMeanCalibrator, cc.Multicalibrator]

pytestmark = pytest.mark.filterwarnings("ignore:.*did not see")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "name", ["events, 0.1%", "counts, 1%, exposure", "amounts, 3%", "heavy-tailed numbers"]
)
def test_a_true_model_is_left_alone(name, kind):
    random = np.random.default_rng(0)
    moved, loss = np.mean([effect_on_a_true_model(name, kind, True, random) for _ in range(40)], 0)
    assert moved <= 0.1
    assert loss <= 0.001


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("odds", [1000, 0.01], ids=["balanced classes", "far too low"])
def test_a_rare_risk_is_brought_to_its_rate(kind, odds):
    random = np.random.default_rng(0)
    old, new = (sample("events, 0.1%", random, 80_000) for _ in range(2))
    shape = (2, 80_000) if kind is cc.Consensus else 80_000
    f, f_new = (
        expit(logit(r.truth) + np.log(odds) + random.normal(0, 0.3, shape)).T for r in (old, new)
    )
    model = kind().fit(f, old.y)
    assert model.predict(f).mean() == pytest.approx(old.y.mean(), rel=0.02)
    losses = [expected_loss("binomial", p, new) for p in (model.predict(f_new), new.truth)]
    assert losses[0] < 1.012 * losses[1]


@pytest.mark.parametrize("kind", KINDS)
def test_scores_of_zero_get_the_rate_that_their_rows_show(kind):
    old = sample("counts, 1%, exposure", np.random.default_rng(1), 100_000)
    zero = old.truth < 0.003
    f = np.where(zero, 0, old.truth)
    f = np.column_stack([f, f]) if kind is cc.Consensus else f
    found = kind().fit(f, old.y, exposure=old.exposure).predict(f)
    assert found[zero].mean() == pytest.approx(old.truth[zero].mean(), rel=0.3)


def test_one_large_claim_does_not_stretch_the_blend():
    random = np.random.default_rng(0)
    for _ in range(100):
        truth, y, _ = claim_amounts(0.03, False)(random, 300)
        y[np.argmax(truth)] += 300 * y.mean() * 10
        P = truth[:, np.newaxis] * random.lognormal(0, 0.15, (300, 3))
        model = cc.Consensus().fit(P, y)
        assert model.weights_["weight"].sum() < 2
        assert model.predict(P).mean() < 2 * P.mean()


def tariff(random, rows=3_000):
    groups = {"zone": random.integers(6, size=rows), "cover": random.integers(3, size=rows)}
    f, years = random.lognormal(-2, 0.5, rows), random.uniform(0.1, 1, rows)
    return (
        f,
        random.poisson(f * years * (1 + groups["zone"]) / (1 + groups["cover"])),
        groups,
        years,
    )


def test_the_exact_solver_is_a_poisson_regression_with_an_offset():
    f, claims, groups, years = tariff(np.random.default_rng(2))
    model = cc.GroupMeanCalibrator("exact", depth=1).fit(f, claims, groups, exposure=years)
    members = indicators(groups, depth=1)
    regression = PoissonRegressor(alpha=1e-10, tol=1e-10, max_iter=2000)
    factors = regression.fit(members, claims / (f * years), f * years).predict(members)
    assert model.predict(f, groups) == pytest.approx(f * factors, rel=1e-4)
    factor = dict(model.corrections_["group", "factor"].rows())
    names = "everyone", f"zone = {groups['zone'][0]}", f"cover = {groups['cover'][0]}"
    assert np.prod([factor[name] for name in names]) == pytest.approx(factors[0], rel=1e-4)


@pytest.mark.parametrize(("solver", "error"), [("exact", 1e-9), ("iterative", 1e-2)])
@pytest.mark.parametrize("unit", [1, 2500.5])
def test_every_group_of_a_tariff_is_balanced_even_one_without_claims(solver, error, unit):
    f, claims, groups, years = tariff(np.random.default_rng(3))
    f, totals = unit * f, unit * claims * (groups["zone"] != 1)
    tolerance = (unit * error / 10) ** 2
    model = cc.GroupMeanCalibrator(solver, tolerance).fit(f, totals, groups, exposure=years)
    rates, members = model.predict(f, groups), indicators(groups)
    assert rates.min() > 0
    assert np.abs((rates * years - totals) @ members / (years @ members)).max() < unit * error
