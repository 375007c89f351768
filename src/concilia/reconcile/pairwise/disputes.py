"""Keep only the rows on which a pair of models disagree: no patch ever changes the others."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.compaction import Compactor, Rows
from concilia.engine.kernels import Floats, exact_type, summing_kernel
from concilia.engine.passes import Blocks
from concilia.inputs.settings import check_epsilon
from concilia.inputs.survey import Survey, as_numbers, survey_of
from concilia.inputs.table import Roles, Table
from concilia.model.steps.pair import patch_table
from concilia.model.steps.pair_loops import PairSums
from concilia.stats.bounds import Bounds
from concilia.stats.ties import GAP_SLACK

_LABELS = 2  # Their place among a pair's numeric pieces.
_CHUNK = 256
_LARGEST_COPY = 0.55  # Of a block in memory. A larger one would cost more than it saves.


class DisputeSums(NamedTuple):
    kept: PairSums
    dropped_loss: Floats  # Of each model, on the rows where the two agree.


class Disputes(NamedTuple):
    """Stored blocks that hold every row on which a pair disagree by over `epsilon`."""

    blocks: Blocks
    sums: DisputeSums


class DisputeFilter:
    """The kernel of a `filter` that gives `Disputes`.

    With `copy_only_if_smaller`, a block that is mostly in dispute stays as it is.
    """

    def __init__(self, epsilon: float, copy_only_if_smaller: bool) -> None:
        self.epsilon = epsilon
        self._no_patches = patch_table([], epsilon, Bounds())
        self._compactor = Compactor()
        self._largest_copy = _LARGEST_COPY if copy_only_if_smaller else math.inf

    def __call__(self, block: Block) -> tuple[Block, DisputeSums]:
        return self.keep(block, block.in_floats(), binary=False)

    def keep(self, block: Block, converted: Block, binary: bool) -> tuple[Block, DisputeSums]:
        """`converted` is the block `in_floats`, and `binary` says that its labels are 0 or 1."""
        disputed, agreed_loss = _find_disputed(converted, self.epsilon * GAP_SLACK)
        # A round's time is that of reading these rows, so each column gets its narrowest type.
        types = [exact_type(piece) for piece in block.numeric_pieces()]
        if binary:
            types[_LABELS] = np.dtype(bool)
        size = len(disputed) * sum(dtype.itemsize for dtype in types)
        if size > self._largest_copy * (block.nbytes or 1):
            return block, DisputeSums(self._no_patches.sums(converted), np.zeros(2))
        kept = self._compactor.keep(converted, disputed, types)
        return kept, DisputeSums(self._no_patches.sums(kept), agreed_loss)


class FirstPass(NamedTuple):
    """The survey of a table and its first two models' disputes, from one reading of the rows."""

    survey: Survey | None
    epsilon: float
    disputes: Disputes | None  # None if some rows had to be skipped.

    @classmethod
    def of(cls, table: Table, pos_label: Any, epsilon: float | None) -> "FirstPass":
        """Without an `epsilon` it takes that of probabilities, and skips blocks that are none."""
        keeper = DisputeFilter(check_epsilon(epsilon, scale=1.0), table.blocks.resident)
        look = partial(_survey_and_keep, table.roles, pos_label, keeper, epsilon is None)
        blocks, found = table.blocks.filter(look)
        survey, sums, skipped = found or (None, None, 0)
        return cls(
            survey, keeper.epsilon, None if skipped or sums is None else Disputes(blocks, sums)
        )

    def disputes_for(self, epsilon: float, weight: float) -> Disputes | None:
        """The disputes, unless the checks of the input led to another ε or rescaled the weights."""
        assert self.survey is not None
        unchanged = epsilon == self.epsilon and weight == self.survey.labels.weight
        return self.disputes if unchanged else None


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


def _survey_and_keep(
    roles: Roles, pos_label: Any, keeper: DisputeFilter, only_probabilities: bool, raw: Block
) -> tuple[Block, tuple[Survey | None, DisputeSums | None, int]]:
    """The disputed rows; and the block's survey, those rows' sums, and how many were skipped."""
    block, classes = as_numbers(roles, pos_label, raw)
    converted, pair = block.in_floats(), pair_of(0, 1, block)
    survey = survey_of(roles, converted, classes)
    if survey is not None and not survey.ranges.outside(-np.inf, np.inf):
        in_unit = not survey.ranges[: len(roles.models) + 1].outside(0, 1)
        if in_unit or not only_probabilities:
            binary = in_unit and survey.labels.whole
            kept, sums = keeper.keep(pair, pair_of(0, 1, converted), binary)
            return kept, (survey, sums, 0)
    return pair.take(np.empty(0, np.intp)), (survey, None, block.rows)


def _find_disputed(block: Block, gap: float) -> tuple[Rows, Floats]:
    """The rows on which the models disagree, and each model's loss on the others."""
    columns = block.score(0), block.score(1), block.labels(), block.given_weights()
    listed = np.empty(block.rows, np.uint32)
    count, *loss = _list_disputed(*columns, gap, listed)
    return listed[:count], np.array(loss)


@summing_kernel
def _list_disputed(
    first: Floats, second: Floats, labels: Floats, weights: Floats | None, gap: float, listed: Rows
) -> tuple[np.uint64, float, float]:
    count, loss_first, loss_second = np.uint64(0), 0.0, 0.0
    for chunk in range(0, len(first), _CHUNK):
        start, stop = np.uint64(chunk), np.uint64(min(chunk + _CHUNK, len(first)))
        behind = start - count  # The marks use the unfilled end of the list as scratch space.
        for row in range(start, stop):
            listed[row - behind] = apart = abs(first[row] - second[row]) > gap
            weight = 1.0 if weights is None else weights[row]
            weight = 0.0 if apart else weight
            error_first, error_second = labels[row] - first[row], labels[row] - second[row]
            loss_first += weight * error_first * error_first
            loss_second += weight * error_second * error_second
        for row in range(start, stop):
            mark = listed[row - behind]
            listed[count] = row  # Written either way, so that no branch is mispredicted.
            count += mark
    return count, loss_first, loss_second
