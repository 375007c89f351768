"""A measure's result as builtins, for JSON."""

import math
from dataclasses import fields
from typing import Any, NamedTuple

import polars as pl


class Summary(NamedTuple):
    mean: float
    std: float
    min: float
    max: float


def as_builtins(result: Any) -> dict[str, Any]:
    """A dataclass's public fields for JSON: a table as a list of rows, and infinity as None."""

    def plain(value: Any) -> Any:
        if isinstance(value, pl.DataFrame):
            value = value.to_dicts()
        elif isinstance(value, Summary):
            value = value._asdict()
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    names = [field.name for field in fields(result) if not field.name.startswith("_")]
    return {name: plain(getattr(result, name)) for name in names}
