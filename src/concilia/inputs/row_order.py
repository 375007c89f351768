"""Whether a LazyFrame gives its rows in the same order each time that it runs."""

from typing import Any

import polars as pl


def unordered_step(frame: pl.LazyFrame) -> str | None:
    """The name of a step that leaves the order of the rows to chance, if there is one.

    polars shows a join's options only to plugins, through an interface that may change. Then the
    answer is None.
    """
    try:
        plan = frame._ldf.visit()
        return _unordered_step(frame, plan, plan.get_node())
    except (AttributeError, IndexError, NotImplementedError, TypeError):
        return None


def _unordered_step(frame: pl.LazyFrame, plan: Any, place: int) -> str | None:
    plan.set_node(place)
    inputs = plan.get_inputs()
    try:
        node = plan.view_current_node()
    except NotImplementedError:  # A step that plugins cannot see, such as a Python function.
        node = None
    kind = type(node).__name__
    if kind == "Join" and node.options[0][0] != "AsOf":
        if node.options[5] == "none":
            return "join"
        inputs = {"left": inputs[:1], "right": inputs[1:]}.get(node.options[5], inputs)
    elif kind in ("GroupBy", "Union") and not node.maintain_order:
        return {"GroupBy": "group_by", "Union": "union"}[kind]
    elif kind == "Distinct" and not node.options[2]:
        return "unique"
    steps = (_unordered_step(frame, plan, each) for each in inputs)
    found = next(filter(None, steps), None)
    if found and kind == "Sort" and _tell_rows_apart(frame, node.by_column):
        return None
    return found


def _tell_rows_apart(frame: pl.LazyFrame, keys: list[Any]) -> bool:
    names = list(dict.fromkeys(key.output_name for key in keys))
    if not set(names) <= set(frame.collect_schema().names()):
        return False
    distinct = pl.struct(pl.selectors.by_name(names)).n_unique()
    return bool(frame.select(distinct == pl.len()).collect().item())
