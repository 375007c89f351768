"""Groups: everyone, each level of each attribute, and their intersections up to a depth."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import combinations
from math import comb, prod

import numpy as np
from msgspec import Struct, structs

from concilia.engine.block import Block
from concilia.engine.cells import Cells, Layout
from concilia.engine.kernels import Floats, Ints
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups.attributes import MOST_GROUPS, Attribute, Tally, by_value
from concilia.groups.factors import Factor, multipliers, number_keys

FEWEST_ROWS_TO_NAME = 10  # In what is printed or saved.
SMALL_GROUP = f"a group of under {FEWEST_ROWS_TO_NAME} rows"
_MOST_SLOTS = 1 << 24
_QUOTED_VALUES = re.compile(r"""['"].*['"]""")


class Group(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    where: dict[str, int]  # The level that a member has in each of these attributes.
    small: bool = False  # Whether it had too few rows in the fit to be named.


class Grouping(Struct, frozen=True, dict=True):
    """The groups that had rows in a fit, term by term. Group 0 is everyone."""

    attributes: tuple[Attribute, ...] = ()
    depth: int = 0
    groups: tuple[Group, ...] = (Group("everyone", {}),)

    def __post_init__(self) -> None:
        if self._slots[:1].tolist() != [0] or (np.diff(self._slots) <= 0).any():
            raise ValueError("the groups are not in order")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.groups)

    @cached_property
    def layout(self) -> Layout:
        every = self._every_slot
        group_of_slot = np.full(every.groups, len(self.groups), np.int32)
        group_of_slot[self._slots] = np.arange(len(self.groups))
        return Layout(
            every.attributes, every.strides, every.offsets, group_of_slot, len(self.groups)
        )

    @cached_property
    def term_of_group(self) -> Ints:
        return np.searchsorted(self.layout.offsets, self._slots, side="right") - 1

    @cached_property
    def order_of_group(self) -> Ints:
        """How many attributes define each group: 0 for everyone, 2 for an intersection of two."""
        return np.count_nonzero(self.layout.strides, axis=1)[self.term_of_group]

    def discreet(self, note: str) -> str:
        """A note on a column's values, without them if one is the level of a small group."""
        levels = {attribute.name: attribute.levels for attribute in self.attributes}
        for group in self.groups:
            if group.small and len(group.where) == 1:
                ((name, level),) = group.where.items()
                if repr(name) in note and repr(levels[name][level]) in note:
                    before, column, after = note.partition(repr(name))
                    return before + column + _QUOTED_VALUES.sub("rare values", after)
        return note

    def place(self, block: Block) -> tuple[Block, int, list[str]]:
        """The block with its rows in cells, and the rows and attributes with a level not seen."""
        placed = _place(self.attributes, self.layout, block)
        unseen, names = np.zeros(len(placed.cells), bool), []
        for attribute, codes in zip(self.attributes, placed.cells.codes, strict=True):
            if (new := codes == len(attribute.levels)).any():
                unseen |= new
                names.append(attribute.name)
        return placed, int(np.count_nonzero(unseen[placed.cell])) if names else 0, names

    @cached_property
    def _every_slot(self) -> Layout:
        return _every_slot(self.attributes, self.depth)

    @cached_property
    def _slots(self) -> Ints:
        terms = {
            frozenset(strides): (offset, strides)
            for offset, strides in _terms(self.attributes, self._every_slot)
        }
        levels = {attribute.name: len(attribute.levels) for attribute in self.attributes}
        slots = []
        for group in self.groups:
            slot, strides = terms.get(frozenset(group.where), (0, {}))
            for name, level in group.where.items():
                if not strides or not 0 <= level < levels[name]:
                    raise ValueError("the groups do not match their attributes")
                slot += level * strides[name]
            slots.append(slot)
        return np.array(slots)


def learn_groups(
    attributes: tuple[Attribute, ...], depth: int, blocks: Blocks
) -> tuple[Grouping, Blocks, Floats]:
    """The groups, the blocks with their rows in cells, and each group's weight."""
    depth = min(depth, len(attributes))
    every = _every_slot(attributes, depth)

    def place_and_weigh(block: Block) -> tuple[Block, tuple[Floats, Floats]]:
        placed = _place(attributes, every, block)
        stored = placed.replace(cells=placed.cells.without_layout())
        weights = rows = placed.sum_by_group(block.weights())
        if block.raw_weights is not None:
            rows = placed.sum_by_group(np.sign(block.weights()))
        return stored, (weights, rows)

    placed, (weights, rows) = blocks.filter(place_and_weigh)
    slots = np.flatnonzero(weights)
    if len(slots) > MOST_GROUPS:
        raise _too_many_groups(attributes, depth)
    groups = tuple(
        structs.replace(group, small=True) if group.where and size < FEWEST_ROWS_TO_NAME else group
        for group, size in zip(groups_in_slots(attributes, depth, slots), rows[slots], strict=True)
    )
    grouping = Grouping(attributes, depth, groups)
    return grouping, placed.map(partial(_with_layout, grouping.layout)), weights[slots]


