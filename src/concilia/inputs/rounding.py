"""Probabilities that single-precision arithmetic has pushed just beyond 0 or 1."""

import numpy as np

from concilia.engine.block import Block
from concilia.stats.bounds import Bounds
from concilia.stats.ranges import Ranges

_SLACK = 1e-6


def tolerated(bounds: Bounds) -> tuple[float, float]:
    """The least and the greatest score that is accepted."""
    return (-_SLACK, 1 + _SLACK) if bounds == Bounds(0, 1) else (bounds.low, bounds.high)


def needs_clipping(scores: Ranges, bounds: Bounds) -> bool:
    return bool(scores.outside(bounds.low, bounds.high)) and not scores.outside(*tolerated(bounds))


def clipped(bounds: Bounds, block: Block) -> Block:
    if bounds != Bounds(0, 1):
        return block
    return block.replace(raw_scores=list(np.clip(block.scores(), 0, 1, order="C")))
