"""What the labels of a fit can support: where intervals may start, and how extreme a level."""

import math
import warnings

import numpy as np

from concilia.engine.block import Block
from concilia.errors import DataWarning
from concilia.inputs.dataset import Dataset

_STRAY_SHARE = 0.02 * (1 + 1e-9)  # Of the labels at zero, and of the misses.


def negative_share_to_leave_out(data: Dataset, coverage: float) -> float:
    """The share of negative labels, if they are strays beside a pile at zero; otherwise zero.

    Incomes with a few losses are such. An interval should start at the pile, not wander around it.
    """
    if not data.label_span.low < 0 < data.label_span.high:
        return 0.0
    negative, zero = np.divide(data.blocks.sum(_negative_and_zero), data.weight)
    return float(negative) if negative <= min(zero, 1 - coverage) * _STRAY_SHARE else 0.0


def _negative_and_zero(block: Block) -> tuple[float, float]:
    labels, weights = block.labels(), block.weights()
    return weights.sum(where=labels < 0), weights.sum(where=labels == 0)


def check_enough_rows(data: Dataset, level: float, what: str, consequence: str) -> bool:
    """Whether the largest of n errors, which covers n / (n + 1), reaches `level`. Warns if not."""
    effective = data.labels.effective_rows
    if level * (effective + 1) / effective <= 1 + 1e-12:
        return True
    rows = f"{data.rows:,}"
    if data.weighted:
        rows += f", which the weights make worth {effective:,.1f}"
    needed = math.ceil(level / (1 - level) * (1 - 1e-9))
    message = f"The sample is too small for {what}: that needs at least {needed:,} rows, and it has"
    warnings.warn(f"{message} {rows}. {consequence}", DataWarning, stacklevel=6)
    return False
