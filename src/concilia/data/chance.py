"""Random draws that belong to a row's position, and so do not depend on blocks or partitions."""

from functools import partial

import numpy as np

from concilia.data.block import Block
from concilia.data.kernels import Floats
from concilia.data.table import Table

# Keeps these draws apart from those of a user who simulated the data with the same seed.
_STREAM = 0xC0C111A


def uniforms(seed: int, block: Block) -> Floats:
    bits = np.random.PCG64([_STREAM, seed]).advance(int(block.start))
    return np.random.Generator(bits).random(block.rows)


def split(table: Table, held_out: float, seed: int) -> tuple[Table, Table]:
    """The rows to fit on and the rows held out: each row is held out with the given chance."""

    def part(hold: bool, block: Block) -> Block:
        return block.take(np.flatnonzero((uniforms(seed, block) < held_out) == hold))

    return table.with_roles(partial(part, False)), table.with_roles(partial(part, True))
