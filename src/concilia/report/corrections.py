"""The section that shows a table of corrections by group."""

import polars as pl

from concilia.report import charts
from concilia.report.charts import Series
from concilia.report.document import Section


def corrections_section(table: pl.DataFrame, text: str, values: pl.Series, axis: str) -> Section:
    chart = charts.dots("Corrections", table["group"].to_list(), [Series("", values)], axis)
    return Section("Corrections by group", text, (chart,), table, in_terminal=True)


def shifts_section(table: pl.DataFrame) -> Section:
    text = "A shift is added to the score of everyone in the group."
    return corrections_section(table, text, table["shift"], "shift")
