import codecs
import json
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import concilia as cc
from concilia.model import storage
from concilia.model.fitted import Model
from tests import fits
from tests.references import by_hand

SAVED = Path(__file__).parents[1] / "saved"
FRAME, NEW = pl.DataFrame(fits.columns()), pl.DataFrame(fits.columns(200, seed=1))


@pytest.fixture(scope="module", params=fits.FITS)
def fitted(request):
    return fits.fit(request.param, FRAME)


def test_a_round_trip_changes_nothing(fitted, tmp_path):
    fitted.save(tmp_path / "model.json")
    loaded = cc.load(tmp_path / "model.json")
    assert type(loaded) is type(fitted)
    assert (loaded.get_params(), loaded.model_) == (fitted.get_params(), fitted.model_)
    assert_array_equal(loaded.predict(NEW), fitted.predict(NEW))
    assert (tmp_path / "model.json").stat().st_size < 30_000


def test_explanations_add_up_to_the_prediction(fitted):
    predictions = fitted.predict(NEW).reshape(len(NEW), -1)
    for row in range(0, 200, 10):
        steps = fitted.explain(NEW, row=row)
        by_output = steps.partition_by("output") if "output" in steps else [steps]
        assert [part["value"][-1] for part in by_output] == predictions[row].tolist()
        assert [sum(part["change"]) for part in by_output] == pytest.approx(
            predictions[row], abs=1e-14
        )


@pytest.mark.parametrize("path", sorted(SAVED.glob("version-*/*.json")), ids=lambda path: path.stem)
def test_files_of_every_released_version_open_whole(path):
    rows = pl.read_csv(path.parent / "rows.csv")
    expected = rows.select(pl.selectors.matches(f"^{path.stem}:")).to_numpy()
    loaded = cc.load(path)
    assert_allclose(loaded.predict(rows).reshape(expected.shape), expected, rtol=1e-12)
    assert "fitted on" in str(loaded)


@pytest.mark.parametrize("path", sorted(SAVED.glob("version-*/*.json")), ids=lambda path: path.stem)
def test_a_row_can_be_scored_by_hand_from_the_file(path, tmp_path):
    loaded = cc.load(path)
    loaded.save(tmp_path / "model.json")
    model = json.loads((tmp_path / "model.json").read_text())["model"]
    far = NEW[:2].with_columns(pl.col(fits.MODELS) * 1e-3, pl.col("logit") - 9)  # Beyond the fit's.
    rows = pl.concat([NEW[:30], far])
    found = [by_hand.score(model, row) for row in rows.iter_rows(named=True)]
    assert_allclose(found, loaded.predict(rows).reshape(len(rows), -1), rtol=1e-9, atol=1e-12)


def test_the_manual_defines_every_field_that_a_file_can_hold():
    manual = (SAVED.parents[1] / "docs" / "format.md").read_text()
    kinds = [Model[type(estimator).record_type] for estimator, *_ in fits.FITS.values()]
    structs = msgspec.json.schema_components(kinds)[1].values()
    names = {name for struct in structs for name in struct["properties"]}
    names |= {
        struct["properties"]["step"]["enum"][0]
        for struct in structs
        if "step" in struct["properties"]
    }
    assert sorted(name for name in names if f"`{name}`" not in manual) == []


def test_each_kind_of_fit_has_a_saved_file():
    found = {path.stem for path in SAVED.glob(f"version-{storage.FORMAT_VERSION}/*.json")}
    assert found == set(fits.FITS)


def edited(change, checksum=False):
    document = json.loads((SAVED / "version-1" / "sequential.json").read_text())
    change(document)
    if checksum:
        document["checksum"] = storage.checksum(
            storage.Saved(*(document[key] for key in storage.Saved._fields))
        )
    return json.dumps(document, sort_keys=True).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"\x80\x04pickle", "damaged"),
        (b"[1, 2]", "not a concilia model"),
        (b"[" * 100_000, "damaged"),
        (lambda: edited(lambda d: d)[:-40], "damaged"),
        (lambda: edited(lambda d: d.update(version=3)), "newer format version 3.*Upgrade"),
        (lambda: edited(lambda d: d["model"].update(opener=1 - d["model"]["opener"])), "checksum"),
        (lambda: edited(lambda d: d["model"].update(opener=7), True), "out of range"),
        (lambda: edited(lambda d: d["model"].pop("bouts"), True), "bouts"),
        (lambda: edited(lambda d: d.update(estimator="load"), True), "no 'load'"),
    ],
    ids=range(10),
)
def test_a_bad_file_gets_a_clear_error(content, message, tmp_path):
    (tmp_path / "model.json").write_bytes(content() if callable(content) else content)
    with pytest.raises(cc.InputError, match=message):
        cc.load(tmp_path / "model.json")


def test_reformatting_a_file_does_no_harm(tmp_path):
    (tmp_path / "model.json").write_bytes(codecs.BOM_UTF8 + edited(lambda document: document))
    assert cc.load(tmp_path / "model.json").order == "best_first"


def test_open_bounds_and_numpy_settings_are_saved(tmp_path):
    model = cc.Reconciler(np.float32(0.25), bounds=(0, np.inf)).fit([[1, 9], [2, 8]], [3.5, 4])
    model.save(tmp_path / "model.json")
    assert cc.load(tmp_path / "model.json").get_params()["bounds"] == (0, None)
