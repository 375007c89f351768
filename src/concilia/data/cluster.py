"""Blocks from the partitions of a Dask frame. Rows stay on the workers; only sums come back."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import persist
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof

from concilia.data.block import Block
from concilia.data.blocks import Blocks, Sums, add, merge_small, unchanged
from concilia.data.columns import LazyColumn, by_frame, columns_of
from concilia.data.table import Outputs, Roles, Table
from concilia.errors import InputError

_FAN_IN = 16

# Workers decide what to spill by this size.
sizeof.register(Block)(lambda block: int(block.nbytes))


class ClusterBlocks(Blocks):
    def __init__(self, partitions: list[Delayed], load: Callable[[Block], Block] = unchanged):
        self._partitions = partitions  # Each computes to a list of blocks.
        self._load = load

    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        task = delayed(partial(_sum_partition, self._then(kernel)))
        return _add_on_workers([task(partition) for partition in self._partitions])

    def map(self, kernel: Callable[[Block], Block]) -> Blocks:
        return ClusterBlocks(self._partitions, self._then(kernel))

    def filter(self, kernel: Callable[[Block], tuple[Block, Sums]]) -> tuple[Blocks, Sums]:
        task = delayed(partial(_filter_partition, self._then(kernel)))
        stored = persist(*map(task, self._partitions))
        sums = _add_on_workers([pair[1] for pair in stored])
        return ClusterBlocks([pair[0] for pair in stored]), sums

    def _then(self, kernel: Callable[[Block], Sums]) -> Callable[[Block], Sums]:
        load = self._load  # Not `self`, whose partitions would travel with every task.
        return lambda block: kernel(load(block))


def cluster_table(roles: Roles, columns: Sequence[LazyColumn]) -> Table:
    parts = [
        frame[[]].assign(**{key: frame[name] for key, name in picked})
        for frame, picked in by_frame(columns)
    ]
    if len({part.npartitions for part in parts}) > 1:
        raise InputError("The Dask inputs are partitioned differently. Take them from one frame.")
    joined = dd.concat(parts, axis=1, ignore_unknown_divisions=True) if parts[1:] else parts[0]
    frame = joined[[str(key) for key in range(len(columns))]]
    # Optimising may merge partitions, so it comes before they are counted.
    fused = frame.optimize()
    try:
        starts = [0, *accumulate(fused.map_partitions(len).compute())]
    except ValueError as error:
        raise InputError(f"The Dask inputs cannot be read side by side: {error}") from error
    cut = delayed(partial(_cut, roles))
    partitions = [cut(*pair) for pair in zip(fused.to_delayed(), starts, strict=False)]
    return Table(roles, ClusterBlocks(partitions), deliver=partial(_lazy_outputs, roles, frame))


def _cut(roles: Roles, partition: pd.DataFrame, start: int) -> list[Block]:
    return roles.cut(columns_of(partition, "column").vectors, start)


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


def _lazy_outputs(roles: Roles, frame: dd.DataFrame, wanted: Outputs) -> Any:
    """With the index and partitions of the input, so that it can be assigned to the input."""
    names = list(wanted.names)

    def outputs(partition: pd.DataFrame) -> pd.DataFrame:
        start = partition["row"].iloc[0] if len(partition) else 0
        blocks = _cut(roles, partition.drop(columns="row"), start)
        values = np.hstack([np.empty((len(names), 0)), *map(wanted.compute, blocks)])
        return pd.DataFrame(values.T, index=partition.index, columns=names)

    rows = frame.assign(row=1)["row"].cumsum() - 1 if wanted.by_position else 0
    result = frame.assign(row=rows).map_partitions(outputs, meta=dict.fromkeys(names, "float64"))
    return result[names[0]] if len(names) == 1 else result
