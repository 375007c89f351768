import multiprocessing
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import concilia as cc
from tests.references import reconcile as naive
from tests.samples import predictions


@st.composite
def cases(draw):
    """Small inputs, often on a coarse grid, so that gaps and violations tie."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows, grid = draw(st.integers(1, 60)), draw(st.sampled_from([2, 5, 10, 10**6]))
    P, new = random.integers(0, grid + 1, (2, rows, 2)) / grid
    settings = {
        "alpha": draw(st.sampled_from([0.01, 0.05, 0.25])),
        "epsilon": draw(st.sampled_from([0.02, 0.1, 0.2])),
    }
    return P, random.integers(0, 2, rows), random.integers(1, 4, rows), new, settings


def patches_of(reconciler):
    return [(r.above, r.patched, r.shift) for r in reconciler.model_.steps[0].match.rounds]


def brier(scores, y, weights=None):
    return np.average((scores - y) ** 2, weights=weights)


@given(cases())
def test_same_answers_as_the_naive_algorithm(case):
    P, y, weights, new, settings = case
    reconciler = cc.Reconciler(**settings).fit(P, y, sample_weight=weights)
    patches, fitted = naive.fit(*P.T, y, weights=weights, **settings)
    assert patches_of(reconciler) == patches
    assert_array_equal(reconciler.transform(P), np.column_stack(fitted))
    assert_array_equal(
        reconciler.transform(new), naive.replay(*new.T, patches, settings["epsilon"])
    )


@given(cases(), st.booleans())
def test_the_three_claims_of_the_theorem(case, real_labels):
    P, y, weights, new, settings = case
    y = 3 * new[:, 0] - 0.7 if real_labels else y
    bounds = (None, None) if real_labels else None
    reconciler = cc.Reconciler(**settings, bounds=bounds).fit(P, y, sample_weight=weights)
    after, patches = reconciler.transform(P), patches_of(reconciler)
    least_gain = settings["alpha"] * settings["epsilon"] ** 2 / 16
    before = [brier(scores, y, weights) for scores in P.T]
    assert len(patches) <= sum(before) / least_gain
    for model in (0, 1):
        gain = before[model] - brier(after[:, model], y, weights)
        assert gain >= least_gain * sum(patch[1] == model for patch in patches)
    apart = np.abs(after[:, 0] - after[:, 1]) > settings["epsilon"] * (1 + 1e-6)
    left = np.average(apart, weights=weights)
    assert left < settings["alpha"]
    measured = [len(patches), *(brier(scores, y, weights) for scores in after.T), left]
    assert_allclose(reconciler.certificate_["measured"], measured, atol=1e-12)
    assert reconciler.certificate_["holds"].all()


@given(cases(), st.sampled_from([1, 1e-200, 0.1, 1e200]))
def test_weights_are_relative_and_equal_repeated_rows(case, factor):
    P, y, weights, _, settings = case
    weighted = cc.Reconciler(**settings).fit(P, y, sample_weight=factor * weights)
    repeated = cc.Reconciler(**settings).fit(P.repeat(weights, axis=0), y.repeat(weights))
    assert patches_of(weighted) == patches_of(repeated)


@given(cases(), st.sampled_from([1, 7, 64]), st.sampled_from(["1", "3"]))
def test_row_order_block_size_and_threads_change_nothing(case, rows, threads):
    P, y, _, _, settings = case
    plain = cc.Reconciler(**settings).fit(P, y)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("concilia.engine.passes.BLOCK_ROWS", max(rows, len(y) // 8))
        patch.setenv("CONCILIA_THREADS", threads)
        other = cc.Reconciler(**settings).fit(P[::-1], y[::-1])
        assert patches_of(other) == patches_of(plain)
        assert_array_equal(other.predict(P), plain.predict(P))


def test_the_transcript_follows_a_long_run(block_rows):
    block_rows(1024)
    P, y = predictions(20_000)
    reconciler = cc.Reconciler(alpha=0.001, epsilon=0.02).fit(P, y)
    patches, _ = naive.fit(*P.values(), y, alpha=0.001, epsilon=0.02)
    assert patches_of(reconciler) == patches
    for count, row in enumerate(reconciler.transcript_.iter_rows(named=True), 1):
        first, second = naive.replay(*P.values(), patches[:count], 0.02).T
        assert row["brier_first"] == pytest.approx(brier(first, y), rel=1e-10)
        assert row["brier_second"] == pytest.approx(brier(second, y), rel=1e-10)
        assert row["disagreement"] == pytest.approx(np.mean(abs(first - second) > 0.02 * 1.000001))


@pytest.mark.parametrize("rows", [255, 256, 257, 3000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "types",
    [
        ("f4", "f4", "f4"),
        ("f2", "f8", "?"),
        ("f4", "f4", "i8"),
        (">f4", ">f4", "u1"),
        ("?", "f8", "f8"),
    ],
)
def test_narrow_columns_are_reconciled_in_double_precision(types, weighted, rows, block_rows):
    block_rows(1024)
    P, y = predictions(rows)
    first, second, y = (c.astype(t) for c, t in zip([*P.values(), y], types, strict=True))
    weights = np.arange(rows, dtype=np.int8) % 3 if weighted else None
    P, settings = {"a": first, "b": second}, {"alpha": 0.002, "epsilon": 0.15}
    reconciler = cc.Reconciler(**settings).fit(P, y, sample_weight=weights)
    patches, fitted = naive.fit(first, second, y, weights=weights, **settings)
    assert patches_of(reconciler) == patches
    assert_array_equal(reconciler.transform(P), np.column_stack(fitted))
    last = reconciler.transcript_.select("brier_first", "brier_second").row(-1)
    assert_allclose(last, [brier(scores, y, weights) for scores in fitted], rtol=1e-12)


def test_labels_that_are_binary_in_some_blocks_only_keep_their_values(block_rows):
    block_rows(256)
    P, y = predictions(2000)
    y[1000:] = (y[1000:] + P["m0"][1000:]) / 2
    reconciler = cc.Reconciler(alpha=0.005, epsilon=0.3, bounds=(0, 1)).fit(P, y)
    patches, fitted = naive.fit(*P.values(), y, alpha=0.005, epsilon=0.3)
    assert patches_of(reconciler) == patches
    assert reconciler.transcript_["brier_first"][-1] == pytest.approx(brier(fitted[0], y))


def test_wild_scores_leave_no_rounding_in_the_brier_scores():
    P, y = predictions(5000)
    P["m0"][::5], y = 1e15, y + P["m1"] / 2
    reconciler = cc.Reconciler().fit(P, y)
    last = reconciler.transcript_.select("brier_first", "brier_second").row(-1)
    assert_allclose(last, [brier(scores, y) for scores in reconciler.transform(P).T], rtol=1e-12)


def test_a_change_of_unit_changes_nothing_else():
    P, y = predictions(500)
    P, y = np.column_stack([*P.values()]), y + np.linspace(0, 0.3, 500)
    plain = cc.Reconciler().fit(P, y)
    dollars = cc.Reconciler().fit(1e6 + 250 * P, 1e6 + 250 * y)
    assert len(plain.transcript_) > 0
    assert plain.epsilon_ == pytest.approx(0.4 * y.std())
    assert_allclose(dollars.transform(1e6 + 250 * P), 1e6 + 250 * plain.transform(P), rtol=1e-12)


@pytest.mark.parametrize("order", ["given", "best_first"])
def test_sequential_reconcile_chains_the_matches(order):
    (P, y), (new, _) = predictions(400, models=5), predictions(50, models=5, seed=1)
    names = sorted(P, key=lambda name: brier(P[name], y)) if order == "best_first" else list(P)
    champion, champion_new = P[names[0]], new[names[0]]
    for name in names[1:]:
        patches, pair = naive.fit(champion, P[name], y)
        best = np.argmin([brier(scores, y) for scores in pair])
        champion, champion_new = pair[best], naive.replay(champion_new, new[name], patches)[:, best]
    reconciler = cc.Reconciler(order=order).fit(P, y)
    assert_array_equal(reconciler.predict(new), champion_new)
    assert reconciler.certificate_["match"].unique().to_list() == [1, 2, 3, 4]
    with pytest.raises(cc.InputError, match="two models"):
        reconciler.transform(new)


def test_random_choices_follow_the_seed():
    P, y = predictions(300, models=6)
    runs = [
        cc.Reconciler(order="random", survivor="random", random_state=seed).fit(P, y).predict(P)
        for seed in (1, 1, 2)
    ]
    assert_array_equal(runs[0], runs[1])
    assert not np.array_equal(runs[0], runs[2])


def test_transform_keeps_the_input_order_whoever_opens():
    P, y = predictions(300)
    P["m0"] = P["m0"] ** 3
    reconciler = cc.Reconciler(order="best_first").fit(P, y)
    assert reconciler.transcript_["first"][0] == "m1"
    agreed = abs(P["m0"] - P["m1"]) < 0.2
    assert_array_equal(reconciler.transform(P)[agreed, 0], P["m0"][agreed])


def test_scikit_learn_conventions():
    P, y = predictions(100)
    reconciler = cc.Reconciler(alpha=0.1)
    with pytest.raises(cc.NotFittedError):
        reconciler.predict(P)
    assert not hasattr(reconciler, "transcript_")
    copy = clone(reconciler.fit(P, y)).set_params(epsilon=0.1)
    assert repr(copy) == "Reconciler(alpha=0.1, epsilon=0.1)"
    assert_array_equal(pickle.loads(pickle.dumps(reconciler)).predict(P), reconciler.predict(P))


def count_rounds():
    return len(cc.Reconciler().fit(*predictions(2000)).transcript_)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_its_own_threads(block_rows):
    block_rows(256)
    rounds = count_rounds()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_rounds).get(timeout=60) == rounds


class TestWhereThePaperIsWrong:
    def test_rounding_must_be_signed(self):
        after = cc.Reconciler().fit({"a": [1.0], "b": [0.0]}, [0]).transform([[1.0, 0.0]])
        assert after.tolist() == [[0, 0]]

    def test_a_gap_of_exactly_epsilon_is_agreement(self):
        assert cc.Reconciler().fit([[0.8, 0.6]], [1]).transcript_.is_empty()

    def test_lemma_4_2_a_model_good_on_a_group_need_not_stay_good(self):
        P = [[0, 0.6], [0, 0.6]]
        after = cc.Reconciler(alpha=0.01, epsilon=0.005).fit(P, [0, 1]).transform(P)
        assert_allclose(after, 0.5)
        assert after[0, 1] ** 2 > np.sqrt(4 * 0.005 + 3 * 0.01)

    def test_lemma_4_4_the_outputs_need_not_be_multiaccurate(self):
        P = [[0.2, 0.7], [0.6, 0.9]]
        after = cc.Reconciler().fit(P, [1, 1]).transform(P)
        assert ((1 - after).mean(axis=0) ** 2 > 0.05 * 0.2**2).all()

    def test_section_5_earlier_multiaccuracy_is_lost(self):
        P, y = np.array([[0.5, 0.5], [1, 0.5], [0.5, 1]]), np.array([0, 1, 1])
        after = cc.Reconciler().fit(P, y).transform(P)
        assert_allclose(P.mean(axis=0), y.mean())
        assert np.abs(after.mean(axis=0) - y.mean()).max() == pytest.approx(0.163, abs=1e-3)

    @given(cases())
    def test_the_true_forms_of_lemmas_4_1_and_4_2(self, case):
        P, y, weights, _, settings = case
        alpha, epsilon = settings["alpha"], settings["epsilon"] * (1 + 1e-6)
        first, second = cc.Reconciler(**settings).fit(P, y).transform(P).T
        excess = (first - y) ** 2 - (second - y) ** 2
        assert abs(excess.mean()) <= (1 - alpha) * (2 * epsilon - epsilon**2) + alpha
        group = weights == weights[0]
        assert abs(excess[group].mean()) <= 2 * epsilon + alpha / group.mean()
