"""Random draws that belong to a row's position, and so do not depend on blocks or partitions."""

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats

# Keeps these draws apart from those of a user who simulated the data with the same seed.
_STREAM = 0xC0C111A


def uniforms(seed: int, block: Block) -> Floats:
    bits = np.random.PCG64([_STREAM, seed]).advance(int(block.start))
    return np.random.Generator(bits).random(block.rows)
