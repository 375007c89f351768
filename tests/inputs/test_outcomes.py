"""Which family the data get, and what becomes of an exposure, of raw scores and of bounds."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import concilia as cc
from tests.references import by_hand

RANDOM, ROWS = np.random.default_rng(0), 4_000
RISK = RANDOM.beta(2, 5, ROWS)
EVENTS = (RANDOM.random(ROWS) < RISK).astype(float)
DRAWS = np.r_[[0.5] * 5, EVENTS[5:]]
COUNTS, YEARS = RANDOM.poisson(RISK), RANDOM.uniform(0.1, 2, ROWS)
CLAIMS = RANDOM.poisson(2 * RISK * YEARS)
NOISE = RANDOM.normal(size=ROWS)

FITTERS = [cc.Consensus, cc.GroupMeanCalibrator, cc.Multicalibrator]


def scores_for(kind, scores):
    return scores if kind in FITTERS[1:] else np.column_stack([scores, scores])


@pytest.mark.parametrize("kind", [*FITTERS, cc.Reconciler])
@pytest.mark.parametrize(
    ("scores", "labels", "exposure", "family"),
    [
        (RISK, EVENTS, None, "binomial"),
        (RISK, DRAWS, None, "binomial"),
        (RISK, RISK**2, None, "binomial"),
        (RISK, EVENTS, YEARS, "poisson"),
        (RISK, COUNTS, None, "poisson"),
        (900 * RISK * (RISK > 0.1), 1000 * EVENTS * YEARS, None, "poisson"),
        (3 * RISK - 0.5, COUNTS, None, "gaussian"),
        (RISK, RISK + NOISE, None, "gaussian"),
    ],
)
def test_the_family_follows_the_data_and_keeps_predictions_possible(
    kind, scores, labels, exposure, family
):
    scores = scores_for(kind, scores)
    model = kind().fit(scores, labels, exposure=exposure)
    found = model.predict(scores)
    assert model.family_ == family
    assert f"family of the labels is {family}" in " ".join(str(model).lower().split())
    assert found.min() >= 0 or labels.min() < 0
    assert found.max() <= 1 or family != "binomial"
    assert found.min() > 0 or family == "gaussian" or kind is cc.Reconciler


@pytest.mark.parametrize("kind", FITTERS)
@pytest.mark.parametrize("labels", [EVENTS, DRAWS], ids=["events", "with draws"])
@pytest.mark.parametrize(
    "raw",
    [
        logit(RISK),
        3 * logit(RISK) + 7,
        600 - 50 * logit(RISK),
        np.ceil(10 * pl.Series(RISK).rank() / ROWS),
    ],
    ids=["logits", "margins", "credit scores", "deciles"],
)
def test_raw_scores_become_probabilities_only_when_asked(kind, labels, raw):
    raw = scores_for(kind, np.asarray(raw))
    with pytest.raises(cc.InputError, match='family="binomial"'):
        kind().fit(raw, labels)
    found = kind(family="binomial").fit(raw, labels).predict(raw)
    column = np.reshape(raw, (ROWS, -1))[:, :1]
    platt = LogisticRegression().fit(column - column.mean(), EVENTS)
    rival = platt.predict_proba(column - column.mean())[:, 1]
    assert np.abs(found - RISK).mean() < 1.05 * np.abs(rival - RISK).mean()


def test_true_logits_are_taken_as_they_are_beside_probabilities():
    P = {"logits": logit(RISK), "probabilities": RISK}
    twice = scores_for(cc.Consensus, RISK)
    expected = cc.Consensus().fit(twice, EVENTS).predict(twice)
    assert_allclose(cc.Consensus(family="binomial").fit(P, EVENTS).predict(P), expected)


@pytest.mark.parametrize("kind", [*FITTERS, cc.Reconciler])
def test_scores_outside_the_bounds_are_accepted_and_predictions_are_not(kind):
    scores = scores_for(kind, 30 * RISK - 2)
    model = kind(bounds=(0, 10)).fit(scores, np.clip(20 * RISK + NOISE, 0, 10))
    new = scores_for(kind, np.array([-50.0, 5, 50]))
    low, middle, high = model.predict(new)
    assert low == 0 < middle < high == 10
    assert model.explain(new)["value"][-1] == 0


@pytest.mark.parametrize("kind", FITTERS)
@pytest.mark.parametrize(
    ("labels", "link"), [(EVENTS, logit), (3.7 * CLAIMS, np.log), (RISK + NOISE / 9, np.array)]
)
def test_new_scores_beyond_the_fit_get_the_correction_of_the_nearest_end(kind, labels, link):
    scores = expit(0.4 * logit(RISK))
    model = kind().fit(scores_for(kind, scores), labels)
    assert np.abs(model.predict(scores_for(kind, scores)) - scores).mean() > 0.05
    for new in np.array([[scores.min(), 0.01, 1e-3], [scores.max(), 0.95, 0.999]]):
        corrections = link(model.predict(scores_for(kind, new))) - link(new)
        assert_allclose(corrections, corrections[0], atol=1e-7)


@pytest.mark.parametrize("kind", FITTERS)
def test_totals_over_an_exposure_give_rates(kind):
    scores = scores_for(kind, RISK)
    rates = kind().fit(scores, CLAIMS, exposure=YEARS).predict(scores)
    assert rates @ YEARS == pytest.approx(CLAIMS.sum(), rel=0.01)
    by_month = kind().fit(scores / 12, CLAIMS, exposure=12 * YEARS).predict(scores / 12)
    assert_allclose(12 * by_month, rates, rtol=1e-6)
    frame = pl.DataFrame(scores).with_columns(claims=CLAIMS, years=YEARS)
    idle = frame[:9].with_columns(pl.col("claims", "years") * 0)
    model = kind().fit(pl.concat([frame, idle]).lazy(), "claims", exposure="years")
    assert_allclose(model.predict(frame), rates, rtol=1e-6)


def test_the_audit_of_counts_shows_actual_and_expected():
    found = cc.audit(RISK, CLAIMS, exposure=YEARS)
    actual, expected = CLAIMS.sum(), RISK @ YEARS
    assert (found.family, found.flagged) == ("poisson", ["everyone"])
    assert found.table["actual", "expected", "ratio"].row(0) == pytest.approx(
        (actual, expected, actual / expected)
    )
    assert "ratio" in str(found)
    with pytest.raises(cc.InputError, match="describe a mean"):
        cc.audit(RISK, CLAIMS, exposure=YEARS, quantile=0.9)


@pytest.mark.parametrize(
    ("settings", "more", "message"),
    [
        ({"family": "gamma"}, {}, "family must be one of"),
        ({"family": "binomial"}, {}, r"Labels outside \[0, 1\]"),
        ({"family": "poisson"}, {"y": NOISE}, r"Labels outside \[0, inf\]"),
        ({}, {"exposure": -YEARS}, "negative exposure"),
        ({}, {"exposure": 0 * YEARS}, "Every exposure"),
        ({}, {"exposure": np.r_[np.nan, YEARS[1:]]}, "'exposure' has 1 missing"),
        ({}, {"exposure": YEARS * (CLAIMS != 2)}, "Where 'exposure' is zero.*no rate"),
    ],
)
def test_bad_input_is_named(settings, more, message):
    with pytest.raises(cc.InputError, match=message):
        cc.GroupMeanCalibrator(**settings).fit(RISK, **{"y": CLAIMS} | more)


def test_the_gaussian_family_by_name_runs_the_printed_algorithms_without_a_floor():
    f, y = np.array([0.1, 5.0]), np.array([0.0, 1.5])
    assert cc.GroupMeanCalibrator("exact", family="gaussian").fit(f, y).predict(f) == pytest.approx(
        f - 1.8
    )
    assert cc.GroupMeanCalibrator("exact").fit(f, y).predict(f) == pytest.approx(f * 1.5 / 5.1)


@pytest.mark.parametrize("kind", FITTERS)
@pytest.mark.parametrize("missing", [1, 100])
def test_a_code_for_missing_among_raw_scores_does_not_flatten_them(kind, missing):
    raw = 3 * logit(RISK)
    raw[np.argsort(-EVENTS, kind="stable")[0]] = raw[1:missing] = -9999
    found = (
        kind(family="binomial").fit(scores_for(kind, raw), EVENTS).predict(scores_for(kind, raw))
    )
    assert np.corrcoef(found[raw > -9999], RISK[raw > -9999])[0, 1] > 0.97


@pytest.mark.parametrize("kind", FITTERS[:2])
@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize(("labels", "end"), [(EVENTS, 0), (EVENTS, 1), (COUNTS, 0)])
def test_scores_at_an_end_get_their_own_rate(kind, shift, labels, end, tmp_path):
    scores = np.r_[[end] * 1500, abs(end - 1e-6), expit(logit(RISK[1501:]) + shift)]
    model = kind().fit(scores_for(kind, scores), labels)
    found = model.predict(scores_for(kind, scores))
    assert found[:1500].mean() == pytest.approx(labels[:1500].mean(), rel=0.15)
    assert found[1501:].mean() == pytest.approx(labels[1501:].mean(), rel=0.15)
    model.save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())["model"]
    row = dict.fromkeys(model.models_, end)
    assert by_hand.score(saved, row) == pytest.approx([found[0]])


@pytest.mark.parametrize(("negative", "family"), [(1, "poisson"), (400, "gaussian")])
def test_a_few_negative_scores_leave_amounts_their_family(negative, family):
    scores = np.r_[[-0.01] * negative, 100 * RISK[negative:]]
    model = cc.GroupMeanCalibrator().fit(scores, 100.5 * COUNTS)
    assert model.family_ == family
    assert model.predict(scores).min() > 0


def test_a_consensus_explains_what_became_of_a_raw_score():
    P = {"logits": logit(RISK), "noise": RISK[::-1]}
    first = cc.Consensus(family="binomial").fit(P, EVENTS).explain(P)["step"][0]
    assert f"score of logits ({logit(RISK[0]):.4g}, taken as {RISK[0]:.4g})" in first


@pytest.mark.parametrize("kind", FITTERS)
def test_one_large_claim_does_not_hide_that_every_price_is_too_low(kind):
    random = np.random.default_rng(0)
    cost = random.lognormal(5, 1, 20_000)
    amounts = random.poisson(cost / 1000) * random.gamma(2, 500, len(cost))
    amounts[7] = 1e6
    prices = scores_for(kind, cost / 2)
    assert kind().fit(prices, amounts).predict(prices).sum() == pytest.approx(cost.sum(), rel=0.25)


def test_the_brier_score_of_an_input_is_that_of_its_scores_as_they_were_given():
    P = np.column_stack([RISK, RISK > 0.4])
    briers = cc.Consensus().fit(P, EVENTS).weights_["brier"]
    assert_allclose(briers, np.mean((P.T - EVENTS) ** 2, axis=1))
