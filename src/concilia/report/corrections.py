"""The section that shows a table of corrections by group."""

from typing import Any

import polars as pl

from concilia.model.fitted import Model
from concilia.model.steps import Shifts
from concilia.report import charts
from concilia.report.charts import Series
from concilia.report.document import Section
from concilia.report.small_groups import is_unnamed
from concilia.stats.families import FAMILIES
from concilia.stats.links import SCALE_NAMES


def corrections_section(table: pl.DataFrame, text: str, values: pl.Series, axis: str) -> Section:
    named = ~is_unnamed(table["group"])
    groups = table["group"].filter(named).to_list()
    chart = charts.dots("Corrections", groups, [Series("", values.filter(named))], axis)
    return Section("Corrections by group", text, (chart,), table, in_terminal=True)


def factors_section(table: pl.DataFrame, text: str) -> Section:
    return corrections_section(table, text, table["factor"] - 1, "factor − 1")


def shifts_section(table: pl.DataFrame, model: Model[Any]) -> Section:
    if FAMILIES[model.inputs.family].link == "log":
        return factors_section(
            table, "The score of everyone in the group is multiplied by a factor."
        )
    scale = next((SCALE_NAMES[step.link] for step in model.steps_of(Shifts)), "score")
    text = f"A shift is added to the {scale} of everyone in the group."
    return corrections_section(table, text, table["shift"], "shift")
