"""The lowest and highest values of columns, in forms that add up across blocks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from concilia.engine.kernels import LARGEST, Floats, kernel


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
    # NumPy is fast down the columns of a wide matrix, so runs of rows are laid side by side.
    (rows, columns), run = matrix.shape, 1 + 1024 // matrix.shape[1]
    whole = rows - rows % run
    wide = matrix[:whole].reshape(-1, run * columns)
    low, high = wide.min(axis=0, initial=np.inf), wide.max(axis=0, initial=-np.inf)
    rest = matrix[whole:]
    return np.array(
        [
            np.vstack([low.reshape(run, columns), rest]).min(axis=0),
            np.vstack([high.reshape(run, columns), rest]).max(axis=0),
        ]
    )


def _ends(values: Floats) -> Floats:
    if not values.flags.f_contiguous:
        return _ends_by_column(values)
    by_column = np.atleast_2d(values.T).view(np.int64)
    ends = np.empty((2, len(by_column)), np.int64)
    _write_ends(by_column, ends)
    return ends.view(np.float64)


@kernel
def _write_ends(bits: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
    # With the negatives' bits flipped, floats sort as integers, whose minimum and maximum use
    # vector instructions. NaN sorts beyond infinity, so this finds it too.
    magnitude = 0x7FFFFFFFFFFFFFFF
    for column in range(len(bits)):
        low, high = magnitude, -magnitude - 1
        for row in range(bits.shape[1]):
            key = bits[column, row]
            key = key ^ magnitude if key < 0 else key
            low, high = key if key < low else low, key if key > high else high
        ends[0, column] = low ^ magnitude if low < 0 else low
        ends[1, column] = high ^ magnitude if high < 0 else high
