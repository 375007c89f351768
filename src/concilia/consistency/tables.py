"""A model's shifts as the tables that users read."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from concilia.engine.forks import check_polars_runs
from concilia.groups.grouping import Grouping
from concilia.model.fitted import Model
from concilia.model.steps import Shifts, ShiftsInTurn
from concilia.model.steps.shifts import Shift
from concilia.stats.families import FAMILIES


def shift_table(model: Model[Any]) -> pl.DataFrame:
    steps: list[Shifts | ShiftsInTurn] = [*model.steps_of(Shifts), *model.steps_of(ShiftsInTurn)]
    shifts = (shift for step in steps for shift in step.shifts)
    return in_its_unit(by_group(shifts, model.inputs.grouping), model)


def shift_rounds(model: Model[Any]) -> pl.DataFrame:
    """The shifts in their order, if they have one; otherwise no rows."""
    shifts = (shift for step in model.steps_of(ShiftsInTurn) for shift in step.shifts)
    return in_its_unit(_listed(shifts, model.inputs.grouping), model).with_row_index("round", 1)


def by_group(shifts: Iterable[Shift], grouping: Grouping) -> pl.DataFrame:
    """Each shifted group's share and total shift, those that move the most weight first."""
    check_polars_runs()
    return (
        _listed(shifts, grouping)
        .group_by("group", "share", maintain_order=True)
        .sum()
        .sort(pl.col("share") * pl.col("shift") ** 2, descending=True, maintain_order=True)
    )


def in_its_unit(table: pl.DataFrame, model: Model[Any]) -> pl.DataFrame:
    """A shift of the logarithm is shown as the factor that it is."""
    if FAMILIES[model.inputs.family].link != "log":
        return table
    return table.with_columns(pl.col("shift").exp()).rename({"shift": "factor"})


def _listed(shifts: Iterable[Shift], grouping: Grouping) -> pl.DataFrame:
    rows = [(grouping.names[shift.group], shift.share, shift.amount) for shift in shifts]
    return pl.DataFrame(rows, {"group": str, "share": float, "shift": float}, orient="row")
