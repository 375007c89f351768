"""Weighted means over the rows, with intervals."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, summing_kernel
from concilia.engine.passes import Blocks
from concilia.stats.noise import centred_squares


class Estimate(Struct, frozen=True):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


def estimates(blocks: Blocks, values: Callable[[Block], Floats]) -> list[Estimate]:
    """The weighted mean of each row of `values(block)`, with a sandwich interval."""

    def sums(block: Block) -> Floats:
        weights = block.weights()
        return np.array([_powers(floats(series), weights) for series in values(block)])

    w, ww, wx, wwx, wwxx = blocks.sum(sums).T
    means = wx / w
    margins = NormalDist().inv_cdf(0.975) * np.sqrt(centred_squares(means, ww, wwx, wwxx)) / w
    return [Estimate(*ends) for ends in np.c_[means, means - margins, means + margins].tolist()]


@summing_kernel
def _powers(values: Floats, weights: Floats) -> tuple[float, ...]:
    w = ww = wx = wwx = wwxx = 0.0
    for row in range(len(values)):
        weight = weights[row]
        weighted = weight * values[row]
        w += weight
        ww += weight * weight
        wx += weighted
        wwx += weight * weighted
        wwxx += weighted * weighted
    return w, ww, wx, wwx, wwxx
