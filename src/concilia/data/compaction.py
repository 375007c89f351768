"""Copy the chosen rows of a block, for a `filter` to store."""

from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from concilia.data.block import Block
from concilia.data.kernels import Floats, exact_type, floats, kernel

Rows = NDArray[np.uint32]

_LARGEST_SLAB = 1 << 22  # Floats.


class Compactor:
    """Cuts its copies from slabs that grow as they fill.

    The system backs large allocations with huge pages. Block-sized ones fault page by page,
    which takes longer than the copy itself.
    """

    def __init__(self) -> None:
        self._free, self._used, self._lock = np.empty(0), 0, Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Compactor, ()

    def keep(self, block: Block, converted: Block, rows: Rows) -> Block:
        """Some `rows` of a block without groups: read from it `converted`, and stored as narrow."""
        columns = []
        for piece, values in zip(block.numeric_pieces(), converted.numeric_pieces(), strict=True):
            columns.append(self._allocate(len(rows), exact_type(piece)))
            _take(floats(values), rows, columns[-1])
        return block.with_numbers(columns, rows=len(rows))

    def _allocate(self, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        size = (count * dtype.itemsize + 7) // 8
        with self._lock:
            if len(self._free) < size:
                self._free = np.empty(max(size, min(self._used // 2, _LARGEST_SLAB)))
            taken, self._free = self._free[:size], self._free[size:]
            self._used += size
        return taken.view(dtype)[:count]


def kept_row_bytes(block: Block) -> int:
    return sum(exact_type(piece).itemsize for piece in block.numeric_pieces())


@kernel
def _take(values: Floats, rows: Rows, kept: NDArray[Any]) -> None:
    for place in range(len(rows)):
        kept[place] = values[rows[place]]
