"""What the mean calibrators and the multicalibrator all promise, whatever they fit."""

import pickle

import msgspec
import numpy as np
import polars as pl
import pytest

import concilia as cc
from concilia.model.fitted import Model
from concilia.solvers import ridge

ROWS = 1_500
KINDS = {
    "shrunk": cc.GroupMeanCalibrator,
    "exact": lambda **settings: cc.GroupMeanCalibrator("exact", **settings),
    "iterative": lambda **settings: cc.GroupMeanCalibrator("iterative", **settings),
    "curves": cc.Multicalibrator,
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(params=["binary", "real", "amounts"])
def case(request):
    """Rows in order of a group column, so that some levels occur in only one block."""
    random = np.random.default_rng(0)
    region, sex = np.sort(random.integers(5, size=ROWS)), random.integers(2, size=ROWS)
    groups = pl.DataFrame({"region": region, "sex": np.array(["F", "M"])[sex]})
    f = random.random(ROWS)
    truth = f ** (0.3 + region * sex)
    y = (
        truth + random.normal(0, 0.2, ROWS)
        if request.param == "real"
        else random.random(ROWS) < truth
    )
    if request.param == "amounts":
        y = y * random.gamma(4, 0.25, ROWS)
    return f, y, groups, random.uniform(0.3, 3, ROWS)


def predictions(model, f, y, groups, weights):
    return model.fit(f, y, groups, sample_weight=weights).predict(f, groups)


def test_blocks_row_order_and_the_unit_of_weight_change_nothing(kind, case, block_rows):
    f, _, groups, _ = case
    expected = predictions(kind(), *case)
    assert np.abs(expected - f).mean() > 0.05
    block_rows(400)
    assert predictions(kind(), *case) == pytest.approx(expected, abs=1e-9)
    order = np.random.default_rng(1).permutation(ROWS)
    *shuffled, weights = (column[order] for column in case)
    model = kind().fit(*shuffled, sample_weight=1e-6 * weights)
    assert model.predict(f, groups) == pytest.approx(expected, abs=1e-9)


def test_conjugate_gradients_agree_with_the_direct_solution(kind, case, monkeypatch):
    expected = predictions(kind(), *case)
    monkeypatch.setattr(ridge, "MOST_DIRECT_UNKNOWNS", 0)
    assert predictions(kind(), *case) == pytest.approx(expected, abs=1e-7)


def test_a_lazy_frame_gives_the_same_model(kind, case):
    f, y, groups, weights = case
    lazy = groups.with_columns(f=f, y=y, w=weights).lazy()
    model = kind().fit(lazy, "y", groups.columns, sample_weight="w")
    assert model.predict(pl.Series("f", f), groups) == pytest.approx(predictions(kind(), *case))


@pytest.mark.parametrize("case", ["real"], indirect=True)
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e12, 0), (1.8, 1e5)])
def test_the_unit_of_the_label_changes_nothing_else(kind, case, unit, origin):
    f, y, groups, weights = case
    found = predictions(
        kind(family="gaussian"), unit * f + origin, unit * y + origin, groups, weights
    )
    assert (found - origin) / unit == pytest.approx(predictions(kind(), *case), abs=1e-7)


@pytest.mark.parametrize("case", ["amounts"], indirect=True)
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_currency_of_an_amount_changes_nothing_else(kind, case, unit):
    f, y, groups, weights = case
    found = predictions(kind(family="poisson"), unit * f, unit * y, groups, weights)
    assert found / unit == pytest.approx(predictions(kind(), *case), abs=1e-7)


@pytest.mark.parametrize("case", ["real"], indirect=True)
def test_bounds_hold(kind, case):
    f, y, groups, weights = case
    found = predictions(
        kind(family="gaussian", bounds=(0, np.inf)), f, np.maximum(y - 0.4, 0), groups, weights
    )
    assert found.min() == 0


def test_saving_pickling_and_explaining_give_the_prediction(kind, case, tmp_path):
    f, _, groups, _ = case
    model = kind()
    expected = predictions(model, *case)
    model.save(tmp_path / "model.json")
    for copy in cc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(f, groups), expected)
        assert copy.corrections_.equals(model.corrections_)
    for row in 0, f.argmin(), f.argmax(), expected.argmin():
        steps = model.explain(f, groups, row=row)
        assert steps["value"][0] == f[row]
        assert steps["change"].sum() == pytest.approx(expected[row], abs=1e-12)


@pytest.mark.parametrize("case", ["binary"], indirect=True)
def test_a_model_that_names_no_known_group_is_refused(kind, case):
    model = kind().fit(*case[:3], sample_weight=case[3]).model_
    text = msgspec.json.encode(model).replace(b'"group":', b'"group":99')
    with pytest.raises(msgspec.ValidationError, match="do not match"):
        msgspec.json.decode(text, type=Model[kind().record_type])


@pytest.mark.parametrize("case", ["binary"], indirect=True)
def test_an_unseen_level_gets_the_corrections_of_its_other_groups(kind, case):
    model = kind().fit(*case[:3], sample_weight=case[3])
    with pytest.warns(cc.DataWarning, match="1 row"):
        steps = model.explain([0.5], {"region": [9], "sex": ["M"]})["step"]
    assert steps.str.contains("sex = M").any()
    assert not steps.str.contains("region").any()


@pytest.mark.parametrize(
    ("f", "y"),
    [
        ([0.3], [1]),
        ([0.0, 1.0] * 50, [0, 1] * 50),
        ([0.0, 1.0] * 50, [1, 0] * 50),
        ([0.5] * 100, [1] * 100),
        ([0.0] * 100, [0] * 100),
        ([2.5] * 100, [2.5] * 100),
        ([0.0] * 100, [2.5] * 100),
        ([1.5, 2.5] * 50, [7.5, -3.0] * 50),
    ],
)
def test_degenerate_samples_are_made_no_worse(kind, f, y):
    f, y, groups = np.array(f), np.array(y), {"side": np.arange(len(f)) % 3}
    found = predictions(kind(), f, y, groups, None)
    assert np.mean((found - y) ** 2) <= np.mean((f - y) ** 2) + 1e-4
