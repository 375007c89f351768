"""The lowest and highest values of columns, in forms that add up across blocks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from concilia.engine.kernels import LARGEST, Floats, kernel

# With these bits of the negatives flipped, floats sort as integers, whose minimum and maximum use
# vector instructions. NaN then sorts beyond infinity, so it is found too.
_MAGNITUDE = 0x7FFFFFFFFFFFFFFF


@dataclass(frozen=True)
class Span:
    """The lowest and highest of some values, which add up as sums do."""

    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, values: Floats) -> "Span":
        return cls(float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)))

    def __add__(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Ranges:
    """The lowest and highest value of some columns. NaN or infinity leaves an end not finite."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, columns: list[Floats]) -> "Ranges":
        """Each item is one column, or a (rows, columns) array of several."""
        return cls(*np.concatenate(list(map(_ends, columns)), axis=1))

    def __add__(self, other: "Ranges") -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __getitem__(self, columns: slice) -> "Ranges":
        return Ranges(self.low[columns], self.high[columns])

    def outside(self, low: float, high: float) -> list[int]:
        """Which columns hold anything but finite numbers from `low` to `high`."""
        # An average of ones can exceed one in its last digit.
        low, high = max(low - 1e-12 * abs(low), -LARGEST), min(high + 1e-12 * abs(high), LARGEST)
        ends = enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True))
        return [column for column, (least, most) in ends if not low <= least <= most <= high]


def _ends_by_column(matrix: Floats) -> Floats:
    # Runs of rows are laid side by side, so that the loop is long enough for vector instructions.
    (rows, columns), run = matrix.shape, 1 + 256 // matrix.shape[1]
    whole, bits = rows - rows % run, matrix.view(np.int64)
    keys = np.empty((2, run * columns), np.int64)
    keys[0], keys[1] = _MAGNITUDE, -_MAGNITUDE - 1
    _widen_keys(bits[:whole].reshape(-1, run * columns), keys)
    _widen_keys(bits[whole:], keys)
    by_run = keys.reshape(2, run, columns)
    ends = np.array([by_run[0].min(axis=0), by_run[1].max(axis=0)])
    return np.where(ends < 0, ends ^ _MAGNITUDE, ends).view(np.float64)


def _ends(values: Floats) -> Floats:
    if not values.flags.f_contiguous:
        return _ends_by_column(values)
    by_column = np.atleast_2d(values.T).view(np.int64)
    ends = np.empty((2, len(by_column)), np.int64)
    _write_ends(by_column, ends)
    return ends.view(np.float64)


@kernel
def _write_ends(bits: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
    for column in range(len(bits)):
        low, high = _MAGNITUDE, -_MAGNITUDE - 1
        for row in range(bits.shape[1]):
            key = bits[column, row]
            key = key ^ _MAGNITUDE if key < 0 else key
            low, high = key if key < low else low, key if key > high else high
        ends[0, column] = low ^ _MAGNITUDE if low < 0 else low
        ends[1, column] = high ^ _MAGNITUDE if high < 0 else high


@kernel
def _widen_keys(bits: NDArray[np.int64], keys: NDArray[np.int64]) -> None:
    low, high = keys[0], keys[1]
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            key = bits[row, column]
            key = key ^ _MAGNITUDE if key < 0 else key
            low[column], high[column] = min(low[column], key), max(high[column], key)
