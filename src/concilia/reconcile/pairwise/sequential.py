"""Sequential Reconcile (section 4.3): each model in turn meets the survivor so far."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from msgspec import structs

from concilia.engine.block import Block
from concilia.inputs.dataset import Dataset
from concilia.inputs.table import PREDICTION
from concilia.model.steps import PairPatches
from concilia.model.steps.base import Source, predictions
from concilia.model.steps.pair import Match
from concilia.reconcile.pairwise.disputes import pair_of
from concilia.reconcile.pairwise.match import Rules, reconcile_pair
from concilia.stats.ties import TIE

Survivor = Literal["first", "second", "mean"]


def reconcile_in_turn(
    data: Dataset,
    rules: Rules,
    models: Sequence[int],
    pick: Callable[[Match], Survivor],
    reconcile: Callable[..., Match] = reconcile_pair,
) -> tuple[PairPatches, ...]:
    """The matches of the `models`, in that order. Each writes its survivor as the prediction."""
    opener, *others = models
    names, blocks, steps = data.inputs.models, data.blocks, list[PairPatches]()
    for number, second in enumerate(others, 1):
        match = reconcile(blocks.map(partial(pair_of, opener, second)), rules)
        first: Source = PREDICTION if steps else opener
        pair = steps[-1].survivor if steps else names[opener], names[second]
        into = {f"{pick(match)}_into": PREDICTION}
        steps.append(
            PairPatches(number=number, names=pair, first=first, second=second, match=match, **into)
        )
        if number < len(others):
            blocks = blocks.map(partial(_with_survivor, opener, steps[-1]))
            # Outside memory, storing the survivor rewrites every column, so it is done seldom.
            if blocks.resident or number % 8 == 0:
                blocks = blocks.stored()
    return tuple(steps)


def lower_brier(match: Match) -> Survivor:
    first, second = match.last.brier
    return "second" if second < first * (1 - TIE) else "first"


def either(random: np.random.Generator, match: Match) -> Survivor:
    return "second" if random.integers(2) else "first"


def _with_survivor(column: int, step: PairPatches, block: Block) -> Block:
    """During the fit, the survivor so far takes the place of the model that opened."""
    scores = list(block.raw_scores)
    scores[column] = predictions([structs.replace(step, first=column)], block)
    return block.replace(raw_scores=scores)
