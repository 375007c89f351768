"""Weighted means over the rows, with intervals."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.stats.noise import centred_squares


class Estimate(Struct, frozen=True):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


def estimates(blocks: Blocks, values: Callable[[Block], Floats]) -> list[Estimate]:
    """The weighted mean of each row of `values(block)`, with a sandwich interval."""

    def sums(block: Block) -> tuple[float, float, Floats]:
        weights, found = block.weights(), values(block)
        squared = weights * weights
        by_series = np.array([found @ weights, found @ squared, np.square(found) @ squared])
        return weights.sum(), squared.sum(), by_series

    w, ww, (wx, wwx, wwxx) = blocks.sum(sums)
    means = wx / w
    margins = NormalDist().inv_cdf(0.975) * np.sqrt(centred_squares(means, ww, wwx, wwxx)) / w
    return [Estimate(*ends) for ends in np.c_[means, means - margins, means + margins].tolist()]
