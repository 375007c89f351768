import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import concilia as cc
from concilia.engine import streams
from tests import fits
from tests.fits import GROUPS, MODELS

FRAME = pl.DataFrame(fits.columns())
FRAME[list(range(2960, 3000)), "region"] = "island"  # A level of the last file alone.


@pytest.fixture
def folder(tmp_path, block_rows, monkeypatch):
    """Uneven files, one of them empty, with small blocks and room in memory for few of them."""
    for number, (start, stop) in enumerate([(0, 10), (10, 10), (10, 2200), (2200, 3000)]):
        FRAME[start:stop].write_parquet(tmp_path / f"{number}.parquet")
    block_rows(700)
    monkeypatch.setattr(streams, "MOST_BYTES_IN_MEMORY", 20_000)
    return tmp_path


@pytest.mark.parametrize("name", fits.FITS)
def test_a_lazy_frame_gives_the_answers_of_memory(name, request):
    expected = fits.fit(name, FRAME).predict(FRAME).reshape(len(FRAME), -1)
    scan = pl.scan_parquet(request.getfixturevalue("folder"))
    predictions = fits.fit(name, scan).predict(scan)
    assert isinstance(predictions, pl.LazyFrame)
    assert_allclose(predictions.collect().to_numpy(), expected, atol=1e-7, rtol=0)


def test_the_measures_stream_from_separate_frames(folder):
    scan = pl.scan_parquet(folder)
    for table in (
        lambda rows: cc.audit(rows.select("m0"), rows.select("y"), rows.select(GROUPS)).table,
        lambda rows: cc.multiplicity(rows.select(MODELS), rows.select(GROUPS)).table,
    ):
        assert_frame_equal(table(scan), table(FRAME), abs_tol=1e-7, rel_tol=0)
    drawn = cc.aggregate(scan.select(MODELS), "randomized").collect()["prediction"]
    assert_array_equal(drawn, cc.aggregate(FRAME[MODELS], "randomized"))


def test_a_path_stands_for_its_frame(tmp_path):
    frame = FRAME[[*MODELS, "y", "sex"]]
    frame.rename(str.upper).write_csv(tmp_path / "scores.csv", separator=";", decimal_comma=True)
    frame.write_parquet(tmp_path / "scores.parquet")
    expected = cc.Consensus().fit(frame, "y", groups=["sex"]).predict(frame)
    model = cc.Consensus().fit(tmp_path / "scores.csv", "y", groups=["sex"])
    assert_allclose(model.predict(str(tmp_path / "*.parquet")), expected)


def test_errors_count_rows_across_the_whole_stream(folder):
    spoilt = pl.when(pl.int_range(pl.len()) % 1000 != 900).then("m1")
    scan = pl.scan_parquet(folder).select("m0", spoilt, "y")
    with pytest.raises(cc.InputError, match=r"'m1' has 3 missing.* row 900"):
        cc.Reconciler().fit(scan, "y")
    with pytest.raises(cc.InputError, match="empty"):
        cc.Reconciler().fit(scan.clear(), "y")
    with pytest.raises(cc.InputError, match="length"):
        cc.Reconciler().fit(FRAME[MODELS].lazy(), FRAME[["y"]].lazy().head(5))


def test_what_needs_every_row_at_once_says_so():
    with pytest.raises(cc.InputError, match="in memory"):
        cc.select_models(FRAME[["m0", "y"]].lazy(), "y", predicate=np.allclose)
