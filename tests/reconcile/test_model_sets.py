from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import concilia as cc
from tests.samples import predictions

P, Y = predictions(600, models=4)
NEW, _ = predictions(200, models=4, seed=1)
MATRIX = np.column_stack([*P.values()])


def members(strategy, **settings):
    reconciler = cc.ClassReconciler(strategy, **settings).fit(P, Y)
    return dict(zip(reconciler.members_, reconciler.transform(NEW).T, strict=True))


@pytest.mark.parametrize(("strategy", "size"), [("a", 12), ("b", 6), ("c", 4), ("d", 3)])
def test_each_strategy_has_its_size_and_lowers_the_disagreement(strategy, size):
    reconciler = cc.ClassReconciler(strategy).fit(P, Y)
    after = reconciler.transform(NEW)
    assert after.shape == (200, size)
    assert after.var(axis=1, ddof=1).mean() < MATRIX.var(axis=1, ddof=1).mean()
    assert reconciler.certificate_["holds"].all()


def test_the_all_pairs_strategies_are_algorithm_1_on_each_pair():
    expected = {}
    for a, b in combinations(P, 2):
        pair = cc.Reconciler().fit({a: P[a], b: P[b]}, Y).transform(NEW)
        expected |= {f"{a} after {b}": pair[:, 0], f"{b} after {a}": pair[:, 1]}
    for strategy in "abc":
        for name, scores in members(strategy).items():
            assert_array_equal(scores, expected[name])
    assert members("c", random_state=1).keys() != members("c", random_state=2).keys()


def test_strategy_d_ends_where_sequential_reconcile_does():
    sequential = cc.Reconciler(order="random", survivor="random", random_state=3).fit(P, Y)
    assert_array_equal([*members("d", random_state=3).values()][-1], sequential.predict(NEW))


def test_all_pairs_of_too_many_models_are_refused():
    with pytest.raises(cc.InputError, match="limit here is 50"):
        cc.ClassReconciler("a").fit(np.zeros((3, 51)), [0, 1, 0])


def test_mean_and_mode():
    assert_allclose(cc.aggregate(P), MATRIX.mean(axis=1))
    assert_array_equal(cc.aggregate(MATRIX[:, :3], "mode"), np.median(MATRIX[:, :3], axis=1) > 0.5)
    assert cc.aggregate([[0.9, 0.4], [0.6, 0.1]], "mode").tolist() == [1, 0]
    assert cc.aggregate([[5, 7, 1]], "mode", threshold=4).tolist() == [1]


def test_random_aggregates_follow_the_seed_and_not_the_blocks(block_rows):
    drawn = cc.aggregate(P, "randomized", random_state=1)
    assert_allclose((drawn[:, np.newaxis] == MATRIX).mean(axis=0), 0.25, atol=0.06)
    assert not np.array_equal(drawn, cc.aggregate(P, "randomized", random_state=2))
    block_rows(50)
    assert_array_equal(drawn, cc.aggregate(P, "randomized", random_state=1))
    picked = {cc.aggregate(P, "random_model", random_state=seed).tobytes() for seed in range(30)}
    assert picked == {scores.tobytes() for scores in P.values()}


def test_meta_rules():
    scores, y = {"a": [1, 0, 1, 0], "b": [0.7, 0.3, 0.7, 0.3], "c": [0.6] * 4}, [1, 0, 1, 0]
    assert cc.select_models(scores, y) == ["a"]
    assert cc.select_models(scores, y, within=0.09) == ["a", "b"]
    assert cc.select_models(scores, y, between=(0.05, 0.3)) == ["b", "c"]
    assert cc.select_models(scores, y, score="accuracy", within=0) == ["a", "b"]
    assert cc.select_models(scores, y, predicate=lambda f, y: f[y == 0].mean() > 0.5) == ["c"]
    assert cc.select_models(np.array([*scores.values()]).T, y, within=0.1) == [0, 1]
