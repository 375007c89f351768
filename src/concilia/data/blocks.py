"""The three operations that an algorithm may run on rows, and their form in memory."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, reduce
from typing import Any, TypeVar

from concilia.data.block import Block, join

Sums = TypeVar("Sums")
Item = TypeVar("Item")

BLOCK_ROWS = 1 << 18


class Blocks(ABC):
    """Rows in memory, in files or on a cluster. Kernels must be pure: they may run twice."""

    resident = False  # Whether a pass costs no more than reading memory.

    @abstractmethod
    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        """Run `kernel` on every block and `add` the results, always in the order of the rows."""

    @abstractmethod
    def map(self, kernel: Callable[[Block], Block]) -> "Blocks":
        """The blocks as `kernel` changes them. Nothing is stored: it runs in each later pass."""

    @abstractmethod
    def filter(self, kernel: Callable[[Block], tuple[Block, Sums]]) -> tuple["Blocks", Sums]:
        """Store the block that `kernel` returns for later passes, and add up its sums."""

    def stored(self) -> "Blocks":
        """The same blocks, kept as they now are, so that later passes do not make them again."""
        return self.filter(lambda block: (block, None))[0]


def add(total: Any, more: Any) -> Any:
    """Add two results of a kernel: tuples item by item, None as zero, anything else with `+`."""
    if total is None or more is None:
        return more if total is None else total
    if isinstance(total, tuple):
        return getattr(total, "_make", tuple)(map(add, total, more))
    return total + more


def unchanged(block: Block) -> Block:
    return block


class LocalBlocks(Blocks):
    """Blocks that this process makes from `items`, one at a time, on its pool of threads."""

    resident = True

    def __init__(self, items: Iterable[Any], load: Callable[[Any], Block] = unchanged) -> None:
        self._items = items
        self._load = load

    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        return reduce(add, self._run(kernel), None)

    def map(self, kernel: Callable[[Block], Block]) -> Blocks:
        return type(self)(self._items, lambda item: kernel(self._load(item)))

    def filter(self, kernel: Callable[[Block], tuple[Block, Sums]]) -> tuple[Blocks, Sums]:
        total: Any = None

        def kept() -> Iterator[Block]:
            nonlocal total
            for block, sums in self._run(kernel):
                total = add(total, sums)
                yield block

        stored = self._store(merge_small(kept()))
        return stored, total

    def _store(self, blocks: Iterable[Block]) -> Blocks:
        return LocalBlocks(list(blocks))

    def _run(self, kernel: Callable[[Block], Sums]) -> Iterator[Sums]:
        return in_parallel(lambda item: kernel(self._load(item)), self._items)


def block_rows(models: int) -> int:
    """Rows to a block: fewer when there are many models. Never depends on the threads."""
    return max(1, BLOCK_ROWS // 64, min(BLOCK_ROWS, 3 * BLOCK_ROWS // models))


def merge_small(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join neighbours that a filter has thinned, so that a pass costs by rows, not by blocks."""
    waiting: list[Block] = []
    rows = 0
    for block in blocks:
        thin = block.cell is None and not block.attributes
        thin = thin and 8 * block.rows < block_rows(len(block.raw_scores))
        if waiting and (not thin or rows >= block_rows(len(block.raw_scores)) // 2):
            yield join(waiting) if len(waiting) > 1 else waiting[0]
            waiting, rows = [], 0
        if thin:
            waiting.append(block)
            rows += block.rows
        else:
            yield block
    if waiting:
        yield join(waiting) if len(waiting) > 1 else waiting[0]


def in_parallel(work: Callable[[Item], Sums], items: Iterable[Item]) -> Iterator[Sums]:
    """`map(work, items)` on the pool, reading only a few items ahead so that memory is bounded."""
    if (isinstance(items, Sequence) and len(items) == 1) or (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    waiting: deque[tuple[Future[Sums], Item]] = deque()

    def oldest() -> Sums:
        # This thread takes on work that none has begun: waking it for each result would cost more.
        for place, (future, item) in enumerate(list(waiting)):
            if not waiting[0][0].done() and not future.done() and future.cancel():
                waiting[place] = Future(), item
                waiting[place][0].set_result(work(item))
        return waiting.popleft()[0].result()

    for item in items:
        waiting.append((_pool(threads - 1).submit(work, item), item))
        if len(waiting) > 4 * threads:
            yield oldest()
    while waiting:
        yield oldest()


def thread_count() -> int:
    if asked := os.environ.get("CONCILIA_THREADS"):
        return max(1, int(asked))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="concilia")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
