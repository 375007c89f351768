"""Several methods' mean losses on the same rows, each paired with that of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.evaluate.holdout import Parts, Scores, Sizes
from concilia.stats.estimates import Estimate, estimates
from concilia.stats.losses import Loss

Verdict = Literal["better", "worse", "within noise", "reference"]


class MethodResult(NamedTuple):
    name: str
    loss: float
    change: Estimate  # From the reference's loss, row by row.
    verdict: Verdict


@dataclass(frozen=True)
class Comparison:
    loss: Loss
    methods: tuple[MethodResult, ...]
    tested: MethodResult  # The method whose fit on all rows is saved.
    reference: MethodResult
    sizes: Sizes

    @property
    def table(self) -> pl.DataFrame:
        rows = [
            (name, loss, change.value, change.low, change.high, verdict)
            for name, loss, change, verdict in self.methods
        ]
        columns = ["method", self.loss.column, "change", "low", "high", "verdict"]
        return pl.DataFrame(rows, columns, orient="row")


def compare(
    parts: Parts,
    names: Sequence[str],
    methods: Sequence[Scores],
    loss: Loss,
    *,
    tested: int,
    reference: int,
) -> Comparison:
    """One of the `methods` may give the scores of several `names`. The last two are positions."""

    def losses_and_changes(block: Block) -> Floats:
        losses = np.vstack([loss.of_rows(scores(block), block.labels()) for scores in methods])
        return np.vstack([losses, losses - losses[reference]])

    found = estimates(parts.held_out.blocks, losses_and_changes)
    results = []
    for place, name in enumerate(names):
        change = found[len(names) + place]
        if max(-change.low, change.high) < 1e-12 * found[reference].value:  # Rounding.
            change = Estimate(0.0, 0.0, 0.0)
        verdict = "reference" if place == reference else _verdict(change)
        results.append(MethodResult(name, found[place].value, change, verdict))
    return Comparison(loss, tuple(results), results[tested], results[reference], parts.sizes)


def _verdict(change: Estimate) -> Verdict:
    if change.high < 0:
        return "better"
    return "worse" if change.low > 0 else "within noise"
