"""Steps that change the input scores themselves, before any other step reads them."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, kernel
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Explanation, Move, Source, Step, Workspace
from concilia.stats.bounds import Bounds
from concilia.stats.links import from_link


class _ScoreStep(Step, frozen=True, kw_only=True):
    @property
    def reads(self) -> tuple[Source, ...]:
        return ()

    @property
    def writes(self) -> tuple[str, ...]:
        return ()

    def apply(self, work: Workspace) -> None:
        work.replace_scores(self.changed(work.block))

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        old, new = row.block.scores(), self.changed(row.block)
        for model in np.flatnonzero(old != new).tolist():
            yield Explanation(model, model, [Move(self.describe(model), new[model, 0])])

    def changed(self, block: Block) -> Floats:
        scores = np.empty((len(block.raw_scores), block.rows))
        block.copy_scores(scores)
        self.change_in_place(scores)
        return scores

    def change_in_place(self, scores: Floats) -> None:
        raise NotImplementedError

    def describe(self, model: int) -> str:
        raise NotImplementedError


class ClipScores(_ScoreStep, frozen=True, kw_only=True):
    """Keep the scores where a logarithm or log-odds is finite."""

    limits: tuple[Bounds, ...]  # One for each input model.
    # For each, if any: what scores beyond a limit become, where that is not the limit itself.
    instead: tuple[tuple[float | None, float | None], ...] = ()

    def check(self, inputs: Inputs) -> None:
        if len(self.limits) != len(inputs.models) or len(self.instead) not in (0, len(self.limits)):
            raise ValueError("the limits do not match the models")

    def change_in_place(self, scores: Floats) -> None:
        limits = np.array([(limit.low, limit.high) for limit in self.limits])
        instead = np.array(self.instead, float) if self.instead else limits
        _clip_rows(scores, floats(limits), floats(np.where(np.isnan(instead), limits, instead)))

    def describe(self, model: int) -> str:
        return "make an extreme score less extreme"


class Logistic(Struct, frozen=True):
    """The log-odds of one model's raw score, once that is clipped to `span`."""

    model: int
    intercept: float
    slope: float
    span: Bounds


class ToProbabilities(_ScoreStep, frozen=True, kw_only=True):
    """Turn logits, margins, deciles and the like into probabilities."""

    lines: tuple[Logistic, ...]

    def check(self, inputs: Inputs) -> None:
        if not all(0 <= line.model < len(inputs.models) for line in self.lines):
            raise ValueError("the lines do not match the models")

    def change_in_place(self, scores: Floats) -> None:
        for line in self.lines:
            inside = scores[line.model].clip(line.span.low, line.span.high)
            scores[line.model] = from_link("logit", line.intercept + line.slope * inside)

    def describe(self, model: int) -> str:
        return "as a probability"


@kernel
def _clip_rows(scores: Floats, limits: Floats, instead: Floats) -> None:
    for model in range(len(scores)):
        low, high = limits[model, 0], limits[model, 1]
        below, above = instead[model, 0], instead[model, 1]
        for row in range(scores.shape[1]):
            score = scores[model, row]
            raised = below if score < low else score
            scores[model, row] = above if score > high else raised
