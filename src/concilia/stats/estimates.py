"""Weighted means over the rows, with intervals."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks


class Estimate(Struct, frozen=True):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float


def estimates(blocks: Blocks, values: Callable[[Block], Floats]) -> list[Estimate]:
    """The weighted mean of each row of `values(block)`, with a sandwich interval."""

    def first_pass(block: Block) -> tuple[float, Floats]:
        return block.weights().sum(), values(block) @ block.weights()

    weight, totals = blocks.sum(first_pass)
    means = totals / weight

    def second_pass(block: Block) -> Floats:
        return np.square((values(block).T - means).T * (block.weights() / weight)).sum(axis=1)

    margins = NormalDist().inv_cdf(0.975) * np.sqrt(blocks.sum(second_pass))
    return [Estimate(*ends) for ends in np.c_[means, means - margins, means + margins].tolist()]
