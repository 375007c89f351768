"""A forked process inherits polars' pools of threads without the threads, and waits for ever."""

import multiprocessing
import os
from functools import cache
from threading import Thread

import polars as pl

_IMPORTED_BY = os.getpid()
_PATIENCE = 3.0  # Seconds, for work that takes a millisecond.


def check_polars_runs() -> None:
    """Call it before work on polars frames. Fits and predictions on arrays do not need it."""
    if _is_forked() and not _polars_answers(os.getpid()):
        raise RuntimeError(
            "polars cannot run in this process, because it was forked from one that had used "
            'polars. Start the workers with multiprocessing.get_context("spawn"), or use threads.'
        )


def _is_forked() -> bool:
    worker = multiprocessing.parent_process() is not None
    return os.getpid() != _IMPORTED_BY or (worker and multiprocessing.get_start_method() == "fork")


@cache
def _polars_answers(process: int) -> bool:
    """polars cannot be asked whether its threads are there, so it gets a small job."""
    trial = Thread(target=_use_every_pool, daemon=True)
    trial.start()
    trial.join(_PATIENCE)
    return not trial.is_alive()


def _use_every_pool() -> None:
    pl.DataFrame({"a": [2, 1], "b": [3, 4]})[[1, 0]].lazy().sort("a").collect(engine="streaming")
