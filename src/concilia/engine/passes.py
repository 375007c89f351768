"""The three operations that an algorithm may run on rows, and their form in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, TypeVar

from concilia.engine.block import Block, join
from concilia.engine.threads import in_parallel

Sums = TypeVar("Sums")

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
    # Work on many models copies all their scores more than once, and those should stay in cache.
    scores = 3 * BLOCK_ROWS // (2 if models > 6 else 1)
    return max(1, BLOCK_ROWS // 64, min(BLOCK_ROWS, scores // max(models, 1)))


def merge_small(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join neighbours that a filter has thinned, so that a pass costs by rows, not by blocks."""
    waiting: list[Block] = []
    rows = 0
    for block in blocks:
        thin = block.raw_cell is None and not block.attributes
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
