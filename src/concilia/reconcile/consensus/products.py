"""The sums of products from which the blend is solved."""

import math
from typing import NamedTuple

import numpy as np

from concilia.engine.kernels import Floats, floats, summing_kernel

# Rows that stay in the fastest caches while every product is taken. A power of two would make
# the columns compete for the same cache lines.
_CHUNK = 264


class Products(NamedTuple):
    """With u each column minus the origin, and t the target."""

    pairs: Floats  # Σ w·a·b, for a and b among the u, t and 1.
    tilt_noise: Floats  # Σ (w·u·(u + t))²: for an error u, the variance of a fitted slope.


def products(columns: Floats, origin: Floats, target: Floats, weights: Floats) -> Products:
    size = len(columns) + 2
    tiled = (size + 2) // 3 * 3  # Padded with zeros to whole tiles.
    padded, tilt_noise = np.zeros((tiled, tiled)), np.zeros(len(columns))
    rows = floats(columns), floats(origin), floats(target), weights
    _add_products(*rows, np.zeros((tiled, _CHUNK)), padded, tilt_noise)
    lower = np.tril(padded[:size, :size])
    return Products(lower + np.tril(lower, -1).T, tilt_noise)


@summing_kernel
def _add_products(
    columns: Floats,
    origin: Floats,
    target: Floats,
    weights: Floats,
    chunk: Floats,
    sums: Floats,
    tilt_noise: Floats,
) -> None:
    aims, roots = chunk[len(columns)], chunk[len(columns) + 1]
    for first in range(0, len(weights), _CHUNK):
        start, rows = np.uint64(first), np.uint64(min(_CHUNK, len(weights) - first))
        for row in range(rows):
            roots[row] = root = math.sqrt(weights[start + row])
            aims[row] = root * target[start + row]
        for column in range(len(columns)):
            tilt = 0.0
            for row in range(rows):
                offset = roots[row] * (columns[column, start + row] - origin[start + row])
                chunk[column, row] = offset
                tilt += (offset * (offset + aims[row])) ** 2
            tilt_noise[column] += tilt
        for i in range(0, len(sums), 3):
            for j in range(0, i + 1, 3):
                _add_tile(chunk, rows, i, j, sums)


@summing_kernel
def _add_tile(chunk: Floats, rows: np.uint64, i: int, j: int, sums: Floats) -> None:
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
