import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import concilia as cc
from tests.samples import predictions

P, Y = predictions(300)
P = {name: scores.astype(np.float32).astype(float) for name, scores in P.items()}
LABELLED = pd.DataFrame(P | {"paid": Y})
EXPECTED = cc.Reconciler().fit(P, Y).transform(P)
MATRIX = np.column_stack([*P.values()])


def chunked(frame):
    return pa.concat_tables([pa.table(frame).slice(0, 77), pa.table(frame).slice(77)])


@pytest.mark.parametrize(
    "scores",
    [
        MATRIX,
        np.asfortranarray(MATRIX),
        MATRIX.astype(np.float32),
        MATRIX.astype(">f8"),
        MATRIX.astype(object),
        MATRIX.repeat(2, axis=0)[::2],
        MATRIX.tolist(),
        np.rec.fromarrays(P.values(), names=list(P)),
        pd.DataFrame(P),
        pd.DataFrame(P, dtype="Float64"),
        pd.DataFrame(P, dtype="float64[pyarrow]"),
        pd.DataFrame(P, dtype="Sparse[float]"),
        pl.DataFrame(P),
        pl.DataFrame(P).cast(pl.Float32),
        chunked(P),
        pa.record_batch(P),
        {"m0": pl.Series(P["m0"]), "m1": pa.array(P["m1"])},
    ],
    ids=lambda scores: type(scores).__name__,
)
def test_every_container_gives_the_same_answer(scores, block_rows):
    block_rows(64)
    assert_array_equal(cc.Reconciler().fit(scores, Y).transform(scores), EXPECTED)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (Y.astype(bool), None),
        (Y.astype(np.int8)[:, np.newaxis], None),
        (np.where(Y, "Yes ", "no"), None),
        (pl.Series(np.where(Y, "TRUE", "false")), None),
        (pl.Series(Y == 1), None),
        (pd.Series(np.where(Y, "yes", "no"), dtype="category"), None),
        (pd.Series(Y, dtype="boolean"), None),
        (pd.Series(np.where(Y, "bad", "good")), "bad"),
        (2 * Y - 1, 1),
        (2 - Y, "1"),
        (1 - Y, False),
    ],
)
def test_binary_labels_however_they_are_spelt(labels, positive, block_rows):
    block_rows(64)
    assert_array_equal(cc.Reconciler(pos_label=positive).fit(P, labels).transform(P), EXPECTED)


