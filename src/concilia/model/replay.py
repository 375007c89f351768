"""Run a fitted model on new rows, checking them in the same pass."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from concilia.engine.block import Block, is_row_major
from concilia.engine.forks import check_polars_runs
from concilia.engine.kernels import Floats, floats
from concilia.errors import DataWarning, InputError, listing
from concilia.groups.factors import factorize
from concilia.groups.grouping import SMALL_GROUP
from concilia.inputs.refusals import check_finite, check_not_classes, check_scores
from concilia.inputs.rounding import clipped, needs_clipping
from concilia.inputs.schema import Inputs
from concilia.inputs.survey import Complements, as_numbers, score_columns
from concilia.inputs.table import PREDICTION, Outputs, Roles, Table, bind
from concilia.model.fitted import Model
from concilia.stats.ranges import Ranges

# Writes a block's outputs into `out[0]`, `out[1]`, ..., each a contiguous vector of its rows.
Fill = Callable[[Block, Floats], bool | None]


class Seen(NamedTuple):
    rows: int
    complements: Complements | None  # None in an empty block.
    unseen_rows: int
    unseen_in: list[str]
    ranges: Ranges | None = None  # None where the scores are known to be fine.


class UnseenLevelWarning(DataWarning):
    """Some rows have a level of a group column that the fit never saw."""

    def __init__(self, rows: int, columns: Iterable[str]) -> None:
        self.rows, self.columns = rows, list(dict.fromkeys(columns))
        super().__init__(rows, self.columns)

    def __str__(self) -> str:
        return (
            f"{self.rows:,} {'row has' if self.rows == 1 else 'rows have'} a group level that the "
            f"fit did not see, in {listing(self.columns)}. Such rows get the corrections of their "
            f"other groups. A saved model also forgets {SMALL_GROUP} that it does not correct."
        )


def replay(
    table: Table,
    inputs: Inputs,
    fill: Fill,
    outputs: Sequence[str],
    by_position: bool = False,
    checks_scores: bool = False,
) -> Any:
    """An array of shape (rows,) or (rows, outputs); for a lazy input, a lazy result of its kind.

    With `checks_scores`, `fill` takes any scores and returns whether all were within the bounds.
    That saves reading them once more, which counts when the model is simple.
    """
    roles = table.roles
    wanted = Outputs(outputs, partial(compute, roles, inputs, fill, len(outputs)), by_position)
    if table.lazy_result is not None:
        check_new_rows(table, inputs)
        return table.lazy_result(wanted)
    assert table.rows is not None
    out = np.empty((len(outputs), table.rows))

    def run(raw: Block) -> Seen:
        block, seen = prepare(roles, inputs, raw)
        own = out[:, block.start : block.start + block.rows]
        if checks_scores and fill(block, own) and not (seen.complements and seen.complements.runs):
            return seen
        ranges = Ranges.of(score_columns(block))
        if needs_clipping(ranges, inputs.score_bounds):
            fill(clipped(inputs.score_bounds, block), own)
        elif not checks_scores and not ranges.outside(
            inputs.score_bounds.low, inputs.score_bounds.high
        ):
            fill(block, own)
        return seen._replace(ranges=ranges)

    _refuse_or_warn(table, inputs, table.blocks.sum(run))
    return out[0] if wanted.is_vector else out.T


def predict(model: Model[Any], table: Table) -> Any:
    return replay(table, model.inputs, model.fill, model.outputs, checks_scores=model.checks_scores)


def expression(model: Model[Any], columns: Mapping[str, str]) -> pl.Expr:
    """`columns` maps the names that the fit used to those of the frame, where they differ."""
    names = list(dict.fromkeys([*model.inputs.models, *model.inputs.attributes]))
    for name in columns.keys() - set(names):
        raise InputError(f"The fit used no column {name!r}. It used {listing(names)}.")
    schema = dict.fromkeys(model.outputs, pl.Float64)

    def predictions(batch: pl.Series) -> pl.Series:
        values = np.empty((0, len(schema)))
        if len(batch):
            given = {column.name: column for column in batch.struct.unnest()}
            values = predict(model, bind(given, like=model.inputs)).reshape(len(batch), -1)
        frame = pl.DataFrame(list(values.T), schema)
        return frame.to_struct() if model.outputs != (PREDICTION,) else frame.to_series()

    inputs = pl.struct(pl.selectors.by_name(columns.get(name, name)).alias(name) for name in names)
    kind = pl.Struct(schema) if model.outputs != (PREDICTION,) else pl.Float64
    return inputs.map_batches(predictions, kind, is_elementwise=True).alias(PREDICTION)


def explain(model: Model[Any], table: Table, row: int) -> pl.DataFrame:
    def pick(block: Block) -> list[Block]:
        place = row - block.start
        return [block.take(np.array([place]))] if 0 <= place < block.rows else []

    check_polars_runs()
    check_new_rows(table, model.inputs)
    if not (found := table.blocks.sum(pick)):
        raise InputError(f"The input has no row {row}, counting from 0.")
    return model.explain(
        clipped(model.inputs.score_bounds, prepare(table.roles, model.inputs, found[0])[0])
    )


def check_new_rows(table: Table, inputs: Inputs) -> None:
    roles = table.roles

    def look(raw: Block) -> Seen:
        block, seen = prepare(roles, inputs, raw)
        return seen._replace(ranges=Ranges.of(score_columns(block)))

    _refuse_or_warn(table, inputs, table.blocks.sum(look))


def compute(roles: Roles, inputs: Inputs, fill: Fill, outputs: int, raw: Block) -> Floats:
    """The (outputs, rows) array for a block of rows that are known to be valid."""
    out = np.empty((outputs, raw.rows))
    if raw.rows:
        fill(clipped(inputs.score_bounds, prepare(roles, inputs, raw)[0]), out)
    return out


def prepare(roles: Roles, inputs: Inputs, raw: Block) -> tuple[Block, Seen]:
    """The block as the fit's kernels take it, and what was seen in it."""
    block = as_numbers(roles.for_scores(), None, raw)[0]
    unseen: list[Any] = [0, []]
    if inputs.grouping.attributes:
        factors = tuple(map(factorize, block.attributes[: len(inputs.attributes)]))
        block, *unseen = inputs.grouping.place(block.replace(attributes=factors))
    scores = block.scores() if is_row_major(block.raw_scores) else [*map(floats, block.raw_scores)]
    block = block.replace(raw_scores=scores)
    complements = Complements.of(score_columns(block)) if block.rows else None
    return block, Seen(block.rows, complements, *unseen)


def _refuse_or_warn(table: Table, inputs: Inputs, seen: Seen | None) -> None:
    if seen is None:
        raise InputError("The input is empty: it has no rows.")
    if seen.ranges is not None:
        check_finite(table, seen.ranges)
        check_scores(table, seen.ranges, inputs.score_bounds)
        if inputs.target == "mean" and seen.complements:
            check_not_classes(inputs.models, seen.ranges, seen.rows, seen.complements)
    if seen.unseen_rows:
        warnings.warn(UnseenLevelWarning(seen.unseen_rows, seen.unseen_in), stacklevel=6)
