"""What every pass stands on: the pool of threads and the kernels' cache."""

import importlib
import threading
import time

import numba
import pytest

from concilia.engine.threads import in_parallel
from concilia.errors import InputError


@pytest.fixture(params=["1", "2", "5"])
def threads(request, monkeypatch):
    monkeypatch.setenv("CONCILIA_THREADS", request.param)
    return int(request.param)


def test_results_come_in_order_and_few_items_are_read_ahead(threads):
    read = []

    def items():
        for item in range(100):
            read.append(item)
            yield item

    def work(item):
        time.sleep(0.002 * (item % 7 == 0))
        return item * item

    for count, result in enumerate(in_parallel(work, items())):
        assert result == count * count
        assert len(read) <= count + 1 + 4 * threads
    assert len(read) == 100


def test_every_thread_takes_part(threads):
    everyone = threading.Barrier(threads, timeout=30)
    assert sorted(in_parallel(lambda _: everyone.wait(), range(threads))) == [*range(threads)]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_ends_the_pass(threads, error):
    begun = []

    def work(item):
        begun.append(item)
        if item == 3:
            raise error

    with pytest.raises(error):
        list(in_parallel(work, range(1000)))
    assert len(begun) <= 4 + 4 * threads


def test_the_number_of_threads_must_be_a_number(monkeypatch):
    monkeypatch.setenv("CONCILIA_THREADS", "auto")
    with pytest.raises(InputError, match="CONCILIA_THREADS"):
        list(in_parallel(abs, range(3)))


def test_cached_code_for_other_types_is_not_run(tmp_path, monkeypatch):
    (tmp_path / "cached_kernel.py").write_text(
        "from concilia.engine.kernels import kernel\n"
        "@kernel\n"
        "def weight(given):\n"
        "    return 1.0 if given is None else given\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    module = importlib.import_module("cached_kernel")
    assert (module.weight(None), module.weight(3.0)) == (1, 3)
    assert importlib.reload(module).weight(3.0) == 3
    assert module.weight.stats.cache_hits

    unweighted, weighted = sorted(tmp_path.rglob("*.nbc"))
    weighted.write_bytes(unweighted.read_bytes())
    assert importlib.reload(module).weight(3.0) == 3
