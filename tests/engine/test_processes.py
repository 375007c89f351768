"""What a process inherits: a cache of compiled kernels, and the threads of a parent."""

import multiprocessing
import sys
from importlib import import_module, invalidate_caches

import numpy as np
import pytest
from numba.core import caching

import concilia as cc
from concilia.engine import forks, kernels


@pytest.fixture
def compile_again(tmp_path, monkeypatch):
    """Call it to compile and run a kernel as a new process would. It says if the cache served."""
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    invalidate_caches()

    def run():
        double = kernels.kernel(import_module("doubling").double)
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    yield run
    del sys.modules["doubling"]


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_written_again(compile_again, tmp_path, ending, kept):
    assert not compile_again()
    (path,) = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert [compile_again(), compile_again()] == [False, True]


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), TypeError("changed")])
@pytest.mark.parametrize("method", ["__init__", "load_overload", "save_overload"])
def test_a_cache_that_fails_costs_only_the_compiling(compile_again, monkeypatch, method, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(caching.FunctionCache, method, fail)
    assert [compile_again(), compile_again()] == [False, False]


def test_numba_may_drop_its_private_cache(compile_again, monkeypatch):
    monkeypatch.delattr(caching, "FunctionCache")
    assert [compile_again(), compile_again()] == [False, False]


def outcomes_in_a_worker(model, f, y):
    calls = [
        lambda: cc.audit(f, y),
        lambda: cc.multiplicity({"a": f, "b": f**2}),
        lambda: model.explain(f),
        lambda: str(model),
        lambda: model.corrections_,
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"forked.*spawn"):
            call()
    return model.fit(f, y).predict(f)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_says_what_it_cannot_do_and_does_the_rest(monkeypatch):
    monkeypatch.setattr(forks, "_PATIENCE", 0.1)
    f = np.linspace(0, 1, 100)
    y, model = f > 0.3, cc.GroupMeanCalibrator()
    assert "fitted on" in str(model.fit(f, y))
    cc.audit(f, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        predictions = pool.apply_async(outcomes_in_a_worker, (model, f, y)).get(60)
    np.testing.assert_allclose(predictions, model.predict(f))


def test_a_worker_whose_polars_runs_is_let_through(monkeypatch):
    monkeypatch.setattr(forks, "_IMPORTED_BY", -1)
    monkeypatch.setattr(forks, "_PATIENCE", 60)
    assert cc.audit([0.2, 0.7], [0, 1]).rows == 2
