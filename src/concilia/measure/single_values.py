"""Whole numbers may be codes, so the audit of a column that was cut also looks at each value."""

import numpy as np
import polars as pl

from concilia.groups.grouping import FEWEST_ROWS_TO_NAME, Grouping


def far_off(
    values: pl.DataFrame, by_value: Grouping, table: pl.DataFrame, cut: Grouping
) -> list[str]:
    """The flagged groups among `values` for which their range's row of `table` does not speak.

    A range speaks for a value if it is flagged too, with an error inside the value's interval.
    """
    (attribute,) = by_value.attributes
    ranges = next(a for a in cut.attributes if a.name == attribute.name)
    range_of = {
        attribute.describe(code): ranges.describe(int(np.searchsorted(ranges.cuts, float(level))))
        for code, level in enumerate(attribute.levels)
        if level is not None
    }
    errors = dict(table.filter("flagged")["group", "error"].rows())
    flagged = values.filter("flagged", pl.col("rows") >= FEWEST_ROWS_TO_NAME)
    return [
        name
        for name, low, high in flagged["group", "low", "high"].rows()
        if name in range_of and not low <= errors.get(range_of[name], np.nan) <= high
    ]
