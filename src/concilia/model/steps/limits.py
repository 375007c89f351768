"""Steps that keep a value within limits, or put it on a round number."""

from collections.abc import Iterator

import numpy as np

from concilia.engine.kernels import Floats, kernel
from concilia.inputs.schema import Inputs
from concilia.inputs.table import PREDICTION
from concilia.model.steps.base import Correction, Move, Source, Workspace
from concilia.stats.bounds import Bounds


class _Limit(Correction, frozen=True, kw_only=True):
    """Most rows pass through unchanged, and then there is nothing to explain."""

    @property
    def description(self) -> str:
        raise NotImplementedError

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        if (value := self.value(row)) != row.read(self.source)[0]:
            yield Move(self.description, value)


class Clip(_Limit, frozen=True, kw_only=True):
    bounds: Bounds

    @property
    def description(self) -> str:
        return f"clip to {self.bounds}"

    def correct(self, work: Workspace, out: Floats) -> None:
        np.clip(work.read(self.source), self.bounds.low, self.bounds.high, out=out)


def clip_to(bounds: Bounds, name: str = PREDICTION) -> tuple[Clip, ...]:
    """The step that clips a result, or none if the bounds are open."""
    return () if bounds == Bounds() else (Clip(source=name, into=name, bounds=bounds),)


class KeepInside(_Limit, frozen=True, kw_only=True):
    """Keep a probability at least a `share` as far from 0 and from 1 as the `reference` is."""

    reference: Source
    share: float

    @property
    def reads(self) -> tuple[Source, ...]:
        return self.source, self.reference

    @property
    def description(self) -> str:
        return "keep inside [0, 1]"

    def correct(self, work: Workspace, out: Floats) -> None:
        _keep_inside(work.read(self.source), work.read(self.reference), self.share, out)


class Snap(_Limit, frozen=True, kw_only=True):
    """Make a value that is all but a round number into that number.

    A score plus a shift can miss the label that it should equal by a last digit. A quantile would
    then lose all the rows that tie there.
    """

    decimals: int

    @property
    def description(self) -> str:
        return "drop a rounding error"

    def correct(self, work: Workspace, out: Floats) -> None:
        _snap(work.read(self.source), 10.0 ** min(max(self.decimals, 0), 308), out)


@kernel
def _keep_inside(values: Floats, reference: Floats, share: float, out: Floats) -> None:
    for row in range(len(values)):
        lowest, highest = share * reference[row], 1 - share * (1 - reference[row])
        out[row] = min(max(values[row], lowest), highest, 1.0)


@kernel
def _snap(values: Floats, power_of_ten: float, out: Floats) -> None:
    for row in range(len(values)):
        scaled = values[row] * power_of_ten
        near = abs(scaled - np.rint(scaled)) < 1e-3 and abs(scaled) < 2.0**52
        out[row] = np.rint(scaled) / power_of_ten if near else values[row]
