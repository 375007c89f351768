"""The rows of a table by group: which groups there are, their sums, their order, and JSON."""

import math
from dataclasses import fields
from typing import Any

import numpy as np
import polars as pl

from concilia.engine.block import Block
from concilia.engine.cells import Cells, Index
from concilia.engine.kernels import Floats, Ints
from concilia.inputs.dataset import Dataset


def group_names(data: Dataset) -> tuple[str, ...]:
    return data.grouping.names if data.inputs.grouping else ("everyone",)


def cells_of(block: Block) -> tuple[Index, int]:
    """Each row's cell, and the number of cells. Without groups there is one."""
    if block.cell is None:
        return np.zeros(block.rows, np.int32), 1
    return block.cell, len(block.cells)


def to_groups(block: Block, by_cell: Floats, cells: Ints | None = None) -> Floats:
    """Add up (sums, cells) to (sums, groups). `cells` numbers the columns, if they are not all."""
    if block.cell is None:
        return by_cell
    if cells is None:
        return block.cells.totals(by_cell)
    return Cells(block.cells.codes.take(cells, axis=1), block.cells.layout).totals(by_cell)


def as_builtins(result: Any) -> dict[str, Any]:
    """A dataclass's public fields for JSON: a table as a list of rows, and infinity as None."""

    def plain(value: Any) -> Any:
        if isinstance(value, pl.DataFrame):
            value = value.to_dicts()
        elif hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    names = [field.name for field in fields(result) if not field.name.startswith("_")]
    return {name: plain(getattr(result, name)) for name in names}
