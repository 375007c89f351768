"""The step that replays one match of Algorithm 1."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from concilia.engine.kernels import Floats
from concilia.inputs.schema import Inputs
from concilia.model.steps.base import Explanation, Move, Source, Step, Workspace
from concilia.model.steps.pair_loops import PatchTable
from concilia.stats.bounds import Bounds
from concilia.stats.ties import GAP_SLACK


class Round(Struct, frozen=True):
    """One patch, and the figures after it. Models and sides are 0 for the first, 1 the second."""

    above: Literal[0, 1]  # The side: the rows on which this model is the higher by more than ε.
    share: float
    patched: Literal[0, 1]
    shift: float
    brier: tuple[float, float]
    disagreement: float


class Match(Struct, frozen=True, dict=True):
    """Algorithm 1 on one pair: the figures before it, and every round."""

    alpha: float
    epsilon: float
    bounds: Bounds
    brier: tuple[float, float]
    disagreement: float
    rounds: tuple[Round, ...] = ()

    @property
    def last(self) -> "Round | Match":
        """Whichever holds the final `brier` and `disagreement`."""
        return self.rounds[-1] if self.rounds else self

    @cached_property
    def patches(self) -> PatchTable:
        return patch_table(self.rounds, self.epsilon, self.bounds)

    def path(self, first: float, second: float) -> Floats:
        """One row's two scores before the first round and after each, as (rounds + 1, 2)."""
        path = [np.clip([[first], [second]], self.bounds.low, self.bounds.high)]
        for round_ in self.rounds:
            path.append(patch_table([round_], self.epsilon, self.bounds).apply(*path[-1]))
        return np.array(path)[:, :, 0]


class PairPatches(Step, frozen=True, kw_only=True):
    """Patch two columns against each other, and write either of them, both, or their mean."""

    number: int  # Of the match, from 1.
    names: tuple[str, str]  # The input models that the two columns began as.
    first: Source
    second: Source
    first_into: str | None = None
    second_into: str | None = None
    mean_into: str | None = None
    match: Match

    @property
    def reads(self) -> tuple[Source, ...]:
        return self.first, self.second

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.first_into, self.second_into, self.mean_into)))

    @property
    def survivor(self) -> str:
        """The model whose patched scores go on. A mean goes on under the first one's name."""
        return self.names[0 if self.second_into is None else 1]

    def apply(self, work: Workspace) -> None:
        old, names = (
            (work.read(self.first), work.read(self.second)),
            (self.first_into, self.second_into),
        )
        new = {side: work.to_write(name) for side, name in enumerate(names) if name is not None}
        if self.mean_into is not None:
            new = dict(enumerate(np.empty((2, work.block.rows)))) | new
        work.all_within_bounds &= self.match.patches.write(*old, new)
        if self.mean_into is not None:
            work.to_write(self.mean_into)[:] = (new[0] + new[1]) / 2

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        first, second = self.match.path(row.read(self.first)[0], row.read(self.second)[0]).T
        sides = (self.first_into, self.first, first), (self.second_into, self.second, second)
        for into, source, path in sides:
            if into is not None:
                clipped = path[0] != row.read(source)[0]
                clip = [Move(f"clip to {self.match.bounds}", path[0])] if clipped else []
                yield Explanation(into, source, [*clip, *self._moves(path)])
        if self.mean_into is not None:
            mean = (first + second) / 2
            average = Move(f"match {self.number}: average with {self.names[1]}", mean[0])
            yield Explanation(self.mean_into, self.first, [average, *self._moves(mean)])

    def describe_side(self, above: int) -> str:
        return f"{self.names[above]} above {self.names[1 - above]}"

    def _moves(self, path: Floats) -> Iterator[Move]:
        for index in np.flatnonzero(np.diff(path)):
            side = self.describe_side(self.match.rounds[index].above)
            yield Move(f"match {self.number}, round {index + 1}: {side}", path[index + 1])


def patch_table(rounds: Sequence[Round], epsilon: float, bounds: Bounds) -> PatchTable:
    table = np.array([(r.above, r.patched, r.shift) for r in rounds], np.float64).reshape(-1, 3)
    return PatchTable(table, (epsilon * GAP_SLACK, float(bounds.low), float(bounds.high)))
