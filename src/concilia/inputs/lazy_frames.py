"""Blocks from a polars LazyFrame, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from concilia.engine.block import Block, Piece
from concilia.engine.passes import block_rows
from concilia.engine.streams import StreamBlocks
from concilia.errors import InputError
from concilia.inputs.columns import LazyColumn, by_frame
from concilia.inputs.table import Outputs, Roles, Table


def stream_table(roles: Roles, columns: Sequence[LazyColumn]) -> Table:
    parts = [
        frame.select(pl.selectors.by_name(name).alias(key) for key, name in picked)
        for frame, picked in by_frame(columns)
    ]
    joined = pl.concat(parts, how="horizontal")
    frame = joined.select(map(str, range(len(columns))))
    blocks = StreamBlocks(_Batches(frame, block_rows(len(roles.models))), partial(_load, roles))
    return Table(roles, blocks, lazy_result=partial(_lazy_outputs, roles, frame))


@dataclass(frozen=True)
class _Batches:
    """Each pass runs the query again."""

    frame: pl.LazyFrame
    rows: int

    def __iter__(self) -> Iterator[tuple[int, pl.DataFrame]]:
        start = 0
        try:
            for batch in self.frame.collect_batches(chunk_size=self.rows, engine="streaming"):
                yield start, batch
                start += len(batch)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"The input cannot be read: {str(error).splitlines()[0]}") from error


def _load(roles: Roles, item: tuple[int, pl.DataFrame]) -> Block:
    start, batch = item
    pieces: list[Piece] = batch.get_columns()
    for place in range(len(pieces) - len(roles.attributes)):
        if pieces[place].dtype.is_float() or pieces[place].dtype.is_integer():
            pieces[place] = pieces[place].to_numpy()
    return roles.assemble(start, pieces[: len(roles.models)], pieces[len(roles.models) :])


def _lazy_outputs(roles: Roles, frame: pl.LazyFrame, wanted: Outputs) -> pl.LazyFrame:
    schema = dict.fromkeys(wanted.names, pl.Float64)

    def outputs(batch: pl.DataFrame) -> pl.DataFrame:
        if batch.is_empty():
            return pl.DataFrame(schema=schema)
        blocks = roles.cut(batch.drop("row").get_columns(), batch["row"][0])
        return pl.DataFrame(
            list(np.hstack([wanted.compute(block) for block in blocks])), schema=schema
        )

    return frame.with_row_index("row").map_batches(
        outputs,
        schema=schema,
        streamable=True,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )
