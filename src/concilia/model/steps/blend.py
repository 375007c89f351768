"""Steps that add up the input models, each with a weight: as they are, or on the link's scale."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from concilia.engine.kernels import Floats, floats, kernel
from concilia.inputs.schema import Inputs
from concilia.inputs.table import PREDICTION
from concilia.model.steps.base import Correction, Explanation, Move, Source, Step, Workspace
from concilia.stats.bounds import Bounds
from concilia.stats.links import SCALE_NAMES, Link, from_link, to_link

_CHUNK = 2_112  # Rows whose running sum stays in the fastest cache.


class Blend(Step, frozen=True, kw_only=True):
    """intercept + Σ weight·score, with no extrapolation beyond the `spans`, if there are any."""

    into: str = PREDICTION
    weights: tuple[float, ...]  # One for each input model.
    intercept: float = 0.0
    spans: tuple[Bounds, ...] = ()  # Of each model's scores in the fit.

    @property
    def reads(self) -> tuple[Source, ...]:
        return tuple(model for model, weight in enumerate(self.weights) if weight)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.into,)

    def check(self, inputs: Inputs) -> None:
        if len(self.weights) != len(inputs.models) or len(self.spans) not in (0, len(self.weights)):
            raise ValueError("the weights do not match the models")

    def apply(self, work: Workspace) -> None:
        terms = _terms(self.weights, self.spans)
        _add_weighted(work.block.scores(), terms, self.intercept, work.to_write(self.into))

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        scores, terms, total = row.block.scores(), _terms(self.weights, self.spans), np.empty(1)
        moves = []
        for model, weight in enumerate(self.weights):
            if weight:
                _add_weighted(scores, terms[: model + 1], 0.0, total)
                what = f"score of {inputs.models[model]}"
                if (given := row.given.score(model)[0]) != scores[model, 0]:
                    what += f" ({given:.4g}, taken as {scores[model, 0]:.4g})"
                moves.append(Move(f"{weight:.3g} × {what}", total[0]))
        if self.intercept or not moves:
            _add_weighted(scores, terms, self.intercept, total)
            moves.append(Move("intercept", total[0]))
        yield Explanation(self.into, None, moves)


class LogPool(Correction, frozen=True, kw_only=True):
    """A blend on the link's scale, of the input models and then the `source`."""

    link: Link
    weights: tuple[float, ...]
    intercept: float
    spans: tuple[Bounds, ...]  # Of each of those columns in the fit, on the link's scale.

    @property
    def reads(self) -> tuple[Source, ...]:
        return self.source, *(model for model, weight in enumerate(self.weights[:-1]) if weight)

    def check(self, inputs: Inputs) -> None:
        if not len(self.weights) == len(self.spans) == len(inputs.models) + 1:
            raise ValueError("the weights do not match the models")

    def correct(self, work: Workspace, out: Floats) -> None:
        used, terms = np.flatnonzero(self.weights), _terms(self.weights, self.spans)
        columns = np.empty((len(used), work.block.rows))
        for column, place in zip(columns, used.tolist(), strict=True):
            column[:] = work.read(self.source if place == len(terms) - 1 else place)
        _add_weighted(to_link(self.link, columns), floats(terms[used]), self.intercept, out)
        out[:] = from_link(self.link, out)

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        """The models take their weights from the source, one by one; then the total is set."""
        scale, weights = SCALE_NAMES[self.link], [0.0] * len(inputs.models)
        for model, weight in enumerate(self.weights[:-1]):
            if weight:
                weights[model] = weight
                so_far = structs.replace(self, weights=(*weights, 1 - sum(weights)), intercept=0.0)
                what = f"{weight:.3g} of the way to the {scale} of {inputs.models[model]}"
                yield Move(what, so_far.value(row))
        stretched = structs.replace(self, intercept=0.0).value(row)
        yield Move(f"weights that add up to {sum(self.weights):.3g}, on the {scale}", stretched)
        if self.intercept:
            yield Move("intercept", self.value(row))


def _terms(weights: Sequence[float], spans: Sequence[Bounds]) -> Floats:
    """For each column: its weight, its weight beyond its span, and the span's ends.

    The weights beyond add up to one, so the correction there is that of the nearest end.
    """
    total = sum(weights) or 1.0
    ends = [(span.low, span.high) for span in spans] or [(-np.inf, np.inf)] * len(weights)
    return floats(
        [(weight, weight / total, *end) for weight, end in zip(weights, ends, strict=True)]
    )


@kernel
def _add_weighted(scores: Floats, terms: Floats, intercept: float, total: Floats) -> None:
    for first in range(0, len(total), _CHUNK):
        start, stop = np.uint64(first), np.uint64(min(first + _CHUNK, len(total)))
        for row in range(start, stop):
            total[row] = 0.0
        for model in range(len(terms)):
            weight, beyond = terms[model, 0], terms[model, 1]
            low, high = terms[model, 2], terms[model, 3]
            if weight:
                for row in range(start, stop):
                    score = scores[model, row]
                    raised = score if score > low else low
                    inside = raised if raised < high else high
                    total[row] += weight * inside + beyond * (score - inside)
        for row in range(start, stop):
            total[row] += intercept
