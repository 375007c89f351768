"""Blocks from a polars LazyFrame, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from concilia.engine.block import Block, Piece
from concilia.engine.forks import check_polars_runs
from concilia.engine.passes import block_rows
from concilia.engine.streams import StreamBlocks
from concilia.errors import InputError
from concilia.inputs.columns import LazyColumn, by_frame
from concilia.inputs.row_order import unordered_step
from concilia.inputs.table import Outputs, Roles, Table


def stream_table(roles: Roles, columns: Sequence[LazyColumn]) -> Table:
    check_polars_runs()
    sources = by_frame(columns)
    if len(sources) > 1:
        advice = "Pass one frame, and name its columns for the other arguments"
        for source, _ in sources:
            _check_order(source, "the columns of separate arguments", advice)
    parts = [
        frame.select(pl.selectors.by_name(name).alias(key) for key, name in picked)
        for frame, picked in sources
    ]
    joined = pl.concat(parts, how="horizontal")
    frame = joined.select(map(str, range(len(columns))))
    blocks = StreamBlocks(_Batches(frame, block_rows(len(roles.models))), partial(_load, roles))

    def lazy_result(wanted: Outputs) -> pl.LazyFrame:
        advice = "For predictions, write rows.with_columns(model.to_expr())"
        _check_order(sources[0][0], "the results with the rows", advice)
        return _lazy_outputs(roles, frame, wanted)

    return Table(roles, blocks, lazy_result=lazy_result)


def _check_order(frame: pl.LazyFrame, what: str, advice: str) -> None:
    if step := unordered_step(frame):
        raise InputError(
            f"After a {step}, a LazyFrame gives its rows in another order each time, so nothing "
            f"could line up {what}. {advice}. Or give the {step} its maintain_order, sort by a "
            "unique key, or collect the frame."
        )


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
