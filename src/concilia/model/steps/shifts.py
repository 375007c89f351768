"""Steps that shift the scores of groups."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from concilia.engine.cells import Cells, Index
from concilia.engine.kernels import Floats, kernel
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Correction, Move, Workspace, check_groups, groups_of
from concilia.stats.bounds import Bounds


class Shift(Struct, frozen=True):
    group: int
    share: float  # The group's, of the weight of the fitting rows.
    amount: float


class Shifts(Correction, frozen=True, kw_only=True):
    """Add the shifts of all of a row's groups."""

    shifts: tuple[Shift, ...]  # In the order of the groups.

    def check(self, inputs: Inputs) -> None:
        check_groups((shift.group for shift in self.shifts), inputs)

    def correct(self, work: Workspace, out: Floats) -> None:
        totals = total_by_cell(self.shifts, work.block.cells)
        _add_by_cell(work.read(self.source), work.block.cell, totals, out)

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        score = row.read(self.source)[0]
        for name, total in running_totals(self.shifts, row, inputs):
            yield Move(name, score + total)


class ShiftsInTurn(Correction, frozen=True, kw_only=True):
    """Shift one group after another, and clip to the bounds after each."""

    shifts: tuple[Shift, ...]
    bounds: Bounds

    def check(self, inputs: Inputs) -> None:
        check_groups((shift.group for shift in self.shifts), inputs)

    def correct(self, work: Workspace, out: Floats) -> None:
        (state,) = deque(self._states(work.block.cells), maxlen=1)
        _add_and_clip(work.read(self.source), work.block.cell, *state, out)

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        value, out = row.read(self.source)[0], np.empty(1)
        names = inputs.grouping.names
        rounds = [f"round {n}: {names[shift.group]}" for n, shift in enumerate(self.shifts, 1)]
        states = self._states(row.block.cells)
        for description, state in zip([f"clip to {self.bounds}", *rounds], states, strict=True):
            _add_and_clip(row.read(self.source), row.block.cell, *state, out)
            if out[0] != value:
                yield Move(description, value := out[0])

    def _states(self, cells: Cells) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Any run of shifts and clips equals one shift and one clip, to limits of the cell's own.

        This gives each cell's shift and limits at the start, and after each round.
        """
        low, high = self.bounds.low, self.bounds.high
        total, lowest, highest = (np.full(len(cells), float(start)) for start in (0, low, high))
        yield total, lowest, highest
        for shift in self.shifts:
            amount = shift.amount * cells.contains(shift.group)
            total = total + amount
            lowest, highest = np.clip([lowest + amount, highest + amount], low, high)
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


@kernel
def _add_by_cell(scores: Floats, cell: Index, shifts: Floats, out: Floats) -> None:
    for row in range(len(scores)):
        out[row] = scores[row] + shifts[np.uint32(cell[row])]


@kernel
def _add_and_clip(
    scores: Floats, cell: Index, shifts: Floats, low: Floats, high: Floats, out: Floats
) -> None:
    for row in range(len(scores)):
        place = np.uint32(cell[row])
        out[row] = min(max(scores[row] + shifts[place], low[place]), high[place])
