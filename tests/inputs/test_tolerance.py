"""Input that looks wrong and is not."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import concilia as cc

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.random((300, 2)), columns=["a", "b"])
DRAWN = RANDOM.random(300) < FRAME["a"]


@pytest.mark.parametrize("kind", [cc.Reconciler, cc.Consensus, cc.Multicalibrator])
def test_single_precision_may_round_a_probability_past_its_ends(kind):
    exact = FRAME.to_numpy(np.float32, copy=True)[:, : 1 if kind is cc.Multicalibrator else 2]
    exact[:2, 0] = 1, 0
    rounded = exact.copy()
    rounded[:2, 0] = np.nextafter(np.float32(1), 2), -1e-8
    expected = kind().fit(exact, DRAWN).predict(exact)
    model = kind().fit(rounded, DRAWN)
    assert_array_equal(model.predict(rounded), expected)
    assert_array_equal(model.predict(pl.LazyFrame(rounded)).collect().to_series(), expected)
    assert model.explain(rounded)["value"][-1] == expected[0]


def test_a_label_may_have_inherited_a_model_s_name():
    assert DRAWN.name == "a"
    for label in (DRAWN, FRAME["a"] + RANDOM.normal(size=300)):
        expected = cc.Consensus().fit(FRAME, label.to_numpy()).predict(FRAME)
        assert_array_equal(cc.Consensus().fit(FRAME, label).predict(FRAME), expected)


@pytest.mark.parametrize("recode", [np.log, lambda a: a.clip(0.2), lambda a: 1 - a])
def test_a_label_on_another_scale_is_still_a_leak(recode):
    with pytest.raises(cc.InputError, match="'a' is among the models"):
        cc.Consensus().fit(FRAME, recode(FRAME["a"]))
