"""What every quantile solver works on: residuals in standard units, and their sides by group."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, kernel
from concilia.engine.passes import Blocks
from concilia.inputs.dataset import Dataset
from concilia.stats.losses import pinball_losses
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

TIED_RESIDUAL = (
    1e-12  # In standard units: a residual this small is a label that equals its prediction.
)


@dataclass(frozen=True)
class Residuals:
    """Blocks whose extra "residual" is (raw residual − `centre`) / `unit`.

    The centre is the residuals' overall quantile, and the unit makes their density there about
    one, so a shift of 0.01 covers about 1% more rows whatever the label's own unit is.
    """

    data: Dataset
    quantile: float
    centre: float
    unit: float

    @classmethod
    def of(cls, data: Dataset, blocks: Blocks, quantile: float) -> "Residuals":
        """From the data's blocks `with_residuals`, whose first score says how large rounding is."""
        span, sizes = blocks.sum(_span_and_sizes)
        score, residual = sizes / data.weight
        window = min(quantile, 1 - quantile) / 2
        levels = [quantile - window, quantile, quantile + window]
        low, centre, high = quantiles(blocks, residuals_and_weights, levels, span).tolist()
        unit = (high - low) / (2 * window)
        rounding = 1e-12 * (score + abs(centre))
        if high - low <= rounding:  # The rows around the quantile all tie.
            unit = residual if residual > rounding else data.scale
        standard = blocks.map(partial(_standardised, centre, unit))
        return cls(replace(data, blocks=standard), quantile, centre, float(unit))

    def restore(self, shifts: Floats) -> Floats:
        """The groups' shifts in the residuals' own unit, with the centre given to everyone."""
        restored = shifts * self.unit
        restored[0] += self.centre
        return restored


class Sides(NamedTuple):
    """Each group's weight strictly above its prediction, and above or at it."""

    above: Floats
    not_below: Floats

    @classmethod
    def of(cls, block: Block) -> "Sides":
        by_cell = np.zeros((2, len(block.cells)))
        _add_sides(residuals_of(block), block.weights(), block.cell, by_cell)
        return cls(*block.cells.totals(by_cell))

    def excess(self, wanted: Floats) -> Floats:
        """How much more weight is above than `wanted`. Ties count on whichever side helps."""
        return np.clip(wanted, self.above, self.not_below) - wanted


def with_residuals(block: Block, residuals: Floats) -> Block:
    """The block with residuals in place of its labels."""
    return block.replace(raw_labels=None, raw_extras=block.raw_extras | {"residual": residuals})


def residuals_of(block: Block) -> Floats:
    return block.extra("residual")


def pinball(residuals: Floats, weights: Floats, quantile: float) -> float:
    """The weighted sum of the rows' losses."""
    return float(np.einsum("i,i", pinball_losses(residuals, quantile), weights))


def residuals_and_weights(block: Block) -> tuple[Floats, Floats]:
    return residuals_of(block), block.weights()


def residuals_only(block: Block, values: Floats, weights: Floats) -> tuple[Block, Span]:
    """For `filter`: no more than a search for a quantile of `values` needs."""
    kept = Block(
        start=block.start,
        rows=len(values),
        raw_extras={"residual": values},
        raw_weights=None if block.raw_weights is None else weights,
    )
    return kept, Span.of(values)


def is_due_to_store(blocks: Blocks, step: int) -> bool:
    """Outside memory, storing rewrites every column, so most steps are replayed instead."""
    return blocks.resident or step % 8 == 7


def _span_and_sizes(block: Block) -> tuple[Span, Floats]:
    residuals, weights = residuals_of(block), block.weights()
    sizes = [np.einsum("i,i", np.abs(values), weights) for values in (block.score(0), residuals)]
    return Span.of(residuals), np.array(sizes)


def _standardised(centre: float, unit: float, block: Block) -> Block:
    return with_residuals(block, (residuals_of(block) - centre) / unit)


@kernel
def _add_sides(residuals: Floats, weights: Floats, cell: Index, by_cell: Floats) -> None:
    for row in range(len(residuals)):
        place = np.uint32(cell[row])
        by_cell[0, place] += weights[row] * (residuals[row] > TIED_RESIDUAL)
        by_cell[1, place] += weights[row] * (residuals[row] >= -TIED_RESIDUAL)
