"""The rules for input that a survey can show to be broken, and the errors that say where."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats
from concilia.errors import InputError, listing
from concilia.inputs.labels import check_classes
from concilia.inputs.rounding import tolerated
from concilia.inputs.survey import Complements, Survey, as_numbers, numeric_names
from concilia.inputs.table import EXPOSURE, Table
from concilia.stats.bounds import Bounds
from concilia.stats.ranges import Ranges, Span


def check_finite(table: Table, ranges: Ranges, pos_label: Any = None) -> None:
    for column in ranges.outside(-np.inf, np.inf)[:1]:
        what = "missing, NaN or infinite"
        raise InputError(bad_rows(table, column, lambda v: ~np.isfinite(v), what, pos_label))


def check_size(table: Table, ranges: Ranges, largest: float, pos_label: Any = None) -> None:
    for column in ranges.outside(-largest, largest)[:1]:
        found = bad_rows(table, column, lambda v: abs(v) > largest, "huge", pos_label)
        raise InputError(f"{found} The limit is {largest:g}: use a larger unit.")


def check_scores(table: Table, scores: Ranges, bounds: Bounds, pos_label: Any = None) -> None:
    rule = f"Values outside the bounds {bounds} are not allowed."
    if bounds == Bounds(0, 1):
        rule = (
            "Scores outside [0, 1] are not probabilities: convert logits or percentages. Only a "
            'consensus and the calibrators can do that, when fitted with `family="binomial"`.'
        )
    _check_within(table, scores, 0, Bounds(*tolerated(bounds)), rule, pos_label)


def check_labels(table: Table, span: Span, bounds: Bounds, family: str) -> None:
    rule = f"Labels outside {bounds} are not allowed, with these bounds and the {family} family."
    ends = Ranges(np.array([span.low]), np.array([span.high]))
    _check_within(table, ends, len(table.roles.models), bounds, rule)


def _check_within(
    table: Table, ranges: Ranges, first: int, bounds: Bounds, rule: str, pos_label: Any = None
) -> None:
    """The `ranges` are those of the numeric columns from the `first` on."""

    def is_outside(values: Floats) -> Any:
        return (values < bounds.low) | (values > bounds.high)

    for column in ranges.outside(bounds.low, bounds.high)[:1]:
        # Scores, which come first, have had their allowance for rounding.
        if first and column not in ranges.outside(bounds.low - 1e-6, bounds.high + 1e-6):
            rule = f"That is only rounding: clip them to {bounds}."
        found = bad_rows(table, first + column, is_outside, "out-of-range", pos_label)
        raise InputError(f"{found} {rule}")


def check_exposure(table: Table, ranges: Ranges) -> None:
    """For a table in numbers. A row without exposure can have no total."""
    roles = table.roles
    column = len(ranges.low) - len(roles.extras) + list(roles.extras).index(EXPOSURE)
    name = roles.extras[EXPOSURE]
    if ranges.low[column] < 0:
        raise InputError(bad_rows(table, column, lambda v: v < 0, "negative exposure"))
    if ranges.high[column] == 0:
        raise InputError(f"Every exposure in {name!r} is zero.")
    if ranges.low[column] == 0:
        unexposed = table.with_roles(_only_unexposed_labels)
        if unexposed.blocks.sum(lambda block: np.count_nonzero(block.labels())):
            found = bad_rows(unexposed, len(roles.models), lambda v: v != 0, "non-zero")
            raise InputError(f"Where {name!r} is zero, {found} Those have no rate: leave them out.")


def _only_unexposed_labels(block: Block) -> Block:
    return block.replace(raw_labels=block.labels() * (block.extra(EXPOSURE) == 0))


def check_roles(table: Table, models: tuple[int, int | None], labelled: bool) -> None:
    count, (fewest, most) = len(table.roles.models), models
    if labelled and table.roles.label is None:
        raise InputError("The labels `y` are needed.")
    if count < fewest:
        raise InputError(f"At least {fewest} models are needed, one a column; {count} was given.")
    if most is not None and count > most:
        excess = f"{count} model columns were given, but the limit here is {most}."
        hint = " Pass one model, and of a predict_proba matrix only the positive class."
        raise InputError(excess + hint if most == 1 else excess)


def check_values(table: Table, survey: Survey, pos_label: Any) -> None:
    roles, ranges = table.roles, survey.ranges
    count = len(roles.models)
    if roles.label is not None:
        check_classes(roles.label, survey.classes, pos_label)
    check_finite(table, ranges, pos_label)
    column = count + (roles.label is not None)
    check_size(table, ranges[:column], 1e100, pos_label)  # Weighted squares are summed.
    if roles.weight is not None:
        if ranges.low[column] < 0:
            raise InputError(bad_rows(table, column, lambda v: v < 0, "negative weight", pos_label))
        if ranges.high[column] == 0:
            raise InputError(f"Every weight in {roles.weight!r} is zero.")


def check_not_classes(
    names: Sequence[str], scores: Ranges, rows: int, complements: Complements
) -> None:
    for start, stop in sorted(complements.runs):
        # Constant columns, or a few rows, can add up to one by chance.
        if rows >= 10 and (scores.low < scores.high)[start:stop].any():
            raise InputError(
                f"The model columns {listing(names[start:stop])} sum to one in every row, as those "
                "of a predict_proba matrix do. Pass one column for each model: its probability of "
                "the positive class."
            )


def bad_rows(
    table: Table, column: int, is_bad: Callable[[Floats], Any], what: str, pos_label: Any = None
) -> str:
    """A sentence that names a numeric column, counts its bad rows and points to the first."""
    roles, offset = table.roles, table.roles.first_row

    def find(raw: Block) -> tuple[int, list[tuple[int, float]]]:
        values = floats(as_numbers(roles, pos_label, raw)[0].numeric_pieces()[column])
        rows = np.flatnonzero(is_bad(values))
        return len(rows), [(offset + raw.start + row, values[row]) for row in rows[:1]]

    count, firsts = table.blocks.sum(find)
    row, value = firsts[0]
    name, values = numeric_names(roles)[column], "value" if count == 1 else "values"
    first = f"the first ({value:.12g}) in row {row} (from {offset})"
    return f"{name!r} has {count:,} {what} {values}, {first}."
