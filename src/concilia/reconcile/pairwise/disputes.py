"""Keep only the rows on which a pair of models disagree: no patch ever changes the others."""

import math
from typing import Any

import numpy as np

from concilia.engine.block import Block
from concilia.engine.compaction import Compactor
from concilia.engine.kernels import Floats, exact_type
from concilia.engine.passes import Blocks
from concilia.inputs.dataset import Dataset
from concilia.inputs.settings import check_epsilon
from concilia.inputs.survey import Survey
from concilia.reconcile.pairwise.loops import Standing, find_disputed
from concilia.reconcile.pairwise.patches import as_patches
from concilia.stats.bounds import Bounds
from concilia.stats.ties import GAP_SLACK

Sifted = tuple[Standing, Floats]  # How the rows kept stand, and each model's loss on the others.
Disputes = tuple[Blocks, Sifted]

_LABELS = 2  # Their place among a pair's numeric pieces.


class Sieve:
    """The kernel of a `filter` that yields `Disputes`.

    If `sparing`, it leaves a block whole unless the copy would be well under the block's size.
    """

    def __init__(self, epsilon: float, sparing: bool) -> None:
        self.epsilon = epsilon
        self._unpatched = as_patches([], epsilon, Bounds())
        self._compactor = Compactor()
        self._largest_share = 0.55 if sparing else math.inf

    def __call__(self, block: Block) -> tuple[Block, Sifted]:
        return self.sift(block, block.in_floats(), binary=False)

    def sift(self, block: Block, converted: Block, binary: bool) -> tuple[Block, Sifted]:
        """`converted` is the block `in_floats`, and `binary` says that its labels are 0 or 1."""
        disputed, agreed_loss = find_disputed(converted, self.epsilon * GAP_SLACK)
        # A round takes as long as its bytes take to read, so they are kept as few as can be.
        types = [exact_type(piece) for piece in block.numeric_pieces()]
        if binary:
            types[_LABELS] = np.dtype(bool)
        size = len(disputed) * sum(dtype.itemsize for dtype in types)
        if size > self._largest_share * (block.nbytes or 1):
            return block, (self._unpatched.standing(converted), np.zeros(2))
        kept = self._compactor.keep(converted, disputed, types)
        return kept, (self._unpatched.standing(kept), agreed_loss)


class HeadStart:
    """The first two models' `Sieve`, as a rider on the checks of the input.

    Without an `epsilon` it guesses that of probabilities, and gives up on seeing other labels.
    """

    def __init__(self, epsilon: Any, resident: bool) -> None:
        self._guessed = epsilon is None
        self._sieve = Sieve(check_epsilon(epsilon, scale=1.0), sparing=resident)

    def __call__(self, block: Block, converted: Block, seen: Survey | None) -> tuple[Block, Any]:
        pair, models = pair_of(0, 1, block), len(block.raw_scores)
        in_unit = seen is not None and not seen.ranges[: models + 1].outside(0, 1)
        if seen is None or (self._guessed and not in_unit):
            return pair.take(np.empty(0, np.intp)), (None, block.rows)
        binary = in_unit and seen.labels.whole
        kept, sifted = self._sieve.sift(pair, pair_of(0, 1, converted), binary)
        return kept, (sifted, 0)

    def disputes(self, data: Dataset, epsilon: float) -> Disputes | None:
        """What it found, if it saw every row with the right `epsilon`."""
        assert data.ridden is not None
        blocks, (sifted, rows_missed) = data.ridden
        return (blocks, sifted) if epsilon == self._sieve.epsilon and not rows_missed else None


def pair_of(first: int, second: int, block: Block) -> Block:
    """The block with only two of its models, and no groups."""
    return Block(
        start=block.start,
        rows=block.rows,
        raw_scores=[block.raw_scores[first], block.raw_scores[second]],
        raw_labels=block.raw_labels,
        raw_weights=block.raw_weights,
        raw_extras=block.raw_extras,
    )
