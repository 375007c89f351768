"""Copy the chosen rows of a block, for a `filter` to store."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, kernel

Rows = NDArray[np.uint32]

_LARGEST_BUFFER = 1 << 22  # Floats.


class Compactor:
    """Cuts its copies from buffers that grow as they fill.

    The system backs large allocations with huge pages. Block-sized ones fault page by page,
    which takes longer than the copy itself.
    """

    def __init__(self) -> None:
        self._free, self._used, self._lock = np.empty(0), 0, Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Compactor, ()

    def keep(self, block: Block, rows: Rows, types: Sequence[np.dtype[Any]]) -> Block:
        """Some `rows` of a block without groups, its `numeric_pieces` in the given `types`."""
        columns = [self._allocate(len(rows), dtype) for dtype in types]
        for piece, column in zip(block.numeric_pieces(), columns, strict=True):
            _take(floats(piece), rows, column)
        return block.with_numbers(columns, rows=len(rows))

    def _allocate(self, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        size = (count * dtype.itemsize + 7) // 8
        with self._lock:
            if len(self._free) < size:
                self._free = np.empty(max(size, min(self._used // 2, _LARGEST_BUFFER)))
            taken, self._free = self._free[:size], self._free[size:]
            self._used += size
        return taken.view(dtype)[:count]


@kernel
def _take(values: Floats, rows: Rows, kept: NDArray[Any]) -> None:
    for place in range(len(rows)):
        kept[place] = values[rows[place]]
