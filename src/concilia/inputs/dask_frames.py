"""A table from the partitions of Dask frames, and predictions that stay distributed."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr._expr import are_co_aligned
from dask.delayed import delayed

from concilia.engine.block import Block
from concilia.engine.dask_blocks import DaskBlocks
from concilia.errors import InputError
from concilia.inputs.columns import LazyColumn, by_frame, columns_of
from concilia.inputs.table import Outputs, Roles, Table


def dask_table(roles: Roles, columns: Sequence[LazyColumn]) -> Table:
    parts = [
        frame[[]].assign(**{key: frame[name] for key, name in picked})
        for frame, picked in by_frame(columns)
    ]
    if len({part.npartitions for part in parts}) > 1:
        raise InputError("The Dask inputs are partitioned differently. Take them from one frame.")
    # Unlike `dd.concat`, this keeps the result tied to its input, so `assign` shuffles nothing.
    joined = (
        dd.map_partitions(_side_by_side, *parts, align_dataframes=False) if parts[1:] else parts[0]
    )
    frame = joined[[str(key) for key in range(len(columns))]]
    # Optimising may merge partitions, so it comes before they are counted.
    fused = frame.optimize()
    try:
        starts = [0, *accumulate(fused.map_partitions(len).compute())]
    except ValueError as error:
        raise InputError(f"The Dask inputs cannot be read side by side: {error}") from error
    cut = delayed(partial(_cut, roles))
    partitions = [cut(*pair) for pair in zip(fused.to_delayed(), starts, strict=False)]

    def lazy_result(wanted: Outputs) -> Any:
        _check_one_source(parts)
        return _lazy_outputs(roles, frame, wanted)

    return Table(roles, DaskBlocks(partitions), lazy_result=lazy_result)


def _side_by_side(*partitions: pd.DataFrame) -> pd.DataFrame:
    if not all(other.index.equals(partitions[0].index) for other in partitions[1:]):
        raise ValueError("their indexes differ. Take them from one frame.")
    return pd.concat(partitions, axis=1)


def _check_one_source(parts: Sequence[dd.DataFrame]) -> None:
    """Dask lines up a result of several sources by its index, which each partition may repeat."""
    divided_alike = parts[0].known_divisions and len({part.divisions for part in parts}) == 1
    if not (divided_alike or are_co_aligned(*(part.expr for part in parts))):
        raise InputError(
            "The Dask inputs come from different frames, so the result could not be lined up with "
            "either. Take them from one frame, or give both the same sorted index with set_index."
        )


def _cut(roles: Roles, partition: pd.DataFrame, start: int) -> list[Block]:
    return roles.cut(columns_of(partition, "column").vectors, start)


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
    return result[names[0]] if wanted.is_vector else result