def learn_single_values(
    attributes: Sequence[Attribute], tallies: Sequence[Tally], blocks: Blocks
) -> tuple[tuple[Grouping, Blocks, Floats], ...]:
    """As `learn_groups`, for each column of whole numbers that was cut: a group for each value."""

    def only(column: int, block: Block) -> Block:
        return block.replace(attributes=(block.attributes[column],))

    return tuple(
        learn_groups((uncut,), 1, blocks.map(partial(only, column)))
        for column, uncut in enumerate(map(by_value, attributes, tallies))
        if uncut is not None
    )


def groups_in_slots(attributes: Sequence[Attribute], depth: int, slots: Ints) -> tuple[Group, ...]:
    every = _every_slot(attributes, depth)
    terms = _terms(attributes, every)
    words = {a.name: list(map(a.describe, range(len(a.levels)))) for a in attributes}
    term_of_slot = np.searchsorted(every.offsets, slots, side="right") - 1
    groups = []
    for term, slot in zip(term_of_slot.tolist(), slots.tolist(), strict=True):
        offset, strides = terms[term]
        rest, where, parts = slot - offset, {}, []
        for name, stride in strides.items():
            where[name], rest = divmod(rest, stride)
            parts.append(words[name][where[name]])
        groups.append(Group(" and ".join(parts) or "everyone", where))
    return tuple(groups)


def _terms(attributes: Sequence[Attribute], layout: Layout) -> list[tuple[int, dict[str, int]]]:
    """Each term's first slot, and the stride of each of its attributes."""
    terms = zip(
        layout.offsets.tolist(), layout.attributes.tolist(), layout.strides.tolist(), strict=False
    )
    return [
        (offset, {attributes[c].name: s for c, s in zip(columns, strides, strict=True) if s})
        for offset, columns, strides in terms
    ]


def _with_layout(layout: Layout, block: Block) -> Block:
    return block.replace(cells=block.cells.with_layout(layout))


def _place(attributes: Sequence[Attribute], layout: Layout, block: Block) -> Block:
    factors: tuple[Factor, ...] = block.attributes
    levels = [attribute.encode(f) for attribute, f in zip(attributes, factors, strict=True)]
    keys = np.zeros(block.rows, np.uint64)
    for factor, level, multiplier in zip(factors, levels, multipliers(len(levels)), strict=True):
        keys += (level.astype(np.uint64) * multiplier).take(factor.codes)
    cell, first_rows = number_keys(keys)
    codes = [level.take(f.codes.take(first_rows)) for f, level in zip(factors, levels, strict=True)]
    return block.replace(attributes=(), raw_cell=cell, cells=Cells(np.array(codes), layout))


def _every_slot(attributes: Sequence[Attribute], depth: int) -> Layout:
    """The layout in which each slot is a group. An attribute's last slot is for unseen levels."""
    if sum(comb(len(attributes), order) for order in range(depth + 1)) > MOST_GROUPS:
        raise _too_many_groups(attributes, depth)
    sizes = [len(attribute.levels) + 1 for attribute in attributes]
    terms = [term for order in range(depth + 1) for term in combinations(range(len(sizes)), order)]
    counts = [prod(sizes[column] for column in term) for term in terms]
    fewest_groups = sum(max((sizes[column] - 1 for column in term), default=1) for term in terms)
    if fewest_groups > MOST_GROUPS or sum(counts) > _MOST_SLOTS:
        raise _too_many_groups(attributes, depth)
    columns, strides = np.zeros((2, len(terms), depth), np.int32)
    for index, term in enumerate(terms):
        for place, column in enumerate(term):
            columns[index, place] = column
            strides[index, place] = prod(sizes[later] for later in term[place + 1 :])
    offsets = np.cumsum([0, *counts], dtype=np.int32)
    return Layout(columns, strides, offsets, np.arange(sum(counts), dtype=np.int32), sum(counts))


def _too_many_groups(attributes: Sequence[Attribute], depth: int) -> InputError:
    widest = max(attributes, key=lambda attribute: len(attribute.levels))
    return InputError(
        f"{len(attributes)} group columns at depth {depth} make more than {MOST_GROUPS:,} groups "
        f"({widest.name!r} has {len(widest.levels):,} levels). Use fewer columns or levels, "
        "or a lower depth."
    )


EVERYONE = Grouping()
