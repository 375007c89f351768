"""The step that adds up the input models, each with a weight."""

from collections.abc import Iterator

import numpy as np

from concilia.engine.kernels import Floats, floats, kernel
from concilia.inputs.schema import Inputs
from concilia.inputs.table import PREDICTION
from concilia.model.steps.base import Explanation, Move, Source, Step, Workspace

_CHUNK = 2_112  # Rows whose running sum stays in the fastest cache.


class Blend(Step, frozen=True, kw_only=True):
    into: str = PREDICTION
    weights: tuple[float, ...]  # One for each input model.
    intercept: float = 0.0

    @property
    def reads(self) -> tuple[Source, ...]:
        return tuple(model for model, weight in enumerate(self.weights) if weight)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.into,)

    def check(self, inputs: Inputs) -> None:
        if len(self.weights) != len(inputs.models):
            raise ValueError("the weights do not match the models")

    def apply(self, work: Workspace) -> None:
        _add_weighted(
            work.block.scores(), floats(self.weights), self.intercept, work.to_write(self.into)
        )

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        moves, total = [], 0.0
        for model, weight in enumerate(self.weights):
            if weight:
                total += weight * row.read(model)[0]
                moves.append(Move(f"{weight:.3g} × score of {inputs.models[model]}", total))
        if self.intercept or not moves:
            moves.append(Move("intercept", total + self.intercept))
        yield Explanation(self.into, None, moves)


@kernel
def _add_weighted(scores: Floats, weights: Floats, intercept: float, total: Floats) -> None:
    for first in range(0, len(total), _CHUNK):
        start, stop = np.uint64(first), np.uint64(min(first + _CHUNK, len(total)))
        for row in range(start, stop):
            total[row] = 0.0
        for model in range(len(weights)):
            weight = weights[model]
            if weight:
                for row in range(start, stop):
                    total[row] += weight * scores[model, row]
        for row in range(start, stop):
            total[row] += intercept
