"""The record of one match of Algorithm 1, and its replay on any rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from concilia.engine.kernels import Floats
from concilia.reconcile.pairwise.loops import Patches
from concilia.stats.bounds import Bounds
from concilia.stats.ties import GAP_SLACK


class Round(Struct, frozen=True):
    """One patch, and the standing after it. Models and sides are 0 for the first, 1 the second."""

    above: Literal[0, 1]  # The side: the rows on which this model is the higher by more than ε.
    share: float
    patched: Literal[0, 1]
    shift: float
    brier: tuple[float, float]
    disagreement: float


class Match(Struct, frozen=True, dict=True):
    """Algorithm 1 on one pair: the standing before it, and every round."""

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
    def patches(self) -> Patches:
        return as_patches(self.rounds, self.epsilon, self.bounds)

    def path(self, first: float, second: float) -> Floats:
        """One row's two scores before the first round and after each, as (rounds + 1, 2)."""
        path = [np.array([[first], [second]])]
        for round_ in self.rounds:
            path.append(as_patches([round_], self.epsilon, self.bounds).apply(*path[-1]))
        return np.array(path)[:, :, 0]


def as_patches(rounds: Sequence[Round], epsilon: float, bounds: Bounds) -> Patches:
    table = np.array([(r.above, r.patched, r.shift) for r in rounds], np.float64).reshape(-1, 3)
    return Patches(table, (epsilon * GAP_SLACK, float(bounds.low), float(bounds.high)))
