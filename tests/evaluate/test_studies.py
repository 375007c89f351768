"""The held-out figures, against the same figures from plain NumPy, SciPy and scikit-learn."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import bernoulli, norm
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, mean_squared_error

import concilia as cc
from concilia.engine.block import Block
from concilia.evaluate.calibrating import study_calibrate
from concilia.evaluate.effects import study_effects
from concilia.evaluate.holdout import Plan
from concilia.evaluate.reconciling import study_reconcile
from concilia.inputs.table import bind
from concilia.stats.sampling import uniforms
from tests import fits
from tests.fits import MODELS

FRAME = pl.DataFrame(fits.columns()).with_columns(e=0.5, mu0=0.0, mu1=pl.col("m1"))
HELD = uniforms(0, Block(start=0, rows=len(FRAME))) < 0.3
OLD, NEW = FRAME.filter(~HELD), FRAME.filter(HELD)
WEIGHTS = NEW["w"].to_numpy()


@pytest.fixture(autouse=True)
def several_blocks(block_rows):
    block_rows(1000)


def table(models, label, **more):
    return bind(
        FRAME[models], FRAME[label], sample_weight=FRAME["w"], groups=FRAME[["region"]], **more
    )


def fitted(estimator, models, label, **more):
    return estimator.fit(OLD[models], OLD[label], sample_weight=OLD["w"], **more)


def mean(values):
    return np.average(values, weights=WEIGHTS)


def assert_compares(comparison, losses, reference):
    """`losses` has each method's loss on each held-out row."""
    assert {method.name for method in comparison.methods} == set(losses)
    assert comparison.reference.name == reference
    for name, loss, change, verdict in comparison.methods:
        differences = losses[name] - losses[reference]
        error = np.linalg.norm(WEIGHTS * (differences - mean(differences))) / WEIGHTS.sum()
        low, high = mean(differences) + norm.ppf([0.025, 0.975]) * error
        assert loss == pytest.approx(mean(losses[name]))
        assert (change.value, change.low, change.high) == pytest.approx(
            (mean(differences), low, high)
        )
        expected = "better" if high < 0 else "worse" if low > 0 else "within noise"
        assert verdict == ("reference" if name == reference else expected)


def best_input(labels, loss=mean_squared_error):
    return min(MODELS, key=lambda m: loss(labels, OLD[m], sample_weight=OLD["w"]))


def inputs_and_mean():
    scores = {name: NEW[name].to_numpy() for name in MODELS}
    return scores | {"mean of the models": NEW[MODELS].to_numpy().mean(axis=1)}


def test_the_reconcilers_beside_their_inputs():
    test = study_reconcile(table(MODELS, "y"), cc.Consensus(), cc.Reconciler(), None, Plan()).test
    scores = inputs_and_mean() | {
        "Consensus": fitted(cc.Consensus(), MODELS, "y", groups=OLD[["region"]]).predict(NEW),
        "Algorithm 1": fitted(cc.Reconciler(), MODELS, "y").predict(NEW),
    }
    losses = {
        name: -bernoulli.logpmf(NEW["y"], p.clip(1e-15, 1 - 1e-15)) for name, p in scores.items()
    }
    assert_compares(test.comparison, losses, best_input(OLD["y"], log_loss))
    assert test.comparison.tested.name == "Consensus"
    assert test.comparison.sizes.held_out_rows == HELD.sum()
    first, second = test.densities.before.names
    apart = (NEW[first] - NEW[second]).abs().to_numpy() > 0.2
    assert test.densities.before.disagreement == pytest.approx(mean(apart))
    after = cc.audit(scores["Consensus"], NEW["y"], NEW[["region"]], sample_weight=WEIGHTS)
    assert test.audits.errors.after.table["error"].to_list() == pytest.approx(after.table["error"])


def test_effects_on_doubly_robust_scores():
    columns = {"treatment": "treatment", "propensity": "e", "mu0": "mu0", "mu1": "mu1"}
    extras = {role: FRAME[name] for role, name in columns.items()}
    study = study_effects(table(MODELS, "gain", extras=extras), cc.CateReconciler(), None, Plan())
    given = {role: OLD[name] for role, name in columns.items()} | {"groups": OLD[["region"]]}
    ours = fitted(cc.CateReconciler(), MODELS, "gain", **given).predict(NEW)
    t, y, mu1 = pl.col("treatment"), pl.col("gain"), pl.col("mu1")
    psi = FRAME.select(mu1 + 2 * t * (y - mu1) - 2 * (1 - t) * y).to_series().to_numpy()
    scores = inputs_and_mean() | {"Consensus": ours}
    losses = {name: (values - psi[HELD]) ** 2 for name, values in scores.items()}
    assert_compares(study.test.comparison, losses, best_input(psi[~HELD]))


def test_the_deviance_of_rates_over_an_exposure():
    rates = table(["m0"], "claims", exposure=FRAME["years"])
    test = study_calibrate(rates, cc.GroupMeanCalibrator(), Plan()).test
    more = {"groups": OLD[["region"]], "exposure": OLD["years"]}
    after = fitted(cc.GroupMeanCalibrator(), ["m0"], "claims", **more).predict(NEW)
    observed, weights = NEW["claims"] / NEW["years"], WEIGHTS * NEW["years"]
    expected = [
        mean_poisson_deviance(observed, p, sample_weight=weights) for p in (NEW["m0"], after)
    ]
    assert [method.loss for method in test.comparison.methods] == pytest.approx(expected)
    assert test.comparison.tested.verdict == "better"


def test_the_pinball_loss():
    test = study_calibrate(table(["m0"], "days"), cc.GroupQuantileCalibrator(0.8), Plan()).test
    model = fitted(cc.GroupQuantileCalibrator(0.8), ["m0"], "days", groups=OLD[["region"]])
    losses = {
        name: mean_pinball_loss([NEW["days"]], [scores], alpha=0.8, multioutput="raw_values")
        for name, scores in [("m0", NEW["m0"]), ("calibrated", model.predict(NEW))]
    }
    assert_compares(test.comparison, losses, "m0")


def test_the_interval_score_is_the_two_ends_pinball_losses():
    test = study_calibrate(table(["m0"], "days"), cc.GroupIntervals(0.8), Plan()).test
    y, ends = NEW["days"].to_numpy(), {}
    errors = (OLD["days"] - OLD["m0"]).abs().to_numpy()
    level = 0.8 * (1 + (OLD["w"] ** 2).sum() / OLD["w"].sum() ** 2)
    radius = np.quantile(errors, level, weights=OLD["w"].to_numpy(), method="inverted_cdf")
    ends["one width for all"] = np.add.outer([-radius, radius], NEW["m0"].to_numpy())
    model = fitted(cc.GroupIntervals(0.8), ["m0"], "days", groups=OLD[["region"]])
    ends["calibrated"] = model.predict(NEW).T
    losses = {
        name: sum(
            mean_pinball_loss([y], [end], alpha=level, multioutput="raw_values") / 0.1
            for end, level in zip(both, (0.1, 0.9), strict=True)
        )
        for name, both in ends.items()
    }
    assert_compares(test.comparison, losses, next(iter(ends)))
    lower, upper = ends["calibrated"]
    assert test.intervals.below == pytest.approx(mean(y < lower))
    assert test.intervals.above == pytest.approx(mean(y > upper))
    assert test.intervals.width == pytest.approx(mean(upper - lower))
