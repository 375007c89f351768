"""Sums over every pair of models, overall or by group, in memory that ignores the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, summing_kernel
from concilia.engine.passes import add

MOST_PAIR_SUMS = 2_000_000  # Pairs times groups, or pairs times the cells summed at once.
_TILE = 1024


@dataclass(frozen=True)
class PairMeasures:
    gap: float
    threshold: float
    baseline: int
    by_group: bool

    def sums(self, block: Block, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """Weighted, with a column for each group: each pair's |difference| and disagreement, and
        each model's decisions that differ from the baseline's.
        """
        pairs = len(scores) * (len(scores) - 1) // 2
        if self.by_group and block.cells.layout.groups > 1:
            sums = self._by_group(block, scores, pairs)
        else:
            sums = self._by_run(scores, block.weights(), np.array([0, block.rows]))
        return sums[:pairs], sums[pairs : 2 * pairs], sums[2 * pairs :]

    def _by_group(self, block: Block, scores: Floats, pairs: int) -> Floats:
        # With each cell's rows side by side, a sum by cell is as fast as one over all the rows.
        order = np.argsort(block.cell.astype(np.min_scalar_type(len(block.cells))), kind="stable")
        scores, weights = floats(scores.take(order, axis=1)), floats(block.weights().take(order))
        counts = np.bincount(block.cell)
        cells = np.flatnonzero(counts)
        edges = np.append(0, np.cumsum(counts[cells]))
        total: Any = None
        step = max(1, MOST_PAIR_SUMS // (8 * pairs))
        for first in range(0, len(cells), step):
            by_cell = self._by_run(scores, weights, edges[first : first + step + 1])
            total = add(total, block.cells.take(cells[first : first + step]).totals(by_cell))
        return total

    def _by_run(self, scores: Floats, weights: Floats, edges: np.ndarray) -> Floats:
        sums = np.zeros((len(edges) - 1, len(scores) ** 2))
        _add_runs(scores, weights, edges, self.gap, self.threshold, self.baseline, sums)
        return sums.T


@summing_kernel
def _add_runs(
    scores: Floats,
    weights: Floats,
    edges: np.ndarray,
    gap: float,
    threshold: float,
    baseline: int,
    sums: Floats,
) -> None:
    models = len(scores)
    pairs = models * (models - 1) // 2
    for run in range(len(sums)):
        # Every pair reads a tile of rows while it is in cache. Unsigned indexes vectorise.
        for first_row in range(edges[run], edges[run + 1], _TILE):
            start, stop = np.uint64(first_row), np.uint64(min(first_row + _TILE, edges[run + 1]))
            pair, alike = 0, True  # Equal weights come out of the sums, which saves time.
            for row in range(start, stop):
                alike &= weights[row] == weights[start]
            for one in range(models):
                for other in range(one + 1, models):
                    distance = disputed = 0.0
                    if alike:
                        count = 0
                        for row in range(start, stop):
                            difference = abs(scores[one, row] - scores[other, row])
                            distance += difference
                            count += difference > gap
                        distance, disputed = distance * weights[start], count * weights[start]
                    else:
                        for row in range(start, stop):
                            difference = abs(scores[one, row] - scores[other, row])
                            weight = weights[row]
                            distance += weight * difference
                            disputed += weight if difference > gap else 0.0
                    sums[run, pair] += distance
                    sums[run, pairs + pair] += disputed
                    pair += 1
                flipped = 0.0
                for row in range(start, stop):
                    yes, weight = scores[one, row] > threshold, weights[row]
                    flipped += weight if yes != (scores[baseline, row] > threshold) else 0.0
                sums[run, 2 * pairs + one] += flipped
