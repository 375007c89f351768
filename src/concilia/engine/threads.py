"""The pool of threads on which passes run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from concilia.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(work, items)` on the pool, reading only a few items ahead so that memory is bounded.

    A block can take less time than handing it to a thread, so threads help themselves from one
    queue, and the caller's does too.
    """
    if (isinstance(items, Sequence) and len(items) == 1) or (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    unstarted: deque[tuple[Item, Future[Result]]] = deque()
    results: deque[Future[Result]] = deque()
    helpers: list[Future[None]] = []

    def run_one() -> bool:
        try:
            item, result = unstarted.popleft()
        except IndexError:
            return False
        try:
            result.set_result(work(item))
        except BaseException as error:
            result.set_exception(error)
            if not isinstance(error, Exception):  # An interrupt must not wait for its turn.
                raise
        return True

    def run_all() -> None:
        # A thread may return just as an item arrives. `oldest` then runs that item itself.
        while run_one():
            pass

    def oldest() -> Result:
        while not results[0].done() and run_one():
            pass
        return results.popleft().result()

    try:
        for item in items:
            results.append(Future())
            unstarted.append((item, results[-1]))
            helpers = [helper for helper in helpers if not helper.done()]
            if len(helpers) < threads - 1:
                helpers.append(_pool(threads - 1).submit(run_all))
            if len(results) > 4 * threads:
                yield oldest()
        while results:
            yield oldest()
    finally:
        unstarted.clear()


def thread_count() -> int:
    if asked := os.environ.get("CONCILIA_THREADS"):
        if not asked.strip().isdecimal():
            raise InputError(f"CONCILIA_THREADS must be a number of threads, not {asked!r}.")
        return max(1, int(asked))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="concilia")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
