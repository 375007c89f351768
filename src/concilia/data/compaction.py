"""Copy the chosen rows of a block, for a `filter` to store."""

from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from concilia.data.block import Block, Piece
from concilia.data.kernels import Floats, floats, kernel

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

    def keep(self, block: Block, chosen: NDArray[np.bool_], count: int) -> Block:
        """The `count` chosen rows of a block that has no groups."""

        def copy(piece: Piece) -> Piece:
            if piece is None:
                return None
            kept = self._allocate(count + 1)
            _compress(floats(piece), chosen.view(np.uint8), kept)
            return kept[:count]

        return Block(
            start=block.start,
            rows=count,
            raw_scores=[copy(piece) for piece in block.raw_scores],
            raw_labels=copy(block.raw_labels),
            raw_weights=copy(block.raw_weights),
            raw_extras={name: copy(piece) for name, piece in block.raw_extras.items()},
        )

    def _allocate(self, size: int) -> Floats:
        with self._lock:
            if len(self._free) < size:
                self._free = np.empty(max(size, min(self._used // 2, _LARGEST_SLAB)))
            taken, self._free = self._free[:size], self._free[size:]
            self._used += size
        return taken


@kernel
def _compress(values: Floats, chosen: NDArray[np.uint8], kept: Floats) -> None:
    count = np.uint64(0)
    for row in range(len(values)):
        kept[count] = values[row]  # Written either way, so that there is no branch to mispredict.
        count += np.uint64(chosen[row])
