"""Mean consistency by shifts of groups: the fitted result, and the two one-shot solvers."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl
from msgspec import Struct, structs

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, floats, kernel
from concilia.errors import InputError
from concilia.groups.grouping import Grouping
from concilia.inputs.dataset import Dataset
from concilia.model.estimator import Step
from concilia.solvers.ridge import CellSums, Design, descend, expand
from concilia.solvers.shrinkage import fit_shrunk
from concilia.stats.bounds import Bounds

_MOST_EXACT_STEPS = 1_000
_DOUBT = 0.02


class Shift(Struct, frozen=True):
    group: int
    share: float  # The group's, of the weight of the fitting rows.
    amount: float


class GroupShifts(Struct, frozen=True):
    """Shifts of groups' scores, clipped to the bounds at the end or, if `in_turn`, after each."""

    shifts: tuple[Shift, ...]
    bounds: Bounds
    in_turn: bool = False
    doubt: float = 0.0  # For probabilities: the share of the distance to 0 and to 1 that must stay.

    @classmethod
    def of(cls, data: Dataset, amounts: Floats, bounds: Bounds | None = None) -> "GroupShifts":
        groups = np.flatnonzero(amounts)
        shares = data.group_weights[groups] / data.weight
        shifts = map(Shift, groups.tolist(), shares.tolist(), amounts[groups].tolist())
        return cls(tuple(shifts), bounds or data.inputs.bounds)

    def check(self, grouping: Grouping | None) -> None:
        """For the `__post_init__` of the model that holds this."""
        if grouping is None or not all(0 <= s.group < len(grouping.names) for s in self.shifts):
            raise ValueError("the shifts do not match the groups")

    def apply(self, scores: Floats, block: Block) -> Floats:
        """The corrected `scores` of the block's rows."""
        low, high = np.full((2, len(block.cells)), [[self.bounds.low], [self.bounds.high]], float)
        if self.in_turn:
            # A run of shifts and clips is one shift and one clip, to limits of the cell's own.
            total = np.zeros(len(block.cells))
            for shift in self.shifts:
                amount = shift.amount * block.cells.contains(shift.group)
                total += amount
                low, high = np.clip(
                    [low + amount, high + amount], self.bounds.low, self.bounds.high
                )
        else:
            total = block.cells.effects(self._by_group(block.cells.layout.groups))
        out = np.empty(len(scores))
        _shift_and_clip(floats(scores), block.cell, total, low, high, float(self.doubt), out)
        return out

    def steps(self, score: float, row: Block, grouping: Grouping) -> Iterator[Step]:
        """What `apply` does to a block of one row."""
        start, corrected = score, self.apply(np.array([score]), row)[0]
        groups = set(row.cells.members()[:, row.cell[0]].tolist())
        for number, shift in enumerate(self.shifts, 1):
            if shift.group in groups:
                score += shift.amount
                if self.in_turn:
                    score = min(max(score, self.bounds.low), self.bounds.high)
                yield Step(f"round {number}: " * self.in_turn + grouping.names[shift.group], score)
        if not math.isclose(score, corrected, rel_tol=1e-12, abs_tol=1e-12 * abs(start)):
            yield Step(f"{'keep inside' if self.doubt else 'clip to'} {self.bounds}", corrected)

    def table(self, grouping: Grouping) -> pl.DataFrame:
        """Each corrected group's share and total shift, those that move the most weight first."""
        return (
            _listed(self.shifts, grouping)
            .group_by("group", "share", maintain_order=True)
            .sum()
            .sort(pl.col("share") * pl.col("shift") ** 2, descending=True, maintain_order=True)
        )

    def rounds(self, grouping: Grouping) -> pl.DataFrame:
        """The shifts in their order, if they have one; otherwise no rows."""
        return _listed(self.shifts if self.in_turn else (), grouping).with_row_index("round", 1)

    def _by_group(self, groups: int) -> Floats:
        amounts = np.zeros(groups)
        amounts[[shift.group for shift in self.shifts]] = [shift.amount for shift in self.shifts]
        return amounts


def _listed(shifts: Sequence[Shift], grouping: Grouping) -> pl.DataFrame:
    rows = [(grouping.names[shift.group], shift.share, shift.amount) for shift in shifts]
    return pl.DataFrame(rows, {"group": str, "share": float, "shift": float}, orient="row")


