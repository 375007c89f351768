"""Rashomon capacity of two classes, from each row's lowest and highest probability.

It takes four logarithms and two exponentials a row. The C library's go one value at a time and
would cost more than all the other measures together; these series use vector instructions.
"""

import math

import numpy as np

from concilia.engine.kernels import Floats, kernel, summing_kernel

_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH = tuple(2 / power for power in range(19, 0, -2))
_EXP = tuple(1 / math.factorial(power) for power in range(8, -1, -1))


@kernel
def capacity(low: Floats, high: Floats, out: Floats) -> None:
    """exp(C), C being the capacity of the channel with rows (1 − low, low) and (1 − high, high).

    It is exp(c0) + exp(c1), where (1 − p)·c0 + p·c1 = −H(p) at both ends, and lies in [1, 2].
    """
    for row in range(len(out)):
        a, b = low[row], high[row]
        at_low = _times_log(a) + _times_log(1 - a)
        slope = (_times_log(b) + _times_log(1 - b) - at_low) / (b - a)
        total = _exp(at_low - a * slope) + _exp(at_low + (1 - a) * slope)
        # Below this gap the slope is mostly rounding, and the capacity is 1 to eight digits.
        out[row] = min(max(total, 1.0), 2.0) if b - a > 1e-8 else 1.0


@summing_kernel
def _times_log(x: float) -> float:
    """x·log x for x in [0, 1], as x = 2^k·m with m within √2 of 1."""
    bits = np.float64(abs(x)).view(np.int64)
    power = (bits - _ROOT_HALF) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in _ATANH:
        series = series * (ratio * ratio) + coefficient
    return x * (np.int32(power) * math.log(2) + ratio * series)


@summing_kernel
def _exp(x: float) -> float:
    """exp(x / 64)^64, for x in [−30, 1]."""
    series = 0.0
    for coefficient in _EXP:
        series = series * (x / 64) + coefficient
    for _ in range(6):
        series *= series
    return series