def spoilt(values, value):
    values = np.array(values, dtype=object if value is None else float)
    values[[130, 250]] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"P": P | {"m1": spoilt(P["m1"], np.nan)}}, "'m1' has 2 missing.* row 130"),
        ({"P": P | {"m0": spoilt(P["m0"], -np.inf)}}, "'m0' has 2 missing, NaN or inf.* row 130"),
        ({"P": pl.DataFrame(P | {"m0": spoilt(P["m0"], None).tolist()})}, "'m0' has 2 missing"),
        ({"P": np.ma.masked_greater(MATRIX, 0.9)}, "'model_1' has .* missing"),
        ({"y": pd.Series(spoilt(Y, np.nan), name="paid")}, "'paid' has 2 missing.* row 130"),
        ({"y": spoilt(np.where(Y, "yes", "no"), None)}, "'label' has 2 missing.* row 130"),
        ({"sample_weight": spoilt(Y, -1)}, "'weight' has 2 negative.* row 130"),
        ({"sample_weight": 0 * Y}, "Every weight"),
        ({"P": MATRIX[:0], "y": Y[:0]}, "empty"),
        ({"y": Y[1:]}, "'m0' has 300 rows, but 'label' has 299"),
        ({"y": None}, "labels"),
        ({"y": np.where(Y, "bad", "good")}, "'bad', 'good'.*pos_label"),
        ({"y": Y + 1}, "only 1 and 2.*pos_label"),
        ({"y": np.arange(300) % 3}, "Only binary and real-valued"),
        ({"y": np.array(["a", "b", "c"] * 100)}, "Only binary and real-valued"),
        ({"P": 100 * MATRIX}, r"outside \[0, 1\].*percentages"),
        ({"P": np.column_stack([1 - P["m0"], P["m0"]])}, "predict_proba"),
        ({"P": pd.DataFrame(P), "y": pd.Series(Y)[::-1]}, "different indexes"),
        ({"P": P["m0"]}, "At least 2 models"),
        ({"P": np.zeros((300, 1001))}, "1,001 model columns"),
        ({"P": P | {"id": ["x"] * 300}}, "'id' must hold numbers"),
        ({"P": pd.DataFrame(MATRIX, columns=["a", "a"])}, "More than one column is named 'a'"),
        ({"P": [*P.values()]}, "list of 2 vectors"),
        ({"P": P | {"paid": Y}, "y": pl.Series("paid", Y)}, "'paid' is among the models"),
        ({"P": LABELLED, "y": LABELLED["paid"].to_numpy()}, "the model 'paid' itself"),
        ({"P": np.c_[1 - P["m0"], P["m0"], P["m1"]]}, "'model_1', 'model_2' sum to one"),
        ({"P": np.c_[MATRIX, 2 - MATRIX.sum(axis=1)] / 2}, "'model_3' sum to one"),
        ({"y": np.r_[9, Y[1:]]}, "more than two classes"),
        ({"y": np.r_[Y[:-1], -1]}, r"1 non-binary value, the first \(-1\) in row 299.*gaussian"),
        ({"y": 1e160 * (Y + P["m0"])}, "300 huge values"),
        ({"P": MATRIX.astype(complex)}, "must hold numbers"),
        ({"P": pl.LazyFrame(P)}, "same way"),
    ],
)
def test_bad_input_is_named(arguments, message, block_rows):
    block_rows(64)
    with pytest.raises(cc.InputError, match=message):
        cc.Reconciler().fit(**{"P": P, "y": Y} | arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"alpha": 0},
        {"alpha": 2},
        {"epsilon": np.nan},
        {"epsilon": 1e-320},
        {"order": "x"},
        {"bounds": (1, 0)},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(cc.InputError, match=next(iter(settings))):
        cc.Reconciler(**settings).fit(P, Y)


def test_counts_of_rare_events_are_not_taken_for_classes():
    counts = np.random.default_rng(0).poisson(P["m0"])
    model = cc.Reconciler().fit(P, counts)
    assert (model.family_, model.epsilon_) == ("poisson", pytest.approx(0.4 * counts.std()))


def test_a_row_without_weight_may_hold_anything():
    days, weights = np.r_[1e12, (Y + P["m0"])[1:]], np.arange(300) > 0
    assert cc.Reconciler().fit(P, days, sample_weight=weights).epsilon_ == pytest.approx(
        0.4 * days[1:].std()
    )


def test_a_probability_may_exceed_one_by_rounding():
    assert cc.Reconciler().fit([[1 + 4e-16, 0.2]], [1]).predict([[1 + 4e-16, 0.2]]) == 1


def test_one_model_goes_by_name_in_a_frame_and_by_position_as_a_vector():
    frame = pd.DataFrame(P)
    model = cc.GroupMeanCalibrator().fit(frame[["m0"]], Y)
    assert_array_equal(model.predict(frame["m1"]), model.predict(P["m1"]))
    with pytest.raises(cc.InputError, match="no column 'm0'"):
        model.predict(frame[["m1"]])


def test_real_labels_are_clipped_only_to_given_bounds():
    scores, days = np.array([[9.9, 7.5], [9.9, 1.0], [9.9, 0.0]]), [10, 9.5, 10]
    assert cc.Reconciler(epsilon=2).fit(scores, days).transform(scores).max() > 10
    assert cc.Reconciler(bounds=(0, 10)).fit(scores, days).transform(scores).max() == 10
    with pytest.raises(cc.InputError, match=r"Labels outside \[0, 5\]"):
        cc.Reconciler(bounds=(0, 5)).fit(scores, days)


