"""The sums of products from which the blend, and then its patches, are solved."""

from typing import NamedTuple

import numpy as np

from concilia.data.block import Block
from concilia.data.kernels import Floats, floats, kernel, summing_kernel

_CHUNK = 512  # Rows that stay in the fastest caches while every product is taken.


class ErrorSums(NamedTuple):
    products: Floats  # Σ w·u·v, for u and v among each model's error, y − ȳ and 1.
    tilt_noise: Floats  # Σ (w·error·(score − ȳ))², by model: the variance of a fitted slope.


def error_sums(mean_label: float, block: Block) -> ErrorSums:
    scores, labels, weights = block.scores(), block.labels(), block.weights()
    return ErrorSums(
        products(scores, labels, labels - mean_label, weights),
        _tilt_noise(scores, labels, weights, mean_label),
    )


def products(columns: Floats, origin: Floats, target: Floats, weights: Floats) -> Floats:
    """Σ w·u·v, for u and v among each of the `columns` minus `origin`, `target` and 1."""
    size = len(columns) + 2
    lower = _products(floats(columns), floats(origin), floats(target), weights)[:size, :size]
    return np.tril(lower) + np.tril(lower, -1).T


def by_model(block: Block) -> Block:
    """The block with a row-major matrix of scores turned round, three times as fast as by NumPy."""
    scores = block.raw_scores
    if isinstance(scores, np.ndarray) and scores.dtype.kind == "f" and scores.flags.f_contiguous:
        return block.replace(raw_scores=_transpose(floats(scores.T)))
    return block


@kernel
def _transpose(by_row: Floats) -> Floats:
    out = np.empty((by_row.shape[1], len(by_row)))
    for start in range(0, len(by_row), 128):
        source = by_row[start : start + 128]
        for model in range(len(out)):
            target = out[model, start : start + 128]
            for row in range(len(target)):
                target[row] = source[row, model]
    return out


@summing_kernel
def _products(columns: Floats, origin: Floats, target: Floats, weights: Floats) -> Floats:
    count = len(columns)
    size = (count + 4) // 3 * 3  # Padded with zeros to whole tiles.
    sums, chunk, roots = np.zeros((size, size)), np.zeros((size, _CHUNK)), np.empty(_CHUNK)
    for start in range(0, len(weights), _CHUNK):
        stop = min(start + _CHUNK, len(weights))
        weight, zero, aim = weights[start:stop], origin[start:stop], target[start:stop]
        for row in range(len(weight)):
            roots[row] = np.sqrt(weight[row])
            chunk[count, row], chunk[count + 1, row] = roots[row] * aim[row], roots[row]
        for column in range(count):
            values, scaled = columns[column, start:stop], chunk[column]
            for row in range(len(values)):
                scaled[row] = roots[row] * (values[row] - zero[row])
        for first in range(0, size, 3):
            for second in range(0, first + 1, 3):
                _add_tile(chunk, stop - start, first, second, sums)
    return sums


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


@summing_kernel
def _tilt_noise(scores: Floats, labels: Floats, weights: Floats, mean_label: float) -> Floats:
    sums = np.zeros(len(scores))
    for model in range(len(scores)):
        score, total = scores[model], 0.0
        for row in range(len(score)):
            total += (weights[row] * (score[row] - labels[row]) * (score[row] - mean_label)) ** 2
        sums[model] = total
    return sums
