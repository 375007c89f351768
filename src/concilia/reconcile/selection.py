"""The meta-rule of section 4.3: which models are good enough to count."""

from collections.abc import Callable
from typing import Any

import numpy as np

from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import check_bounds, check_choice, check_number
from concilia.inputs.table import bind
from concilia.stats.losses import squared_errors
from concilia.stats.ties import TIE


def select_models(
    P: Any,
    y: Any,
    *,
    score: str = "brier",
    between: tuple[float, float] | None = None,
    within: float | None = None,
    predicate: Callable[[Floats, Floats], bool] | None = None,
    sample_weight: Any = None,
    exposure: Any = None,
    family: str = "auto",
    bounds: tuple[float, float] | None = None,
    pos_label: Any = None,
) -> list[Any]:
    """The models that meet every rule given: their names, or positions if they have none.

    `score` is "brier" (mean squared error) or "accuracy" (of decisions at 0.5). It must lie
    `between` two values, and `within` a distance of the best. `predicate(scores, labels)` is a
    rule of your own, on one model's whole column. With no rule, `within` is 0.05 (for real-valued
    labels, times the squared scale).

    >>> select_models({"a": [0.9, 0.2], "b": [0.8, 0.1], "c": [0.3, 0.6]}, [1, 0])
    ['a', 'b']
    """
    check_choice("score", score, ("brier", "accuracy"))
    table = bind(P, y, sample_weight=sample_weight, exposure=exposure)
    data = check(table, family=family, bounds=bounds, pos_label=pos_label)
    values = brier_scores(data) if score == "brier" else _accuracies(data)
    slack = TIE * np.abs(values)
    kept = np.ones(len(values), bool)
    if between is None and within is None and predicate is None:
        within = 0.05 * data.scale**2
    if limits := check_bounds(between, "between"):
        kept &= (values + slack >= limits.low) & (values - slack <= limits.high)
    if within is not None:
        best = values.min() if score == "brier" else values.max()
        kept &= np.abs(values - best) <= check_number("within", within, 0, ends="[]") + slack
    if predicate is not None:
        kept &= _ask(predicate, data)
    chosen = np.flatnonzero(kept).tolist()
    if not data.inputs.models_named:
        return chosen
    keys = {str(key): key for key in P.keys()} if hasattr(P, "keys") else {}  # noqa: SIM118
    return [keys.get(name, name) for name in (data.inputs.models[model] for model in chosen)]


def _accuracies(data: Dataset) -> Floats:
    if not (data.probabilities and data.labels.whole):
        raise InputError('score="accuracy" needs binary labels.')
    right = data.blocks.sum(lambda b: ((b.scores() > 0.5) == (b.labels() == 1)) @ b.weights())
    return right / data.weight


def _ask(predicate: Callable[[Floats, Floats], bool], data: Dataset) -> list[bool]:
    if not data.blocks.resident:
        raise InputError("A predicate sees whole columns, so it needs the rows in memory.")
    blocks = data.blocks.sum(lambda block: [block])
    labels = np.concatenate([block.labels() for block in blocks])
    return [
        bool(predicate(np.concatenate([block.score(model) for block in blocks]), labels))
        for model in range(len(data.inputs.models))
    ]


def brier_scores(data: Dataset) -> Floats:
    """Each model's weighted mean squared error."""
    losses = data.blocks.sum(lambda b: squared_errors(b.scores(), b.labels()) @ b.weights())
    return losses / data.weight
