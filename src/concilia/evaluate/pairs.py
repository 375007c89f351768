"""How far pairs of models disagree on held-out rows, before and after a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.table import Table
from concilia.model.steps import PairPatches
from concilia.model.steps.base import Workspace
from concilia.stats.losses import squared_errors, squared_loss
from concilia.stats.ranges import Span
from concilia.stats.ties import GAP_SLACK

_BINS = 40


class Density(NamedTuple):
    """Where the rows lie between two columns of scores."""

    names: tuple[str, str]
    shares: Floats  # Of the weight, on a square grid.
    disagreement: float


@dataclass(frozen=True)
class Densities:
    before: Density
    after: Density
    span: tuple[float, float]  # Of both sides of the grid.
    epsilon: float


def before_and_after(steps: Sequence[PairPatches], block: Block) -> Floats:
    """Each match's two models as they entered and as they left, as (matches, 2, 2, rows)."""
    work, pairs = Workspace(block), []
    for step in steps:
        before = np.array([work.read(step.first), work.read(step.second)])
        pairs.append((before, step.match.patches.apply(*before)))
        step.apply(work)
    return np.array(pairs)


def match_table(table: Table, steps: Sequence[PairPatches]) -> pl.DataFrame:
    """For each model of each match: its squared error and the disagreement, before and after."""

    def sums(block: Block) -> tuple[Floats, Floats, float]:
        pairs, weights = before_and_after(steps, block), block.weights()
        apart = _apart(pairs, steps[0].match.epsilon) @ weights
        return squared_errors(pairs, block.labels()) @ weights, apart, weights.sum()

    losses, apart, weight = table.blocks.sum(sums)
    rows = [
        (step.number, name, *losses[match, :, model] / weight, *apart[match] / weight)
        for match, step in enumerate(steps)
        for model, name in enumerate(step.names)
    ]
    measures = squared_loss(steps[0].match.bounds).column, "disagreement"
    columns = [f"{what}_{when}" for what in measures for when in ("before", "after")]
    return pl.DataFrame(rows, ["match", "model", *columns], orient="row")


def densities(
    table: Table,
    pairs: Callable[[Block], Floats],
    names: Sequence[tuple[str, str]],
    epsilon: float,
) -> Densities:
    """Two pairs of scores, given as (2, 2, rows), on one grid."""

    def look(block: Block) -> tuple[Span, Floats]:
        scores = pairs(block)
        return Span.of(scores), _apart(scores, epsilon) @ block.weights()

    span, apart = table.blocks.sum(look)
    low, width = span.low, (span.high - span.low) or 1.0

    def count(block: Block) -> Floats:
        places = ((pairs(block) - low) * (_BINS / width)).astype(np.intp).clip(0, _BINS - 1)
        squares = places[:, 0] * _BINS + places[:, 1]
        return np.array([np.bincount(some, block.weights(), _BINS**2) for some in squares], float)

    counts = table.blocks.sum(count).reshape(2, _BINS, _BINS)
    weight = counts[0].sum()
    before, after = map(Density, names, counts / weight, (apart / weight).tolist())
    return Densities(before, after, (low, low + width), epsilon)


def _apart(pairs: Floats, epsilon: float) -> NDArray[np.bool_]:
    return np.abs(pairs[..., 0, :] - pairs[..., 1, :]) > epsilon * GAP_SLACK
