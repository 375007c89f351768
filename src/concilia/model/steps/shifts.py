"""Steps that shift the scores of groups."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from concilia.engine.cells import Cells, Index
from concilia.engine.kernels import Floats, kernel
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Correction, Move, Workspace, check_groups, groups_of
from concilia.stats.bounds import Bounds
from concilia.stats.links import Link, from_link

_State = tuple[Floats, Floats, Floats]


class Shift(Struct, frozen=True):
    group: int
    share: float  # The group's, of the weight of the fitting rows.
    amount: float


class Shifts(Correction, frozen=True, kw_only=True):
    """Add the shifts of all of a row's groups, on the link's scale."""

    link: Link = "identity"
    shifts: tuple[Shift, ...]  # In the order of the groups.

    def check(self, inputs: Inputs) -> None:
        check_groups((shift.group for shift in self.shifts), inputs)

    def correct(self, work: Workspace, out: Floats) -> None:
        totals = total_by_cell(self.shifts, work.block.cells)
        shift_by_cell(self.link, work.read(self.source), work.block.cell, totals, out)

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        out = np.empty(1)
        for name, total in running_totals(self.shifts, row, inputs):
            totals = np.full(len(row.block.cells), total)
            shift_by_cell(self.link, row.read(self.source), row.block.cell, totals, out)
            yield Move(name, out[0])


class ShiftsInTurn(Correction, frozen=True, kw_only=True):
    """Shift one group after another, and clip to the bounds after each."""

    link: Literal["identity", "log"] = "identity"
    shifts: tuple[Shift, ...]
    bounds: Bounds

    def check(self, inputs: Inputs) -> None:
        check_groups((shift.group for shift in self.shifts), inputs)

    def correct(self, work: Workspace, out: Floats) -> None:
        (state,) = deque(self._states(work.block.cells), maxlen=1)
        self._shift_and_clip(work, state, out)

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        value, out = row.read(self.source)[0], np.empty(1)
        names = inputs.grouping.names
        rounds = [f"round {n}: {names[shift.group]}" for n, shift in enumerate(self.shifts, 1)]
        states = self._states(row.block.cells)
        for description, state in zip([f"clip to {self.bounds}", *rounds], states, strict=True):
            self._shift_and_clip(row, state, out)
            if out[0] != value:
                yield Move(description, value := out[0])

    def _shift_and_clip(self, work: Workspace, state: _State, out: Floats) -> None:
        total, lowest, highest = state
        shift_by_cell(self.link, work.read(self.source), work.block.cell, total, out)
        _clip_by_cell(work.block.cell, lowest, highest, out)

    def _states(self, cells: Cells) -> Iterator[_State]:
        """Any run of shifts and clips equals one shift and one clip, to limits of the cell's own.

        This gives each cell's shift and limits at the start, and after each round.
        """
        low, high = self.bounds.low, self.bounds.high
        total, lowest, highest = (np.full(len(cells), float(start)) for start in (0, low, high))
        yield total, lowest, highest
        for shift in self.shifts:
            amount = shift.amount * cells.contains(shift.group)
            total = total + amount
            limits = np.array([lowest, highest])
            moved = limits * np.exp(amount) if self.link == "log" else limits + amount
            lowest, highest = moved.clip(low, high)
            yield total, lowest, highest


def as_shifts(amounts: Floats, shares: Floats) -> tuple[Shift, ...]:
    """From an amount and a share for every group, to the shifts that are not zero."""
    groups = np.flatnonzero(amounts)
    return tuple(map(Shift, groups.tolist(), shares[groups].tolist(), amounts[groups].tolist()))


def total_by_cell(shifts: Sequence[Shift], cells: Cells) -> Floats:
    amounts = np.zeros(cells.layout.groups)
    amounts[[shift.group for shift in shifts]] = [shift.amount for shift in shifts]
    return cells.effects(amounts)


def running_totals(
    shifts: Sequence[Shift], row: Workspace, inputs: Inputs
) -> Iterator[tuple[str, float]]:
    """Each of one row's shifted groups, with the sum so far: added as `total_by_cell` adds them."""
    groups, total = groups_of(row.block), 0.0
    for shift in shifts:
        if shift.group in groups:
            total += shift.amount
            yield inputs.grouping.names[shift.group], total


def shift_by_cell(link: Link, scores: Floats, cell: Index, shifts: Floats, out: Floats) -> None:
    """On a logarithmic scale a shift is a factor, so no row needs a logarithm."""
    if link == "identity":
        _add_by_cell(scores, cell, shifts, out)
    else:
        _multiply_by_cell(scores, cell, from_link("log", shifts), link == "logit", out)


@kernel
def _add_by_cell(scores: Floats, cell: Index, shifts: Floats, out: Floats) -> None:
    for row in range(len(scores)):
        out[row] = scores[row] + shifts[np.uint32(cell[row])]


@kernel
def _multiply_by_cell(
    scores: Floats, cell: Index, factors: Floats, odds: bool, out: Floats
) -> None:
    for row in range(len(scores)):
        score = scores[row]
        product = score * factors[np.uint32(cell[row])]
        out[row] = product / (product + (1 - score)) if odds and product != score else product


@kernel
def _clip_by_cell(cell: Index, low: Floats, high: Floats, values: Floats) -> None:
    for row in range(len(values)):
        place = np.uint32(cell[row])
        values[row] = min(max(values[row], low[place]), high[place])
