"""Keep small groups out of what is shown: their figures would give away people's own rows."""

from copy import copy
from dataclasses import replace
from typing import Any

import polars as pl

from concilia.groups.grouping import FEWEST_ROWS_TO_NAME, SMALL_GROUP
from concilia.measure.audit import Audit
from concilia.measure.multiplicity import Multiplicity
from concilia.model.estimator import Estimator, with_model
from concilia.model.small_groups import with_small_groups_unnamed
from concilia.report.document import Document

_IS_LARGE = (pl.col("rows") >= FEWEST_ROWS_TO_NAME) | (pl.col("group") == "everyone")


def large_groups(table: pl.DataFrame) -> pl.DataFrame:
    """Of a table with the columns `group` and `rows`."""
    return table.filter(_IS_LARGE)


def multiplicity_to_show(found: Multiplicity) -> Multiplicity:
    """Without its small groups, and with a note that counts them."""
    table = large_groups(found.table)
    notes = _counted(len(found.table) - len(table), "")
    return replace(found, table=table, notes=(*found.notes, *notes))


def audit_to_show(audit: Audit) -> Audit:
    """The same, and without the small score ranges of larger groups."""
    small = audit.table.filter(~_IS_LARGE)
    notes = _counted(len(small), "")
    if flagged := small["flagged"].sum():
        notes = [f"{notes[0]} Of those, {flagged:,} {'is' if flagged == 1 else 'are'} flagged."]
    ranges = None if audit.ranges is None else large_groups(audit.ranges)
    table = large_groups(audit.table)
    return replace(audit, table=table, ranges=ranges, notes=(*audit.notes, *notes))


def unnamed(estimator: Estimator[Any]) -> Estimator[Any]:
    """A copy whose tables and explanations call each small group by a number."""
    return with_model(copy(estimator), with_small_groups_unnamed(estimator.model_))


def is_unnamed(names: pl.Series) -> pl.Series:
    return names.str.contains(SMALL_GROUP, literal=True)


def without_unnamed(document: Document) -> Document:
    """The document of an `unnamed` estimator, without the rows and sentences on small groups."""
    left_out: set[str] = set()

    def shown(table: Any) -> Any:
        for column in table if isinstance(table, pl.DataFrame) else ():
            if column.name in ("group", "rows") and column.dtype == pl.String:
                small = is_unnamed(column)
                left_out.update(column.filter(small).str.strip_prefix("all but "))
                return table.filter(~small)
        return table

    sections = [
        replace(
            section,
            table=shown(section.table),
            sentences=tuple(one for one in section.sentences if SMALL_GROUP not in one),
        )
        for section in document.sections
    ]
    figures = {name: shown(value) for name, value in document.figures.items()}
    notes = [*document.notes, *_counted(len(left_out), "corrected ")]
    return replace(document, sections=sections, figures=figures, notes=notes)


def _counted(groups: int, kind: str) -> list[str]:
    subject = f"1 {kind}group" if groups == 1 else f"{groups:,} {kind}groups"
    verb = "is" if groups == 1 else "are"
    return [f"{subject} of under {FEWEST_ROWS_TO_NAME} rows {verb} not shown."] if groups else []
