"""The audit's pass: sums of powers of the residuals, by group and by score range."""

from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, floats, kernel
from concilia.groups.factors import Keys, number_keys
from concilia.stats.noise import centred_squares, effective_rows

_UNWEIGHTED_SUMS = 5


class ErrorSums(NamedTuple):
    """Sums over each group's rows, of the weight w, the label y and the error e = f − y."""

    rows: Floats
    wy: Floats
    we: Floats
    wwee: Floats
    wwweee: Floats
    w: Floats
    ww: Floats
    www: Floats
    wwe: Floats

    @classmethod
    def of(cls, sums: Floats) -> "ErrorSums":
        if len(sums) == _UNWEIGHTED_SUMS:
            sums = sums[[0, 1, 2, 3, 4, 0, 0, 0, 2]]  # Every power of w is 1.
        return cls(*sums)

    @property
    def error(self) -> Floats:
        return self.we / self.w

    @property
    def observed(self) -> Floats:
        return self.wy / self.w

    @property
    def effective_rows(self) -> Floats:
        return effective_rows(self.w, self.ww)

    @property
    def step(self) -> Floats:
        """The share of the group's weight in one row, among the rows that make its variance."""
        return self.www / self.ww / self.w

    @property
    def variance(self) -> Floats:
        """Of one row's error. Over `effective_rows` it is the mean's sandwich variance."""
        return centred_squares(self.error, self.ww, self.wwe, self.wwee) / self.ww

    @property
    def jump(self) -> Floats:
        """The errors' third central moment over their second: the size of a rare large one."""
        third = self.wwweee / self.www - 3 * self.error * self.variance - self.error**3
        varied = self.variance > 1e-5 * self.error**2  # Or rounding would be all that is left.
        return np.divide(third, self.variance, out=np.zeros_like(third), where=varied)


def by_group(block: Block) -> Floats:
    """The (sums, groups) of `ErrorSums.of`."""
    return block.cells.totals(_by_cell(block, block.cell, len(block.cells)))


def by_range(cuts: Floats, groups: int, block: Block) -> Floats:
    """The same as (sums, ranges, groups). Range i is above cut i - 1, up to and with cut i."""
    ranges = len(cuts) + 1
    # Only the pairs of a cell and a range that occur, which are never more than the rows.
    keys = block.cell.astype(np.uint64) * np.uint64(ranges)
    _add_range(block.score(0), floats(cuts), keys)
    pair, first_rows = number_keys(keys)
    by_pair = _by_cell(block, pair, len(first_rows))
    cell_of_pair, range_of_pair = np.divmod(keys[first_rows].astype(np.intp), ranges)
    sums = np.zeros((len(by_pair), ranges, groups))
    for place in np.unique(range_of_pair):
        here = np.flatnonzero(range_of_pair == place)
        sums[:, place] = block.cells.take(cell_of_pair[here]).totals(by_pair[:, here])
    return sums


def _by_cell(block: Block, cell: Index, cells: int) -> Floats:
    count = _UNWEIGHTED_SUMS if block.raw_weights is None else len(ErrorSums._fields)
    sums = np.zeros((cells, count))
    _add_powers(block.score(0), block.labels(), block.weights(), cell, sums)
    return sums.T


@kernel
def _add_powers(scores: Floats, labels: Floats, weights: Floats, cell: Index, sums: Floats) -> None:
    weighted = sums.shape[1] > _UNWEIGHTED_SUMS
    for row in range(len(scores)):
        at, w = np.uint32(cell[row]), weights[row]
        we = w * (scores[row] - labels[row])
        sums[at, 0] += 1.0 if w > 0 else 0.0
        sums[at, 1] += w * labels[row]
        sums[at, 2] += we
        sums[at, 3] += we * we
        sums[at, 4] += we * we * we
        if weighted:
            sums[at, 5] += w
            sums[at, 6] += w * w
            sums[at, 7] += w * w * w
            sums[at, 8] += w * we


@kernel
def _add_range(scores: Floats, cuts: Floats, keys: Keys) -> None:
    for place in range(len(cuts)):
        cut = cuts[place]
        for row in range(len(keys)):
            keys[row] += np.uint64(scores[row] > cut)
