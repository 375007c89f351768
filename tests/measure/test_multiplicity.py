import json
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import entr

from concilia import InputError, multiplicity
from concilia.measure import pairs
from tests.references import measure as naive


def sample(rows=1500, models=4):
    rng = np.random.default_rng(1)
    groups = {"a": rng.choice(list("xyz"), rows), "b": rng.choice(list("pq"), rows)}
    return rng.random((rows, models)).round(1), groups, rng.integers(0, 4, rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows_a_block", [97, 1 << 18])
def test_every_group_matches_plain_numpy(weighted, rows_a_block, block_rows):
    block_rows(rows_a_block)
    P, groups, w = sample()
    w = w if weighted else np.ones(len(P))
    found = multiplicity(P, groups, sample_weight=w if weighted else None, baseline=2)
    masks = naive.group_masks(groups)
    assert set(found.table["group"]) == set(masks)
    assert found.table["ambiguity"].is_sorted(descending=True)
    for row in found.table.to_dicts():
        mask = masks[row["group"]] & (w > 0)
        expected = naive.multiplicity(P[mask], w[mask], baseline=2)
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-10)
        assert row["rows"] == mask.sum()
        assert row["flipped_rows"] == np.ptp(1 * (P[mask] > 0.5), axis=1).sum()


def test_integer_weights_equal_repeated_rows():
    P, _, w = sample()
    found, repeated = multiplicity(P, sample_weight=w), P.repeat(w, axis=0)
    variance = repeated.var(axis=1)
    assert found.variance == pytest.approx(
        (variance.mean(), variance.std(), variance.min(), variance.max())
    )
    for name in ("pairs", "flips", "histogram"):
        assert_frame_equal(getattr(found, name), getattr(multiplicity(repeated), name))


def test_partitioning_changes_nothing(block_rows, monkeypatch):
    P, groups, w = sample()
    whole = multiplicity(P, groups, sample_weight=w)
    block_rows(211)
    monkeypatch.setattr(pairs, "MOST_PAIR_SUMS", 100)  # Two cells at a time.
    parts = multiplicity(P, groups, sample_weight=w)
    for name in ("table", "pairs", "flips", "contested", "histogram"):
        assert_frame_equal(getattr(whole, name), getattr(parts, name), rel_tol=1e-9)


def test_contested_rows_are_the_widest_and_earliest_with_weight():
    P, _, w = sample(rows=70_000, models=2)
    found = multiplicity(P, sample_weight=w).contested
    expected = np.argsort(-np.ptp(P, axis=1) * (w > 0), kind="stable")[:10]
    assert found["row"].to_list() == expected.tolist()
    assert found["lowest_model"].to_list() == [f"model_{i + 1}" for i in P[expected].argmin(axis=1)]


def test_capacity_is_the_most_information_over_all_inputs():
    ends = np.array([[0, 1], [0, 0.5], [0.3, 0.3], [0.2, 0.9], [0, 1e-6], [0.999, 1], [-0.0, 0.1]])
    share = np.linspace(0, 1, 100_001)[:, None]
    entropy = entr(ends) + entr(1 - ends)
    mixed = share * ends[:, 0] + (1 - share) * ends[:, 1]
    information = entr(mixed) + entr(1 - mixed) - np.hstack([share, 1 - share]) @ entropy.T
    found = multiplicity(ends).by_row(ends)["capacity"].to_numpy()
    assert found == pytest.approx(np.exp(information.max(axis=0)), abs=1e-8)


def test_rows_stay_lazy_for_a_lazy_input():
    P = sample()[0]
    frame = pl.DataFrame(P)
    found = multiplicity(frame.lazy())
    rows = found.by_row(frame.lazy())
    assert isinstance(rows, pl.LazyFrame)
    assert_frame_equal(rows.collect(), found.by_row(frame))
    assert found.by_row(frame)["variance"].to_numpy() == pytest.approx(P.var(axis=1))
    assert found.by_row(frame)["flipped"].sum() == found.flipped_rows


def test_a_gap_of_exactly_epsilon_is_no_disagreement():
    assert multiplicity({"a": [0.8, 0.9], "b": [0.6, 0.6]}).disagreement.max == 0.5


def test_real_scores_have_decisions_only_at_a_given_threshold():
    P = sample()[0] - 0.45
    plain, dollars = multiplicity(P), multiplicity(1e9 + 1000 * P)
    assert (plain.decision_ambiguity, plain.capacity, plain.flips) == (None, None, None)
    assert dollars.disagreement == pytest.approx(plain.disagreement)
    assert dollars.variance.mean == pytest.approx(1e6 * plain.variance.mean)
    assert multiplicity(P, threshold=0).flipped_rows == np.ptp(1 * (P > 0), axis=1).sum()


def test_equal_models_contest_nothing():
    found = multiplicity({"a": [0.2, 0.7], "b": [0.2, 0.7]})
    assert (found.ambiguity, found.discrepancy, found.capacity) == (0, 0, 1)
    assert found.contested.is_empty()


def test_too_many_pairs_by_group_are_left_out_with_a_note():
    rng = np.random.default_rng(0)
    P = rng.random((400, 200))
    found = multiplicity(P, {"a": (np.arange(400) % 120).astype(str)})
    assert found.table["discrepancy"].null_count() == 120
    assert found.discrepancy > 0.3
    assert "everyone only" in found.notes[-1]


def test_the_result_is_small_plain_data():
    P, groups, _ = sample(rows=50_000)
    found = multiplicity(P, groups)
    assert len(pickle.dumps(found)) < 30_000
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False)) == found.to_dict()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": "c"}, "baseline must be"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"threshold": np.nan}, "threshold must be"),
        ({"depth": 0}, "depth must be"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        multiplicity({"a": [0.1], "b": [0.2]}, **settings)


def test_a_huge_code_for_a_missing_score_is_named():
    with pytest.raises(InputError, match=r"'b' has 1 huge value, the first \(9.99e\+99\) in row 1"):
        multiplicity({"a": [3.0, 4.0], "b": [2.0, 9.99e99]})
