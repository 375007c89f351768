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


def split(table: Table, fitting: float, held_out: float, seed: int) -> tuple[Table, Table]:
    """Two stored samples with no row in common. A row joins each with the chance given."""

    def sample(block: Block) -> tuple[Block, None]:
        draws = uniforms(seed, block)
        block = block.replace(raw_extras=block.raw_extras | {"held_out": draws < held_out})
        rows = np.flatnonzero(draws < held_out + fitting)
        return block if len(rows) == block.rows else block.take(rows), None

    def part(held: bool, block: Block) -> tuple[Block, None]:
        extras = dict(block.raw_extras)
        rows = np.flatnonzero(extras.pop("held_out") == held)
        return block.replace(raw_extras=extras).take(rows), None

    both, _ = table.blocks.filter(sample)  # One pass over an input that may be dear to read.
    first, second = (both.filter(partial(part, held))[0] for held in (False, True))
    return Table(table.roles, first), Table(table.roles, second)
