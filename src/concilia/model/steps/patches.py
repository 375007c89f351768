"""The step that moves a blend towards its rivals, on the rows where they know better."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, floats, kernel
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Correction, Move, Source, Workspace, check_groups
from concilia.stats.bounds import Bounds
from concilia.stats.links import Link, from_link, link_of, to_link

# A model, by its place; the mean label, which tests the blend's calibration; or a plain shift.
Rival = int | Literal["mean", "shift"]


class Challenge(Struct, frozen=True):
    """A rival's gap to the blend within a group: all of it, or the part beyond a size."""

    rival: Rival
    group: int = 0
    side: Literal[-1, 0, 1] = 0  # Only where the rival is below (−1) or above (1), or everywhere.
    beyond: float = 0.0
    outside: bool = False  # On everyone who is not in the group.

    def describe_rows(self, inputs: Inputs) -> str:
        if not self.side:
            group = inputs.grouping.names[self.group]
            return f"all but {group}" if self.outside else group
        side = "above" if self.side > 0 else "below"
        size = f" by over {self.beyond:.3g}" if self.beyond else ""
        return f"{rival_name(self.rival, inputs)} {side} the blend{size}"


class Patch(Struct, frozen=True):
    challenge: Challenge
    amount: float  # The fraction of the gap that is closed; for a shift, the shift.
    share: float  # Of the weight of the fitting rows, that it moves.
    z: float
    span: Bounds = Bounds()  # Of the gaps in the fit. A larger one counts as the nearest end.


class Patches(Correction, frozen=True, kw_only=True):
    """source + Σ amount·gap, on the link's scale.

    Every gap is measured from the source, so patches have no order.
    """

    link: Link = "identity"
    mean_label: float
    patches: tuple[Patch, ...]

    @property
    def reads(self) -> tuple[Source, ...]:
        rivals = (patch.challenge.rival for patch in self.patches)
        return self.source, *(rival for rival in rivals if isinstance(rival, int))

    def check(self, inputs: Inputs) -> None:
        check_groups((patch.challenge.group for patch in self.patches), inputs)

    def correct(self, work: Workspace, out: Floats) -> None:
        source = work.read(self.source)
        blended = to_link(self.link, source)
        total, gap = blended.copy(), np.empty(len(out))
        for patch in self.patches:
            self.write_gap(work.block, blended, patch.challenge, gap)
            _add_clipped(gap, patch.amount, float(patch.span.low), float(patch.span.high), total)
        # A row that no patch moves stays as it is, without the rounding of the link and back.
        out[:] = np.where(total == blended, source, from_link(self.link, total))

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        before = row.read(self.source)[0]
        for count, patch in enumerate(self.patches, 1):
            after = structs.replace(self, patches=self.patches[:count]).value(row)
            if after != before:
                rival = patch.challenge.rival
                way = "towards" if patch.amount > 0 else "away from"
                move = "shift" if rival == "shift" else f"{way} {rival_name(rival, inputs)}"
                yield Move(f"{patch.challenge.describe_rows(inputs)}: {move}", after)
            before = after

    def write_gap(self, block: Block, blended: Floats, challenge: Challenge, gap: Floats) -> None:
        """The challenge's gap on each row, from the blend on the link's scale."""
        rival, origin = self.rival_and_origin(block, blended, challenge.rival)
        if challenge.group:
            inside = floats(block.cells.contains(challenge.group) != challenge.outside)
            _write_gap_by_cell(rival, origin, block.cell, inside, gap)
        else:
            low = -np.inf if challenge.side > 0 else -challenge.beyond
            high = np.inf if challenge.side < 0 else challenge.beyond
            _write_gap_outside(rival, origin, low, high, gap)

    def rival_and_origin(
        self, block: Block, blended: Floats, rival: Rival
    ) -> tuple[Floats, Floats]:
        """Two vectors whose difference is the rival's gap. That of a shift is one."""
        if isinstance(rival, int):
            return to_link(self.link, block.score(rival)), blended
        if rival == "mean":
            return floats(np.full(block.rows, link_of(self.link, self.mean_label))), blended
        return floats(np.ones(block.rows)), floats(np.zeros(block.rows))


def rival_name(rival: Rival, inputs: Inputs) -> str:
    if isinstance(rival, int):
        return inputs.models[rival]
    return "the mean label" if rival == "mean" else "a shift"


@kernel
def _write_gap_outside(rival: Floats, origin: Floats, low: float, high: float, out: Floats) -> None:
    for row in range(len(out)):
        gap = rival[row] - origin[row]
        within = gap if gap > low else low
        out[row] = gap - (within if within < high else high)


@kernel
def _write_gap_by_cell(
    rival: Floats, origin: Floats, cell: Index, inside: Floats, out: Floats
) -> None:
    for row in range(len(out)):
        out[row] = inside[np.uint32(cell[row])] * (rival[row] - origin[row])


@kernel
def _add_clipped(gap: Floats, amount: float, low: float, high: float, total: Floats) -> None:
    for row in range(len(total)):
        raised = gap[row] if gap[row] > low else low
        total[row] += amount * (raised if raised < high else high)
