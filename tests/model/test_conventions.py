"""What all estimators have in common."""

import inspect

import dask.dataframe as dd
import pandas as pd
import pytest

import concilia as cc
from tests import fits

FRAME = pd.DataFrame(fits.columns(600))
KINDS = {type(estimator) for estimator, *_ in fits.FITS.values()}


@pytest.mark.parametrize("kind", sorted(KINDS, key=str))
def test_the_scores_have_one_name_and_weights_go_by_name(kind):
    fit, *others = (
        inspect.signature(getattr(kind(), method)).parameters
        for method in ("fit", "predict", "explain")
    )
    assert {next(iter(parameters)) for parameters in others} == {next(iter(fit))}
    assert fit["sample_weight"].kind is inspect.Parameter.KEYWORD_ONLY


def test_every_certificate_has_the_same_columns():
    names = "pair", "set", "consensus", "effects", "effects_pairwise", "effects_differences"
    schemas = [fits.fit(name, FRAME).certificate_.schema for name in names]
    assert all(schema == schemas[0] for schema in schemas)


def test_a_set_of_one_member_is_still_a_matrix():
    model = cc.ClassReconciler().fit(FRAME[["m0", "m1"]], FRAME["y"])
    assert model.predict(FRAME).shape == (600, 1)
    assert model.predict(dd.from_pandas(FRAME, 2)).compute(scheduler="sync").shape == (600, 1)


def test_no_public_signature_names_an_inner_table():
    for name in cc.__all__:
        public = getattr(cc, name)
        members = inspect.getmembers(public, inspect.isfunction) or [(name, public)]
        for member, function in members:
            if not member.startswith("_") and inspect.isfunction(function):
                assert "Table" not in str(inspect.signature(function)), (name, member)
