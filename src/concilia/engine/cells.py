"""Cells: the distinct combinations of levels in a block, and the groups that each belongs to.

A *term* is a set of attributes (none for everyone, one, two, ...) and splits the rows into one
*slot* for each combination of their levels. A group is a slot that had rows in the fit.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from concilia.engine.kernels import Floats, Ints, floats, kernel

Codes = NDArray[np.int16]
Index = NDArray[np.int32]


@dataclass(frozen=True)
class Layout:
    """Where each term's slots lie, and which group each slot is."""

    attributes: Index  # (terms, depth), padded with attribute 0 at a stride of 0.
    strides: Index  # (terms, depth)
    offsets: Index  # (terms + 1,): the first slot of each term.
    group_of_slot: Index  # `groups` where the slot is no group.
    groups: int

    @property
    def terms(self) -> int:
        return len(self.attributes)


@dataclass(frozen=True)
class Cells:
    """Rows with the same levels form a cell, so work by group costs by cells, not by rows."""

    codes: Codes  # (attributes, cells): the level of each cell in each attribute.
    layout: Layout
    EVERYONE: ClassVar["Cells"]  # Without group columns: one cell, in the one group.

    def __len__(self) -> int:
        return self.codes.shape[1]

    def with_layout(self, layout: Layout) -> "Cells":
        return Cells(self.codes, layout)

    def without_layout(self) -> "Cells":
        """For storing: a layout can be larger than the cells, and is the same in every block."""
        return self.with_layout(Cells.EVERYONE.layout)

    def take(self, cells: Ints) -> "Cells":
        return Cells(self.codes.take(cells, axis=1), self.layout)

    def totals(self, by_cell: Floats) -> Floats:
        """Add up (cells,) or (m, cells) values by group, to (groups,) or (m, groups)."""
        by_group = np.zeros((len(np.atleast_2d(by_cell)), self.layout.groups + 1))
        _add_to_groups(
            *self._arguments(), self._scratch(), floats(np.atleast_2d(by_cell)), by_group
        )
        return by_group[:, :-1].reshape(*by_cell.shape[:-1], -1)

    def effects(self, by_group: Floats) -> Floats:
        """Give each cell the sum of its groups' values: the transpose of `totals`."""
        values = np.atleast_2d(by_group)
        padded = np.zeros((len(values), self.layout.groups + 1))
        padded[:, :-1] = values
        by_cell = np.zeros((len(values), len(self)))
        _add_to_cells(*self._arguments(), self._scratch(), padded, by_cell)
        return by_cell.reshape(*by_group.shape[:-1], len(self))

    def members(self) -> Index:
        """Each cell's group in each term, (terms, cells); `layout.groups` where it has none."""
        members = np.empty((self.layout.terms, len(self)), np.int32)
        for term, groups in enumerate(members):
            _find_groups(*self._arguments(), term, groups)
        return members

    def contains(self, group: int) -> NDArray[np.bool_]:
        """Which cells lie in one group."""
        slot = np.argmax(self.layout.group_of_slot == group)
        term = int(np.searchsorted(self.layout.offsets, slot, side="right")) - 1
        groups = self._scratch()
        _find_groups(*self._arguments(), term, groups)
        return groups == group

    def _scratch(self) -> Index:
        """An array in which the kernels note each cell's group in one term."""
        return np.empty(len(self), np.int32)

    def _arguments(self) -> tuple[Codes, Index, Index, Index, Index]:
        layout = self.layout
        return self.codes, layout.attributes, layout.strides, layout.offsets, layout.group_of_slot


Cells.EVERYONE = Cells(
    np.zeros((1, 1), np.int16),
    Layout(*np.zeros((2, 1, 0), np.int32), np.arange(2, dtype=np.int32), np.zeros(1, np.int32), 1),  # type: ignore[call-arg]
)


@kernel
def _find_groups(
    codes: Codes,
    attributes: Index,
    strides: Index,
    offsets: Index,
    group_of_slot: Index,
    term: int,
    groups: Index,
) -> None:
    for cell in range(len(groups)):
        groups[cell] = offsets[term]
    for place in range(attributes.shape[1]):
        levels, stride = codes[attributes[term, place]], strides[term, place]
        for cell in range(len(groups)):
            groups[cell] += levels[cell] * stride
    for cell in range(len(groups)):
        groups[cell] = group_of_slot[np.uint32(groups[cell])]


@kernel
def _add_to_groups(
    codes: Codes,
    attributes: Index,
    strides: Index,
    offsets: Index,
    group_of_slot: Index,
    groups: Index,
    by_cell: Floats,
    by_group: Floats,
) -> None:
    for term in range(len(attributes)):
        _find_groups(codes, attributes, strides, offsets, group_of_slot, term, groups)
        for series in range(len(by_cell)):
            source, target = by_cell[series], by_group[series]
            for cell in range(len(groups)):
                target[np.uint32(groups[cell])] += source[cell]


@kernel
def _add_to_cells(
    codes: Codes,
    attributes: Index,
    strides: Index,
    offsets: Index,
    group_of_slot: Index,
    groups: Index,
    by_group: Floats,
    by_cell: Floats,
) -> None:
    for term in range(len(attributes)):
        _find_groups(codes, attributes, strides, offsets, group_of_slot, term, groups)
        for series in range(len(by_cell)):
            source, target = by_group[series], by_cell[series]
            for cell in range(len(groups)):
                target[cell] += source[np.uint32(groups[cell])]
