"""Blocks that are read again in each pass, and stored in bounded memory."""

import pickle
import tempfile
from collections.abc import Iterable
from threading import Lock

from concilia.engine.block import Block
from concilia.engine.passes import Blocks, LocalBlocks

MOST_BYTES_IN_MEMORY = 256 << 20  # For each `filter`; up to three are alive at once.


class StreamBlocks(LocalBlocks):
    resident = False

    def _store(self, blocks: Iterable[Block]) -> Blocks:
        store = _SpillingStore(blocks)
        return StreamBlocks(store.places, store.read)


class _SpillingStore:
    """The first blocks in memory, and the rest in a file without a name, which no crash leaves."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.places: list[Block | int] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the store)
        self._lock = Lock()
        size = 0
        for block in blocks:
            size += block.nbytes
            if size <= MOST_BYTES_IN_MEMORY:
                self.places.append(block)
            else:
                self.places.append(self._file.tell())
                pickle.dump(block, self._file, protocol=5)

    def read(self, place: Block | int) -> Block:
        if isinstance(place, Block):
            return place
        with self._lock:
            self._file.seek(place)
            return pickle.load(self._file)

    def __del__(self) -> None:
        self._file.close()
