"""Rashomon capacity of two classes, from each row's lowest and highest probability.

It takes four logarithms and two exponentials a row. The C library's go one value at a time and
would cost more than all the other measures together; these series use vector instructions.
"""

import math

import numpy as np

from concilia.data.kernels import Floats, kernel

_TILE = 512
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH = tuple(2 / power for power in range(19, 0, -2))
_EXP = tuple(1 / math.factorial(power) for power in range(8, -1, -1))


@kernel
def capacity(low: Floats, high: Floats, out: Floats) -> None:
    """exp(C), C being the capacity of the channel with rows (1 − low, low) and (1 − high, high).

    It is exp(c0) + exp(c1), where (1 − p)·c0 + p·c1 = −H(p) at both ends, and lies in [1, 2].
    """
    work = np.empty((4, _TILE))
    for start in range(0, len(out), _TILE):
        a, b = low[start : start + _TILE], high[start : start + _TILE]
        rows, result = len(a), out[start : start + _TILE]
        first, second, third, fourth = work[0], work[1], work[2], work[3]
        for row in range(rows):
            first[row], second[row] = a[row], 1 - a[row]
        for row in range(rows):
            third[row], fourth[row] = b[row], 1 - b[row]
        for term in range(4):
            _times_log(work[term, :rows])
        for row in range(rows):
            at_low = first[row] + second[row]
            slope = (third[row] + fourth[row] - at_low) / (b[row] - a[row])
            first[row] = at_low - a[row] * slope
            second[row] = first[row] + slope
        _exp(first[:rows])
        _exp(second[:rows])
        for row in range(rows):
            # Below this gap the slope is mostly rounding, and the capacity is 1 to eight digits.
            total = first[row] + second[row] if b[row] - a[row] > 1e-8 else 1.0
            result[row] = min(max(total, 1.0), 2.0)


@kernel
def _times_log(values: Floats) -> None:
    """Replace each x in [0, 1] by x·log x, as x = 2^k·m with m within √2 of 1."""
    for row in range(len(values)):
        bits = np.float64(abs(values[row])).view(np.int64)
        power = (bits - _ROOT_HALF) >> 52
        mantissa = np.int64(bits - (power << 52)).view(np.float64)
        ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
        for coefficient in _ATANH:
            series = series * (ratio * ratio) + coefficient
        values[row] *= np.int32(power) * math.log(2) + ratio * series


@kernel
def _exp(values: Floats) -> None:
    """Replace each x in [−30, 1] by exp(x / 64)^64."""
    for row in range(len(values)):
        small, series = values[row] / 64, 0.0
        for coefficient in _EXP:
            series = series * small + coefficient
        for _ in range(6):
            series *= series
        values[row] = series
