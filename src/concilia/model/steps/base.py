"""What every step is: plain data that applies itself to a block and explains itself on a row."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats
from concilia.inputs.schema import Inputs
from concilia.inputs.table import PREDICTION

# A column that a step reads: an input model by its position, or an earlier result by its name.
Source = int | str


class Workspace:
    """A block's input scores, and the results that steps have written so far."""

    def __init__(self, block: Block, results: dict[str, Floats] | None = None) -> None:
        self.block = self.given = block  # Steps may change the scores of the first.
        self.results = results or {}
        self.all_within_bounds = True  # Kept by the steps that check scores as they read them.

    def read(self, source: Source) -> Floats:
        return self.block.score(source) if isinstance(source, int) else floats(self.results[source])

    def replace_scores(self, scores: Floats) -> None:
        """For a step that changes the input scores themselves, given as (models, rows)."""
        self.block = self.block.replace(raw_scores=scores)

    def to_write(self, name: str) -> Floats:
        if name not in self.results:
            self.results[name] = np.empty(self.block.rows)
        return self.results[name]


class Move(NamedTuple):
    """One line of an explanation: what happened to a row's value, and the value after it."""

    description: str
    value: float


class Explanation(NamedTuple):
    """How one of a step's results came about, for one row."""

    result: Source
    start: Source | None  # The column that the moves go on from, if any.
    moves: Iterable[Move]


def _kind(class_name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", class_name).lower()


class Step(Struct, frozen=True, kw_only=True, tag_field="step", tag=_kind):
    @property
    def reads(self) -> tuple[Source, ...]:
        raise NotImplementedError

    @property
    def writes(self) -> tuple[str, ...]:
        raise NotImplementedError

    def apply(self, work: Workspace) -> None:
        """Write the results. One may take the place of a column that the step reads."""
        raise NotImplementedError

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        """For a block of one row, before `apply`. Each last move gives exactly what that writes."""
        raise NotImplementedError

    def check(self, inputs: Inputs) -> None:
        """Raise ValueError if the fields do not fit the inputs: kernels do not check indexes."""


class Correction(Step, frozen=True, kw_only=True):
    """A step that changes one column, as most do."""

    source: Source = PREDICTION
    into: str = PREDICTION

    @property
    def reads(self) -> tuple[Source, ...]:
        return (self.source,)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.into,)

    def apply(self, work: Workspace) -> None:
        self.correct(work, work.to_write(self.into))

    def explain(self, row: Workspace, inputs: Inputs) -> Iterator[Explanation]:
        yield Explanation(self.into, self.source, self.moves(row, inputs))

    def correct(self, work: Workspace, out: Floats) -> None:
        raise NotImplementedError

    def moves(self, row: Workspace, inputs: Inputs) -> Iterator[Move]:
        raise NotImplementedError

    def value(self, row: Workspace) -> float:
        """What the step makes of one row."""
        out = np.empty(1)
        self.correct(row, out)
        return float(out[0])


def run(steps: Iterable[Step], block: Block, results: dict[str, Floats] | None = None) -> Workspace:
    """Apply the steps in order. Results that are named in `results` go into those arrays."""
    work = Workspace(block, results)
    for step in steps:
        step.apply(work)
    return work


def predictions(steps: Iterable[Step], block: Block) -> Floats:
    return run(steps, block).read(PREDICTION)


def with_predictions(steps: Iterable[Step], block: Block) -> Block:
    """The block with what the steps predict as its one model."""
    return block.replace(raw_scores=[predictions(steps, block)])


def check_groups(groups: Iterable[int], inputs: Inputs) -> None:
    if not all(0 <= group < len(inputs.grouping.groups) for group in groups):
        raise ValueError("the steps do not match the groups")


def groups_of(row: Block) -> set[int]:
    """The groups that a block's first row is in."""
    return set(row.cells.members()[:, row.cell[0]].tolist())
