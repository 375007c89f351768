"""A lazy result lies beside the rows that it is for, or is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import concilia as cc
from tests import fits

FRAME = pl.DataFrame(fits.columns(2_000)).with_row_index("id")
SCORES, REGIONS = FRAME.lazy().drop("region"), FRAME.lazy().select("id", "region").reverse()
MODEL = cc.GroupMeanCalibrator().fit(FRAME["m0"], FRAME["y"], FRAME[["region"]])
UNORDERED = {
    "join": SCORES.join(REGIONS, "id"),
    "group_by": FRAME.lazy().group_by("id").first(),
    "unique": FRAME.lazy().unique("id"),
    "union": pl.union([FRAME.lazy()[:900], FRAME.lazy()[900:]]),
}


def expected(rows):
    return MODEL.predict(rows["m0"], rows[["region"]])


@pytest.fixture(scope="module")
def parts():
    """Each numbers its rows from zero, as the files of a folder do."""
    return [part.to_pandas() for part in FRAME.iter_slices(500)]


@pytest.fixture(params=["memory", "parquet", "filtered", "merged", "indexed"])
def dask_rows(request, parts, tmp_path):
    rows = dd.from_map(pd.DataFrame.copy, parts)
    if request.param == "parquet":
        for number, part in enumerate(parts):
            part.to_parquet(tmp_path / f"{number}.parquet")
        return dd.read_parquet(tmp_path)
    if request.param == "merged":
        return rows.drop(columns="region").merge(rows[["id", "region"]], on="id")
    return {"memory": rows, "filtered": rows[rows["m1"] > 0.3], "indexed": rows.set_index("id")}[
        request.param
    ]


def test_predictions_from_separate_dask_arguments_are_assigned_to_their_rows(dask_rows):
    predictions = MODEL.predict(dask_rows["m0"], dask_rows[["region"]])
    both = dask_rows.assign(p=predictions).compute(scheduler="threads")
    assert len(both) == len(dask_rows)
    assert_allclose(both["p"], expected(both))


def test_dask_inputs_that_cannot_be_lined_up_are_refused(parts):
    rows = dd.from_map(pd.DataFrame.copy, parts)
    other = dd.from_map(pd.DataFrame.copy, [part[["region"]] for part in parts])
    with pytest.raises(cc.InputError, match="different frames"):
        MODEL.predict(rows["m0"], other)
    with pytest.raises(cc.InputError, match="indexes differ"):
        MODEL.predict(rows["m0"], rows[rows["m1"] > 0.3][["region"]])


def test_dask_frames_with_the_same_divisions_are_lined_up():
    rows, other = (dd.from_pandas(FRAME[names].to_pandas(), 4) for names in (["m0"], ["region"]))
    both = rows.assign(p=MODEL.predict(rows["m0"], other)).compute()
    assert_allclose(both["p"], expected(FRAME))


@pytest.mark.parametrize("step", UNORDERED)
def test_a_lazy_frame_without_an_order_takes_the_expression_alone(step):
    rows = UNORDERED[step]
    for query in (rows, rows.filter(pl.col("m1") > 0.3), rows.sort("region")):
        with pytest.raises(cc.InputError, match=f"After a {step}.*to_expr"):
            MODEL.predict(query)
    with pytest.raises(cc.InputError, match="Pass one frame"):
        cc.audit(rows.select("m0"), rows.select("y"))
    assert cc.audit(rows.select("m0", "y"), "y").rows == len(FRAME)
    both = rows.with_columns(MODEL.to_expr()).collect(engine="streaming")
    assert_allclose(both["prediction"], expected(both))


@pytest.mark.parametrize(
    "rows",
    [
        SCORES.join(REGIONS, "id", maintain_order="left"),
        SCORES.join(REGIONS.unique(), "id", maintain_order="left"),
        SCORES.join(REGIONS, "id").sort("id"),
        SCORES.join_asof(REGIONS.sort("id"), on="id"),
        FRAME.lazy().group_by("id", maintain_order=True).first(),
        pl.concat([FRAME.lazy()[:900], FRAME.lazy()[900:]]).map_batches(lambda frame: frame),
    ],
    ids=range(6),
)
def test_a_lazy_frame_with_an_order_is_predicted_in_it(rows):
    assert_allclose(MODEL.predict(rows).collect()["prediction"], expected(FRAME))


@pytest.mark.parametrize("name", ["consensus", "intervals", "set"])
def test_the_expression_gives_what_predict_does(name):
    model = fits.fit(name, FRAME)
    found = FRAME.rename({"m0": "^a.*$"}).select(model.to_expr({"m0": "^a.*$"}))
    found = found if name == "consensus" else found.unnest("prediction")
    assert found.columns == list(model.model_.outputs)
    assert_allclose(found.to_numpy(), model.predict(FRAME).reshape(len(FRAME), -1))
    assert FRAME.clear().select(model.to_expr()).is_empty()


def test_the_expression_checks_its_input():
    with pytest.raises(cc.InputError, match="no column 'typo'"):
        MODEL.to_expr({"typo": "m0"})
    with pytest.raises(cc.InputError, match="'m0' has 1 missing"):
        FRAME[:1].with_columns(m0=np.nan).select(MODEL.to_expr())


def test_the_expression_reads_columns_that_had_no_names():
    model = cc.GroupMeanCalibrator().fit(*(FRAME[c].to_numpy() for c in ("m0", "y", "region")))
    found = FRAME.select(model.to_expr({"model": "m0", "group": "region"}))
    assert_allclose(found["prediction"], expected(FRAME))
