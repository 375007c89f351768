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
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

TIE = 1e-12  # In standard units: a residual this small is a label that equals its prediction.


@dataclass(frozen=True)
class Residuals:
    """Blocks whose labels are (residual − `centre`) / `unit`.

    The centre is the residuals' overall quantile, and the unit makes their density there about
    one, so a shift of 0.01 covers about 1% more rows whatever the label's own unit is.
    """

    data: Dataset
    quantile: float
    centre: float
    unit: float

    @classmethod
    def of(cls, data: Dataset, quantile: float) -> "Residuals":
        """From blocks whose labels are the raw residuals."""
        blocks = data.blocks
        span, sizes = blocks.sum(_span_and_sizes)
        score, residual = sizes / data.weight
        reach = min(quantile, 1 - quantile) / 2
        levels = [quantile - reach, quantile, quantile + reach]
        low, centre, high = quantiles(blocks, labels_and_weights, levels, span).tolist()
        unit = (high - low) / (2 * reach)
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
        _add_sides(block.labels(), block.weights(), block.cell, by_cell)
        return cls(*block.cells.totals(by_cell))

    def excess(self, wanted: Floats) -> Floats:
        """How much more weight is above than `wanted`. Ties count on whichever side helps."""
        return np.clip(wanted, self.above, self.not_below) - wanted


def pinball(residuals: Floats, weights: Floats, quantile: float) -> float:
    """The weighted sum of the loss that the q-quantile minimises."""
    losses = np.maximum(quantile * residuals, (quantile - 1) * residuals)
    return float(np.einsum("i,i", losses, weights))


def labels_and_weights(block: Block) -> tuple[Floats, Floats]:
    return block.labels(), block.weights()


def bare(block: Block, values: Floats, weights: Floats) -> tuple[Block, Span]:
    """For `filter`: no more than a search for a quantile of `values` needs."""
    kept = Block(
        start=block.start,
        rows=len(values),
        raw_scores=[values],
        raw_labels=values,
        raw_weights=None if block.raw_weights is None else weights,
    )
    return kept, Span.of(values)


def is_due_to_store(blocks: Blocks, step: int) -> bool:
    """Outside memory, storing rewrites every column, so most steps are replayed instead."""
    return blocks.resident or step % 8 == 7


def _span_and_sizes(block: Block) -> tuple[Span, Floats]:
    residuals, weights = block.labels(), block.weights()
    sizes = [np.einsum("i,i", np.abs(values), weights) for values in (block.score(0), residuals)]
    return Span.of(residuals), np.array(sizes)


def _standardised(centre: float, unit: float, block: Block) -> Block:
    return block.replace(raw_labels=(block.labels() - centre) / unit)


@kernel
def _add_sides(residuals: Floats, weights: Floats, cell: Index, by_cell: Floats) -> None:
    for row in range(len(residuals)):
        place = np.uint32(cell[row])
        by_cell[0, place] += weights[row] * (residuals[row] > TIE)
        by_cell[1, place] += weights[row] * (residuals[row] >= -TIE)
