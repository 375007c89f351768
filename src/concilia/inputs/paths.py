"""A path in place of a frame: read the columns that the call names, and stream a large file."""

import os
import warnings
from typing import Any

from concilia.engine.forks import check_polars_runs
from concilia.errors import DataWarning
from concilia.files.table_file import open_file
from concilia.inputs.schema import Inputs


def read_path(
    path: str | os.PathLike[str],
    single: dict[str, Any],
    several: dict[str, Any],
    like: Inputs | None,
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The frame, and the other arguments with their names spelt as the frame spells them."""
    check_polars_runs()
    named = {role: value for role, value in single.items() if isinstance(value, str)}
    lists = {role: [v] if isinstance(v, str) else v for role, v in several.items() if _is_names(v)}
    models = list(like.models) if like is not None and like.models_named else []
    if like is not None and several["group"] is None:
        lists["group"] = list(like.attributes)
    typed = [name for names in lists.values() for name in names]

    file = open_file(path, [*named.values(), *typed, *models])
    named = {role: file.only(name) for role, name in named.items()}
    own = {role: [c for name in names for c in file.match(name)] for role, names in lists.items()}
    groups, covariates = own.get("group", []), own.get("covariate", [])
    others = [name for name in file.named if name not in (*named.values(), *groups, *covariates)]
    frame = file.read(models or others, list(named.values()), groups, covariates=covariates).frame
    if note := file.guessed_encoding:
        warnings.warn(note, DataWarning, stacklevel=4)
    if like is not None:  # The fit's spelling, which the file need not share.
        frame = frame.rename({file.only(name): name for name in [*models, *typed]})
        return frame, single, several | {role: names or None for role, names in lists.items()}
    return frame, single | named, several | own


def _is_names(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and all(isinstance(name, str) for name in value)
