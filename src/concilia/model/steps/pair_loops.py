"""The compiled loops over a pair's rows: apply patches, and add up the errors that remain."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import LARGEST, Floats, exact_type, floats, kernel, summing_kernel

# Every patch passes over a chunk in the first-level cache while the next chunk is on its way.
# Rows are counted with unsigned numbers, since an index that may be negative does not vectorise.
_CHUNK = 256

Limits = tuple[float, float, float]  # The gap that counts, and the bounds.


class PairSums(NamedTuple):
    """Weighted sums over a pair's rows."""

    weight: Floats  # By side.
    residual: Floats  # Of label minus score, by side and model.
    loss: Floats  # By model.


class PatchTable(NamedTuple):
    """Some rounds' patches, as the loops read them."""

    table: Floats  # A row for each: the side, the model patched and the shift.
    limits: Limits

    def apply(self, first: Floats, second: Floats) -> Floats:
        """Both models after the patches, as a (2, rows) array."""
        out = np.empty((2, len(first)))
        self.write(first, second, {0: out[0], 1: out[1]})
        return out

    def write(self, first: Floats, second: Floats, outs: Mapping[int, Floats]) -> bool:
        """Write the models in `outs` after the patches; say whether every old score was in bounds.

        An output may be one of the inputs.
        """
        unwanted, pair = np.empty(0), np.empty((2, _CHUNK))
        new = outs.get(0, unwanted), outs.get(1, unwanted)
        return _write(floats(first), floats(second), self.table, self.limits, pair, *new)

    def sums(self, block: Block) -> PairSums:
        """The sums over the block's two models as they would be after the patches."""
        # Every round reads these again, so it pays to compile for narrow types, not to convert.
        narrowest = exact_type(*block.raw_scores)
        first, second = (floats(piece, narrowest) for piece in block.raw_scores)
        labels = floats(block.raw_labels, exact_type(block.raw_labels))
        weights, pair = block.given_weights(), np.empty((2, _CHUNK))
        sums = _add_up(first, second, labels, weights, self.table, self.limits, pair)
        return PairSums(*map(np.array, sums))


@kernel
def _patch_chunk(
    first: Floats, second: Floats, start: np.uint64, table: Floats, limits: Limits, pair: Floats
) -> np.uint64:
    """Write the chunk from `start` into `pair`, clipped and patched, and return its length."""
    gap, low, high = limits
    left = len(first) - np.int64(start)
    rows = np.uint64(left if left < _CHUNK else _CHUNK)
    for row in range(rows):
        one, other = first[start + row], second[start + row]
        one, other = one if one > low else low, other if other > low else low
        pair[0, row], pair[1, row] = one if one < high else high, other if other < high else high
    for patch in range(len(table)):
        above, patched, shift = table[patch, 0], np.uint8(table[patch, 1]), table[patch, 2]
        moved, unmoved = pair[patched], pair[1 - patched]
        sign = 1.0 if above == patched else -1.0
        for row in range(rows):
            # Adding zero is faster than the masked store that a plain `if` compiles to.
            score = moved[row] + (shift if sign * (moved[row] - unmoved[row]) > gap else 0.0)
            score = score if score > low else low
            moved[row] = score if score < high else high
    return rows


@kernel
def _write(
    first: Floats,
    second: Floats,
    table: Floats,
    limits: Limits,
    pair: Floats,
    new_first: Floats,
    new_second: Floats,
) -> bool:
    _, low, high = limits
    low, high, within = max(low, -LARGEST), min(high, LARGEST), 0
    for chunk in range(0, len(first), _CHUNK):
        start = np.uint64(chunk)
        for row in range(start, np.uint64(min(chunk + _CHUNK, len(first)))):
            one, other = first[row], second[row]
            within += (low <= one) & (one <= high) & (low <= other) & (other <= high)
        rows = _patch_chunk(first, second, start, table, limits, pair)
        for model, new in enumerate((new_first, new_second)):
            if len(new):
                for row in range(rows):
                    new[start + row] = pair[model, row]
    return within == len(first)


@summing_kernel
def _add_up(
    first: Floats,
    second: Floats,
    labels: Floats,
    weights: Floats | None,
    table: Floats,
    limits: Limits,
    pair: Floats,
) -> tuple[Any, ...]:
    gap, _, _ = limits
    above = below = above_first = above_second = below_first = below_second = 0.0
    loss_first = loss_second = 0.0
    for chunk in range(0, len(first), _CHUNK):
        start = np.uint64(chunk)
        for row in range(_patch_chunk(first, second, start, table, limits, pair)):
            label, weight = labels[start + row], 1.0 if weights is None else weights[start + row]
            error_first, error_second = label - pair[0, row], label - pair[1, row]
            difference = pair[0, row] - pair[1, row]
            weight_above = weight if difference > gap else 0.0
            weight_below = weight if difference < -gap else 0.0
            above += weight_above
            below += weight_below
            above_first += weight_above * error_first
            above_second += weight_above * error_second
            below_first += weight_below * error_first
            below_second += weight_below * error_second
            loss_first += weight * error_first * error_first
            loss_second += weight * error_second * error_second
    residuals = (above_first, above_second), (below_first, below_second)
    return (above, below), residuals, (loss_first, loss_second)
