"""The baselines of section 4.3: one answer from many models, without labels."""

from functools import partial
from typing import Any

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.schema import Inputs
from concilia.inputs.settings import check_choice, check_number, check_seed
from concilia.inputs.table import PREDICTION, bind
from concilia.model.replay import Fill, replay
from concilia.stats.bounds import Bounds
from concilia.stats.sampling import uniforms


def aggregate(
    P: Any, method: str = "mean", *, threshold: float | None = None, random_state: int | None = 0
) -> Any:
    """One prediction for each row, by a rule of Black, Raghavan and Barocas (2022).

    - "mean": the average score.
    - "mode": the majority's decision, 0 or 1, where a model decides 1 above `threshold`
      (0.5 for probabilities). A tied vote goes by the average score.
    - "randomized": for each row, the score of a model drawn at random.
    - "random_model": the scores of one model drawn at random.

    >>> aggregate([[0.9, 0.6, 0.0], [0.2, 0.4, 0.9]], "mode").tolist()
    [1.0, 0.0]
    """
    check_choice("method", method, ("mean", "mode", "randomized", "random_model"))
    seed = check_seed(random_state)
    table = bind(P)
    models = table.roles.models
    cut = 0.5 if threshold is None else check_number("threshold", threshold)
    fills: dict[str, Fill] = {
        "mean": _mean,
        "mode": partial(_vote, cut),
        "randomized": partial(_draw_for_each_row, seed),
        "random_model": partial(_copy, int(np.random.default_rng(seed).integers(len(models)))),
    }
    bounds = Bounds(0.0, 1.0) if method == "mode" and threshold is None else Bounds()
    return replay(
        table,
        Inputs(models, table.roles.models_named, bounds, bounds),
        fills[method],
        [PREDICTION],
        method == "randomized",
    )


def _mean(block: Block, out: Floats) -> None:
    block.scores().mean(axis=0, out=out[0])


def _vote(threshold: float, block: Block, out: Floats) -> None:
    scores = block.scores()
    lead = 2 * (scores > threshold).sum(axis=0, dtype=np.int16) - len(scores)
    out[0] = (lead > 0) | ((lead == 0) & (scores.mean(axis=0) > threshold))


def _draw_for_each_row(seed: int, block: Block, out: Floats) -> None:
    scores = block.scores()
    drawn = (uniforms(seed, block) * len(scores)).astype(np.intp)
    out[0] = scores.ravel().take(drawn * block.rows + np.arange(block.rows))


def _copy(model: int, block: Block, out: Floats) -> None:
    out[0] = block.score(model)
