"""The blend on rows: its value, and the sums of products from which it is solved."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from concilia.data.block import Block
from concilia.data.kernels import Floats, floats, kernel, summing_kernel

# Rows that stay in the fastest caches while every product is taken. A power of two would make
# the columns compete for the same cache lines.
_CHUNK = 264


class Blend(Struct, frozen=True):
    weights: tuple[float, ...]
    intercept: float

    def weighted_sum(self, block: Block) -> Floats:
        return _weighted_sum(block.scores(), floats(self.weights))


class Products(NamedTuple):
    """With u each column minus the origin, and t the target."""

    pairs: Floats  # Σ w·a·b, for a and b among the u, t and 1.
    tilt_noise: Floats  # Σ (w·u·(u + t))²: for an error u, the variance of a fitted slope.


def products(columns: Floats, origin: Floats, target: Floats, weights: Floats) -> Products:
    size = len(columns) + 2
    padded, tilt_noise = _products(floats(columns), floats(origin), floats(target), weights)
    lower = np.tril(padded[:size, :size])
    return Products(lower + np.tril(lower, -1).T, tilt_noise)


@kernel
def _weighted_sum(scores: Floats, weights: Floats) -> Floats:
    out = np.zeros(scores.shape[1])
    for start in range(0, len(out), 8 * _CHUNK):
        rows = slice(start, start + 8 * _CHUNK)
        total = out[rows]
        for model, weight in enumerate(weights):
            score = scores[model, rows]
            for row in range(len(total) if weight else 0):
                total[row] += weight * score[row]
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
