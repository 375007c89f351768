"""The blend on rows: its value, and the sums of products from which it is solved."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from concilia.data.block import Block
from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats, floats, kernel, summing_kernel

# Rows that stay in the fastest caches while every product is taken. A power of two would make
# the columns compete for the same cache lines.
_CHUNK = 264


class Blend(Struct, frozen=True):
    weights: tuple[float, ...]
    intercept: float

    def apply(self, block: Block, bounds: Bounds) -> Floats:
        """clip(intercept + Σ weight·score)."""
        limits = float(bounds.low), float(bounds.high)
        return floats(_blend(block.scores(), floats(self.weights), self.intercept, *limits))


class Products(NamedTuple):
    """With u each column minus the origin, and t the target."""

    pairs: Floats  # Σ w·a·b, for a and b among the u, t and 1.
    tilt_noise: Floats  # Σ (w·u·(u + t))²: for an error u, the variance of a fitted slope.


def products(columns: Floats, origin: Floats, target: Floats, weights: Floats) -> Products:
    size = len(columns) + 2
    padded, tilt_noise = _products(floats(columns), floats(origin), floats(target), weights)
    lower = np.tril(padded[:size, :size])
    return Products(lower + np.tril(lower, -1).T, tilt_noise)


def by_model(block: Block) -> Block:
    """The block with a row-major matrix of scores turned round, far faster than by NumPy."""
    scores = block.raw_scores
    if isinstance(scores, np.ndarray) and scores.dtype.kind == "f" and scores.flags.f_contiguous:
        return block.replace(raw_scores=_transpose(floats(scores.T)))
    return block


@kernel
def _blend(scores: Floats, weights: Floats, intercept: float, low: float, high: float) -> Floats:
    out = np.full(scores.shape[1], intercept)
    for start in range(0, len(out), 8 * _CHUNK):
        rows = slice(start, start + 8 * _CHUNK)
        total = out[rows]
        for model, weight in enumerate(weights):
            score = scores[model, rows]
            for row in range(len(total) if weight else 0):
                total[row] += weight * score[row]
        for row in range(len(total)):
            raised = total[row] if total[row] > low else low
            total[row] = raised if raised < high else high
    return out


@kernel
def _transpose(by_row: Floats) -> Floats:
    rows, models = by_row.shape
    out = np.empty((models, rows))
    for first in range(0, models, 12):  # The cache can follow only so many columns at once.
        source, target = by_row[:, first : first + 12], out[first : first + 12]
        for row in range(rows):
            for model in range(len(target)):
                target[model, row] = source[row, model]
    return out


@summing_kernel
def _products(
    columns: Floats, origin: Floats, target: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    count = len(columns)
    size = (count + 4) // 3 * 3  # Padded with zeros to whole tiles.
    sums, tilt_noise, chunk = np.zeros((size, size)), np.zeros(count), np.zeros((size, _CHUNK))
    aims, roots = chunk[count], chunk[count + 1]
    for start in range(0, len(weights), _CHUNK):
        rows = slice(start, start + _CHUNK)
        weight, zero, aim = weights[rows], origin[rows], target[rows]
        for row in range(len(weight)):
            roots[row] = np.sqrt(weight[row])
            aims[row] = roots[row] * aim[row]
        for column in range(count):
            values, scaled, tilt = columns[column, rows], chunk[column], 0.0
            for row in range(len(values)):
                scaled[row] = offset = roots[row] * (values[row] - zero[row])
                tilt += (offset * (offset + aims[row])) ** 2
            tilt_noise[column] += tilt
        for first in range(0, size, 3):
            for second in range(0, first + 1, 3):
                _add_tile(chunk, len(weight), first, second, sums)
    return sums, tilt_noise


@summing_kernel
def _add_tile(chunk: Floats, rows: int, i: int, j: int, sums: Floats) -> None:
    """Nine products from six columns, so that arithmetic and not loading sets the pace."""
    ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
    for row in range(rows):
        a, b, c = chunk[i, row], chunk[i + 1, row], chunk[i + 2, row]
        x, y, z = chunk[j, row], chunk[j + 1, row], chunk[j + 2, row]
        ax, ay, az = ax + a * x, ay + a * y, az + a * z
        bx, by, bz = bx + b * x, by + b * y, bz + b * z
        cx, cy, cz = cx + c * x, cy + c * y, cz + c * z
    for place, total in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
        sums[i + place // 3, j + place % 3] += total