def shrunk_correction(data: Dataset) -> GroupShifts:
    """The shifts of `block.score(0)` that the labels support, each shrunk by its evidence.

    To correct other scores, pass `dataclasses.replace(data, blocks=data.blocks.map(...))`.
    """
    amounts = fit_shrunk(data, _loss_of(data), known_noise=data.probabilities)[0]
    # No sample can show that a probability is exactly 0 or 1, so a shift stops short of that.
    doubt = _DOUBT if data.probabilities else 0.0
    return structs.replace(GroupShifts.of(data, amounts * data.scale), doubt=doubt)


def exact_correction(data: Dataset) -> GroupShifts:
    """The shifts that leave no mean error in any group of the fitting rows, after clipping."""
    weights = data.group_weights[np.newaxis]
    expand_at = partial(expand, data, Design.of(data.grouping, weights > 0), _loss_of(data))
    ends = [*data.score_ranges.low, *data.score_ranges.high, *vars(data.label_span).values()]
    resolution = 1e-11 + 1e-15 * np.abs(ends).max() / data.scale
    amounts = np.zeros(weights.shape)
    here = expand_at(amounts)
    for _ in range(_MOST_EXACT_STEPS):
        worst = np.abs(here.score / weights).max()
        if worst <= resolution:
            return GroupShifts.of(data, amounts[0] * data.scale)
        # Collinear groups and clipped rows make the Hessian singular. A ridge that fades with the
        # error keeps the steps bounded, and the convergence fast (Levenberg and Marquardt).
        ridge = np.clip(worst / 10, 1e-8, 0.1) * weights
        # Every step is solved to the same absolute accuracy, so that none adds rounding of note.
        step = here.solve(ridge, here.score, min(1e-10 / worst, 1e-3))
        amounts, here = descend(expand_at, amounts, here, step)
    raise InputError(
        f"The exact solver was left with a mean error of {worst * data.scale:.2g} in some group: "
        'the weights or the groups are too uneven. Use `solver="shrunk"` or "iterative".'
    )


def _loss_of(data: Dataset) -> partial[CellSums]:
    return partial(_clipped_squares, data.inputs.bounds, data.scale, data.probabilities)


def _clipped_squares(
    bounds: Bounds, scale: float, binary: bool, block: Block, effects: Floats
) -> CellSums:
    """With z the shifted score and c = clip(z), the loss (y − c)²/2 + (c − y)·(z − c).

    Departure: least squares followed by clipping leaves groups biased. This loss is convex and
    its gradient is c − y, so at its minimum the clipped scores are unbiased on every group.
    Effects and errors are in units of `scale`.
    """
    columns = block.score(0), block.labels(), block.weights(), block.cell
    limits = float(bounds.low), float(bounds.high), float(scale)
    sums = np.zeros((len(block.cells), 4))
    loss = _add_errors(*columns, effects[0] * scale, *limits, binary, sums)
    return CellSums(loss, *sums.T[:, np.newaxis])


@kernel
def _add_errors(
    scores: Floats,
    labels: Floats,
    weights: Floats,
    cell: Index,
    shifts: Floats,
    low: float,
    high: float,
    scale: float,
    binary: bool,
    sums: Floats,
) -> float:
    loss, unit = 0.0, 1 / scale
    for row in range(len(scores)):
        place, weight = np.uint32(cell[row]), weights[row]
        shifted = scores[row] + shifts[place]
        clipped = min(max(shifted, low), high)
        error = (labels[row] - clipped) * unit
        loss += weight * error * (error / 2 - (shifted - clipped) * unit)
        sums[place, 0] += weight * error
        sums[place, 1] += weight * (shifted == clipped)
        sums[place, 2] += (weight * error) ** 2
        sums[place, 3] += weight**2 * (clipped * (1 - clipped) if binary else 1.0)
    return loss


@kernel
def _shift_and_clip(
    scores: Floats,
    cell: Index,
    shifts: Floats,
    low: Floats,
    high: Floats,
    doubt: float,
    out: Floats,
) -> None:
    for row in range(len(scores)):
        place = np.uint32(cell[row])
        out[row] = min(max(scores[row] + shifts[place], low[place]), high[place])
        if doubt:
            out[row] = min(max(out[row], doubt * scores[row]), 1 - doubt * (1 - scores[row]))
