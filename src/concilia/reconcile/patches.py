"""The record of one match of Algorithm 1, and its replay on any rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats, floats, kernel
from concilia.data.settings import GAP_SLACK

_CHUNK = 1024  # Rows that stay in the first-level cache while every patch passes over them.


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
    def _patches(self) -> Floats:
        return as_patches(self.rounds)

    def replay(self, first: Floats, second: Floats, out: Floats | None = None) -> Floats:
        """Both models after the patches, as a (2, rows) array."""
        return patch(first, second, self._patches, self.epsilon, self.bounds, out)

    def path(self, first: float, second: float) -> Floats:
        """One row's two scores before the first round and after each, as (rounds + 1, 2)."""
        path = [np.array([[first], [second]])]
        for one in self._patches:
            path.append(patch(path[-1][0], path[-1][1], one[np.newaxis], self.epsilon, self.bounds))
        return np.array(path)[:, :, 0]


def as_patches(rounds: Sequence[Round]) -> Floats:
    return np.array([(r.above, r.patched, r.shift) for r in rounds], np.float64).reshape(-1, 3)


def patch(
    first: Floats,
    second: Floats,
    patches: Floats,
    epsilon: float,
    bounds: Bounds,
    out: Floats | None = None,
) -> Floats:
    out = np.empty((2, len(first))) if out is None else out
    limits = epsilon * GAP_SLACK, float(bounds.low), float(bounds.high)
    _patch(floats(first), floats(second), floats(patches), *limits, out[0], out[1])
    return out


@kernel
def _patch(
    first: Floats,
    second: Floats,
    patches: Floats,
    gap: float,
    low: float,
    high: float,
    new_first: Floats,
    new_second: Floats,
) -> None:
    for start in range(0, len(first), _CHUNK):
        stop = start + _CHUNK
        old, pair = (
            (first[start:stop], second[start:stop]),
            (new_first[start:stop], new_second[start:stop]),
        )
        for model in range(2):
            source, target = old[model], pair[model]
            for row in range(len(source)):
                target[row] = source[row]
        for index in range(len(patches)):
            above, patched, shift = patches[index, 0], int(patches[index, 1]), patches[index, 2]
            moved, other = pair[patched], pair[1 - patched]
            sign = 1.0 if above == patched else -1.0
            for row in range(len(moved)):
                # Adding zero is faster than the masked store that a plain `if` compiles to.
                score = moved[row] + (shift if sign * (moved[row] - other[row]) > gap else 0.0)
                score = score if score > low else low
                moved[row] = score if score < high else high
