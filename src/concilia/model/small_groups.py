"""A model without the names of its small groups, each of which may be one known person."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct, structs

from concilia.errors import InputError
from concilia.groups.attributes import Attribute
from concilia.groups.factors import factorize
from concilia.groups.grouping import SMALL_GROUP, Grouping
from concilia.model.fitted import Model


def with_small_groups_unnamed(model: Model[Any]) -> Model[Any]:
    """For showing: it predicts the same, and calls each small group by a number."""
    grouping, numbers = model.inputs.grouping, count(1)
    groups = tuple(
        structs.replace(group, name=f"{SMALL_GROUP} (no. {next(numbers)})")
        if group.small
        else group
        for group in grouping.groups
    )
    return _with(model, structs.replace(grouping, groups=groups), model.steps)


def without_unused_small_groups(model: Model[Any]) -> Model[Any]:
    """For saving: it predicts the same, and knows a small group only if it corrects it."""
    grouping, corrected = model.inputs.grouping, set[int]()

    def note(group: int) -> int:
        corrected.add(group)
        return group

    _renumbered(model.steps, note)
    kept = {n: g for n, g in enumerate(grouping.groups) if n in corrected or not g.small}
    if len(kept) == len(grouping.groups):
        return model
    attributes, new_level = [], {}
    for attribute in grouping.attributes:
        used = {g.where[attribute.name] for g in kept.values() if attribute.name in g.where}
        levels = _needed_levels(attribute, used)
        attributes.append(_with_levels(attribute, levels))
        new_level[attribute.name] = dict(zip(levels, count()))
    groups = tuple(
        structs.replace(g, where={name: new_level[name][old] for name, old in g.where.items()})
        for g in kept.values()
    )
    steps = _renumbered(model.steps, dict(zip(kept, count())).__getitem__)
    return _with(model, Grouping(tuple(attributes), grouping.depth, groups), steps)


def _needed_levels(attribute: Attribute, used: set[int]) -> list[int]:
    """Those in use, all ranges, and any that would be taken for another, as "01" may for "1"."""
    if attribute.cuts:
        return sorted(used | set(range(len(attribute.cuts) + 1)))
    unused = sorted(set(range(len(attribute.levels))) - used)
    if not used or _is_found_alike(attribute, sorted(used), unused):
        return sorted(used)
    needed = sorted(used)
    for level in unused:
        if not _is_found_alike(attribute, needed, [level]):
            needed = sorted([*needed, level])
    return needed


def _is_found_alike(attribute: Attribute, kept: list[int], dropped: list[int]) -> bool:
    """Whether, with only the `kept` levels, those are found and the `dropped` count as unseen."""
    values = factorize(np.array([attribute.levels[level] for level in kept + dropped], object))
    try:
        found = _with_levels(attribute, kept).encode(values).take(values.codes)
    except InputError:  # As for a word among dates.
        return False
    return bool((found == np.minimum(np.arange(len(found)), len(kept))).all())


def _with_levels(attribute: Attribute, levels: list[int]) -> Attribute:
    return structs.replace(attribute, levels=tuple(attribute.levels[level] for level in levels))


def _renumbered(value: Any, new_number: Callable[[int], int]) -> Any:
    """Steps, or any part of one. A step refers to a group only by a field named `group`."""
    if isinstance(value, tuple):
        return tuple(_renumbered(item, new_number) for item in value)
    if not isinstance(value, Struct):
        return value
    fields = {
        name: new_number(item) if name == "group" else _renumbered(item, new_number)
        for name, item in structs.asdict(value).items()
    }
    return type(value)(**fields)


def _with(model: Model[Any], grouping: Grouping, steps: Any) -> Model[Any]:
    inputs = structs.replace(model.inputs, grouping=grouping)
    return Model(inputs, steps, model.record, model.outputs)
