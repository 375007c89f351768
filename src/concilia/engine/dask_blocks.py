"""Blocks on Dask workers. Rows stay there; only sums come back."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from dask.base import persist
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof

from concilia.engine.block import Block
from concilia.engine.passes import Blocks, Sums, add, merge_small, unchanged

# Workers decide what to spill by this size.
sizeof.register(Block)(lambda block: int(block.nbytes))

_FAN_IN = 16


class DaskBlocks(Blocks):
    def __init__(self, partitions: list[Delayed], load: Callable[[Block], Block] = unchanged):
        self._partitions = partitions  # Each computes to a list of blocks.
        self._load = load

    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        task = delayed(partial(_sum_partition, self._then(kernel)))
        return _add_on_workers([task(partition) for partition in self._partitions])

    def map(self, kernel: Callable[[Block], Block]) -> Blocks:
        return DaskBlocks(self._partitions, self._then(kernel))

    def filter(self, kernel: Callable[[Block], tuple[Block, Sums]]) -> tuple[Blocks, Sums]:
        task = delayed(partial(_filter_partition, self._then(kernel)))
        stored = persist(*map(task, self._partitions))
        sums = _add_on_workers([pair[1] for pair in stored])
        return DaskBlocks([pair[0] for pair in stored]), sums

    def _then(self, kernel: Callable[[Block], Sums]) -> Callable[[Block], Sums]:
        load = self._load  # Not `self`, whose partitions would travel with every task.
        return lambda block: kernel(load(block))


def _sum_partition(kernel: Callable[[Block], Any], blocks: list[Block]) -> Any:
    return _add_all(*map(kernel, blocks))


def _filter_partition(kernel: Callable[[Block], Any], blocks: list[Block]) -> tuple[Any, Any]:
    pairs = [kernel(block) for block in blocks]
    return list(merge_small(block for block, _ in pairs)), _add_all(*(sums for _, sums in pairs))


def _add_all(*sums: Any) -> Any:
    return reduce(add, sums, None)


def _add_on_workers(sums: list[Delayed]) -> Any:
    while len(sums) > 1:
        sums = [delayed(_add_all)(*sums[i : i + _FAN_IN]) for i in range(0, len(sums), _FAN_IN)]
    return sums[0].compute()
