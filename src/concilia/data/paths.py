"""A path in place of a frame: read the columns that the call names, and stream a large file."""

import os
from typing import Any

from concilia.data.files import open_file
from concilia.data.inputs import Inputs


def read_path(
    path: str | os.PathLike[str], single: dict[str, Any], groups: Any, like: Inputs | None
) -> tuple[Any, dict[str, Any], Any]:
    """The frame, and the other arguments with their names spelt as the file spells them."""
    named = {role: value for role, value in single.items() if isinstance(value, str)}
    attributes = [groups] if isinstance(groups, str) else groups
    by_name = isinstance(attributes, list | tuple) and all(isinstance(a, str) for a in attributes)
    attributes = list(attributes) if by_name else []
    models = list(like.models) if like is not None and like.named else []
    if like is not None and groups is None:
        attributes = list(like.attributes)

    file = open_file(path, [*named.values(), *attributes, *models])
    named = {role: file.only(name) for role, name in named.items()}
    spelling = {own: typed for typed in [*models, *attributes] for own in file.match(typed)}
    attributes = [own for typed in attributes for own in file.match(typed)]
    others = [name for name in file.columns if name not in (*named.values(), *attributes)]
    models = [file.only(name) for name in models] or others
    frame = file.read(models, list(named.values()), attributes).frame
    if like is not None:
        return frame.rename(spelling), single | named, None if by_name else groups
    return frame, single | named, attributes if by_name else groups
