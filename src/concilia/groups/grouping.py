"""Groups: everyone, each level of each attribute, and their intersections up to a depth."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import combinations
from math import comb, prod

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.cells import Cells, Layout
from concilia.engine.kernels import Floats, add_by
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.groups.attributes import MOST_GROUPS, Attribute
from concilia.groups.factors import Factor, multipliers, number_keys

_MOST_SLOTS = 1 << 24


class Grouping(Struct, frozen=True, dict=True):
    """The groups that had rows in a fit, term by term. Group 0 is everyone."""

    attributes: tuple[Attribute, ...]
    depth: int
    names: tuple[str, ...]
    slots: tuple[int, ...]

    def __post_init__(self) -> None:
        slots = np.array(self.slots)
        in_order = len(slots) and slots[0] == 0 and (np.diff(slots) > 0).all()
        if not in_order or len(self.names) != len(slots) or slots[-1] >= self._slots.groups:
            raise ValueError("the groups do not match their attributes")

    @cached_property
    def _slots(self) -> Layout:
        return _every_slot(self.attributes, self.depth)

    @cached_property
    def layout(self) -> Layout:
        every = self._slots
        group_of_slot = np.full(every.groups, len(self.slots), np.int32)
        group_of_slot[list(self.slots)] = np.arange(len(self.slots))
        return Layout(
            every.attributes, every.strides, every.offsets, group_of_slot, len(self.slots)
        )

    @cached_property
    def term_of_group(self) -> np.ndarray:
        return np.searchsorted(self.layout.offsets, self.slots, side="right") - 1

    @cached_property
    def order_of_group(self) -> np.ndarray:
        """How many attributes define each group: 0 for everyone, 2 for an intersection of two."""
        return np.count_nonzero(self.layout.strides, axis=1)[self.term_of_group]

    def place(self, block: Block) -> tuple[Block, int, list[str]]:
        """The block with its rows in cells, and the rows and attributes with a level not seen."""
        placed = _place(self.attributes, self.layout, block)
        unseen, names = np.zeros(len(placed.cells), bool), []
        for attribute, codes in zip(self.attributes, placed.cells.codes, strict=False):
            if (new := codes == len(attribute.levels)).any():
                unseen |= new
                names.append(attribute.name)
        return placed, int(np.count_nonzero(unseen[placed.cell])) if names else 0, names


def learn_groups(
    attributes: tuple[Attribute, ...], depth: int, blocks: Blocks, weight: float
) -> tuple[Grouping, Blocks, Floats]:
    """The groups, the blocks with their rows in cells, and each group's weight."""
    depth = min(depth, len(attributes))
    every = _every_slot(attributes, depth)
    if not attributes:
        placed = blocks.map(partial(_place, attributes, every))
        return Grouping((), 0, ("everyone",), (0,)), placed, np.array([weight])

    def place_and_weigh(block: Block) -> tuple[Block, Floats]:
        placed = _place(attributes, every, block)
        weights = placed.cells.totals(add_by(placed.cell, block.weights(), len(placed.cells)))
        return _with_layout(Cells.NONE.layout, placed), weights

    placed, weights = blocks.filter(place_and_weigh)
    slots = np.flatnonzero(weights)
    if len(slots) > MOST_GROUPS:
        raise _too_many_groups(attributes, depth)
    grouping = Grouping(attributes, depth, _names(attributes, every, slots), tuple(slots.tolist()))
    return grouping, placed.map(partial(_with_layout, grouping.layout)), weights[slots]


def _with_layout(layout: Layout, block: Block) -> Block:
    return block.replace(cells=Cells(block.cells.codes, layout))


def _place(attributes: Sequence[Attribute], layout: Layout, block: Block) -> Block:
    if not attributes:
        everyone = Cells(np.zeros((1, 1), np.int16), layout)
        return block.replace(cell=np.zeros(block.rows, np.int32), cells=everyone)
    factors: tuple[Factor, ...] = block.attributes
    levels = [attribute.encode(f) for attribute, f in zip(attributes, factors, strict=True)]
    keys = np.zeros(block.rows, np.uint64)
    for factor, level, multiplier in zip(factors, levels, multipliers(len(levels)), strict=True):
        keys += (level.astype(np.uint64) * multiplier).take(factor.codes)
    cell, first_rows = number_keys(keys)
    codes = [level.take(f.codes.take(first_rows)) for f, level in zip(factors, levels, strict=True)]
    return block.replace(attributes=(), cell=cell, cells=Cells(np.array(codes), layout))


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


def _names(attributes: Sequence[Attribute], layout: Layout, slots: np.ndarray) -> tuple[str, ...]:
    said = [list(map(a.describe, range(len(a.levels)))) for a in attributes]
    terms = np.searchsorted(layout.offsets, slots, side="right") - 1
    columns, strides = layout.attributes.tolist(), layout.strides.tolist()
    names = []
    for term, rest in zip(terms.tolist(), (slots - layout.offsets[terms]).tolist(), strict=True):
        parts = []
        for column, stride in zip(columns[term], strides[term], strict=True):
            if stride:
                level, rest = divmod(rest, stride)
                parts.append(said[column][level])
        names.append(" and ".join(parts) or "everyone")
    return tuple(names)


def _too_many_groups(attributes: Sequence[Attribute], depth: int) -> InputError:
    widest = max(attributes, key=lambda attribute: len(attribute.levels))
    return InputError(
        f"{len(attributes)} group columns at depth {depth} make more than {MOST_GROUPS:,} groups "
        f"({widest.name!r} has {len(widest.levels):,} levels). Use fewer columns or levels, "
        "or a lower depth."
    )