def test_new_rows_are_matched_by_name_and_checked():
    reconciler = cc.Reconciler().fit(pl.DataFrame(P | {"paid": Y}), "paid")
    shuffled = pd.DataFrame({"note": "x", "m1": P["m1"], "m0": P["m0"]})
    assert_array_equal(reconciler.transform(shuffled), EXPECTED)
    assert_array_equal(reconciler.transform(MATRIX), EXPECTED)
    for scores, message in [
        (shuffled.rename(columns={"m1": "m_1"}), "no column 'm1'. Did you mean 'm_1'"),
        (MATRIX[:, :1], "used 2 model columns"),
        (shuffled.iloc[0], "For one person"),
        ([{"m0": 0.2, "m1": 0.9}, {"m0": 0.2}], "'m1' has 1 missing"),
        (P | {"m1": spoilt(P["m1"], np.nan)}, "'m1' has 2 missing"),
        (100 * MATRIX, "percentages"),
        (np.column_stack([1 - P["m0"], P["m0"]]), "predict_proba"),
    ]:
        with pytest.raises(cc.InputError, match=message):
            reconciler.predict(scores)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("bounds", [None, (None, None)])
@pytest.mark.parametrize("name", ["m0", "m1", "m2"])
def test_every_new_score_is_checked_in_a_tournament(name, bounds, value, block_rows):
    block_rows(600)
    scores, y = predictions(1500, models=3)
    reconciler = cc.Reconciler(order="random", bounds=bounds).fit(scores, y)
    scores[name][1499] = value
    with pytest.raises(cc.InputError, match=f"'{name}' has 1 missing.* row 1499"):
        reconciler.predict(scores)


def test_people_may_come_one_by_one():
    groups = {"sex": np.where(Y, "F", "M")}
    model = cc.Consensus().fit(P, Y, groups=groups)
    people, expected = pl.DataFrame(P | groups).to_dicts(), model.predict(P, groups)
    assert_array_equal(model.predict(people), expected)
    assert_array_equal(model.predict(people[0]), expected[:1])


def test_a_pandas_index_is_no_model(tmp_path):
    shuffled = LABELLED.sample(frac=1, random_state=0)
    shuffled.to_csv(csv := tmp_path / "scores.csv")
    shuffled.to_parquet(parquet := tmp_path / "scores.parquet")
    for scores in (csv, parquet, pd.read_csv(csv), pa.Table.from_pandas(shuffled)):
        assert cc.Reconciler().fit(scores, "paid").models_ == ("m0", "m1")


def test_a_perfect_model_is_no_leak():
    assert cc.Reconciler().fit(P | {"oracle": Y}, Y).survivor_ == "oracle"
    assert cc.Reconciler().fit(LABELLED, Y.copy()).survivor_ == "paid"


def test_the_callers_arrays_are_left_alone():
    scores, y = np.asfortranarray(MATRIX), Y.copy()
    cc.Reconciler().fit(scores, y).transform(scores)
    assert_array_equal(scores, MATRIX)
    assert_array_equal(y, Y)
    assert scores.flags.writeable


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("epsilon", [0.02, 0.15, 0.2])
def test_a_fit_takes_less_memory_than_its_input(dtype, epsilon, block_rows):
    block_rows(4096)
    scores, y = predictions(400_000)
    scores, y = np.column_stack([*scores.values()]).astype(dtype), y.astype(dtype)
    reconciler = cc.Reconciler(alpha=0.001, epsilon=epsilon).fit(scores, y)  # Compiles.
    tracemalloc.start()
    reconciler.fit(scores, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes + y.nbytes


@pytest.mark.parametrize("kind", [cc.Consensus, cc.GroupMeanCalibrator, cc.GroupIntervals])
@pytest.mark.parametrize("third", [0.5 + Y, np.arange(300) % 3, pd.Series(1 + Y), [2] * 300, "w"])
def test_weights_in_third_place_do_not_become_groups(kind, third):
    scores = P if kind is cc.Consensus else {"m0": P["m0"]}
    scores = scores | {"w": 1 + Y} if isinstance(third, str) else scores
    with pytest.raises(cc.InputError, match=r"groups=\.\.\. or sample_weight="):
        kind().fit(scores, Y, third)
    assert kind().fit(scores, Y, groups=third).model_.inputs.attributes


@pytest.mark.parametrize("third", [{"n": np.arange(300) % 3}, ["a", "b"] * 150, Y > 0, ["n"]])
def test_what_is_plainly_a_group_may_come_third(third):
    scores = P | {"n": np.arange(300) % 3} if len(third) == 1 and isinstance(third, list) else P
    assert len(cc.Consensus().fit(scores, Y, third).model_.inputs.attributes) == 1
