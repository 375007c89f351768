"""Set rows aside, and fit a copy of an estimator on the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.exposure import in_rates
from concilia.inputs.schema import Inputs
from concilia.inputs.settings import check_number, check_whole
from concilia.inputs.survey import in_numbers
from concilia.inputs.table import Table
from concilia.model.estimator import Estimator, fit_table
from concilia.model.fitted import Model
from concilia.model.replay import compute
from concilia.model.steps import ToProbabilities
from concilia.model.steps.base import run
from concilia.stats.sampling import uniforms

FEWEST_ROWS = 10  # In each part.

# More rows would narrow no interval that anyone reads, so a larger input is sampled.
_MOST_ROWS, _MOST_VALUES = 4_000_000, 40_000_000

Scores = Callable[[Block], Floats]  # A method: from a block to its (columns, rows) scores.


@dataclass(frozen=True)
class Sizes:
    fitting_rows: int
    held_out_rows: int


@dataclass(frozen=True)
class Parts:
    fitting: Table
    held_out: Table
    sizes: Sizes

    def with_probabilities(self, model: Model[Any]) -> "Parts":
        """So that raw scores can be judged. `model` must come from the fitting part."""
        fitting, held_out = (
            with_probabilities(table, model) for table in (self.fitting, self.held_out)
        )
        return Parts(fitting, held_out, self.sizes)


def _ignore(doing: str, done: float) -> None:
    pass


@dataclass(frozen=True)
class Plan:
    holdout: float = 0.3
    seed: int = 0
    depth: int = 2
    progress: Callable[[str, float], None] = _ignore  # Gets the task and the share of work done.

    def __post_init__(self) -> None:
        check_number("holdout", self.holdout, 0, 1)
        check_whole("seed", self.seed)

    @property
    def settings(self) -> dict[str, Any]:
        return {"holdout": self.holdout, "seed": self.seed, "depth": self.depth}

    def hold_out(
        self, table: Table, rows: int, model: Model[Any], pos_label: Any = None
    ) -> Parts | None:
        """A random split of a checked table, or None if a part would be too small to say anything.

        The parts keep the levels and cuts of `model`, so that every table names groups alike.
        """
        self.progress("Testing on held-out rows", 0.55)
        table = replace(table, roles=replace(table.roles, learnt=model.inputs.grouping.attributes))
        sampled = min(1.0, min(_MOST_ROWS, _MOST_VALUES / len(table.roles.models)) / rows)
        shares = sampled * (1 - self.holdout), sampled * self.holdout
        parts = _split(in_rates(in_numbers(table, pos_label)), *shares, self.seed)
        sizes = [part.blocks.sum(_rows_with_weight) or 0 for part in parts]
        return Parts(*parts, Sizes(*sizes)) if min(sizes) >= FEWEST_ROWS else None


def refit(estimator: Estimator[Any], part: Table, **settings: Any) -> Model[Any]:
    """The model of a copy that is fitted on a part, whose labels are numbers already."""
    copy = type(estimator)(**estimator.get_params(deep=False) | settings)
    return fit_table(copy, part).model_


def read_like(inputs: Inputs) -> dict[str, Any]:
    """Settings that make a part be read as the whole was, whichever labels it happens to hold."""
    bounds = inputs.bounds.lower, inputs.bounds.upper
    return {"family": inputs.family, "bounds": bounds, "pos_label": None}


def outputs_of(table: Table, model: Model[Any]) -> Scores:
    """For a table `with_probabilities`."""
    steps = tuple(step for step in model.steps if not isinstance(step, ToProbabilities))
    model = structs.replace(model, steps=steps)
    return partial(compute, table.roles, model.inputs, model.fill, len(model.outputs))


def scored_by(table: Table, scores: Scores, names: Sequence[str]) -> Table:
    """The table with other scores in place of its own, stored because several passes follow."""
    scored = table.with_roles(lambda b: b.replace(raw_scores=scores(b)), models=tuple(names))
    return replace(scored, blocks=scored.blocks.stored())


def _rows_with_weight(block: Block) -> int:
    return int(np.count_nonzero(block.weights()))


def _split(table: Table, fitting: float, held_out: float, seed: int) -> tuple[Table, Table]:
    """Two stored samples with no row in common. A row joins each with the chance given."""

    def sample(block: Block) -> tuple[Block, None]:
        draws = uniforms(seed, block)
        block = block.replace(raw_extras=block.raw_extras | {"held_out": draws < held_out})
        rows = np.flatnonzero(draws < held_out + fitting)
        return block if len(rows) == block.rows else block.take(rows), None

    def part(held: bool, block: Block) -> tuple[Block, None]:
        extras = dict(block.raw_extras)
        rows = np.flatnonzero(extras.pop("held_out") == held)
        return block.replace(raw_extras=extras).take(rows), None

    both, _ = table.blocks.filter(sample)  # One pass over an input that may be slow to read.
    first, second = (both.filter(partial(part, held))[0] for held in (False, True))
    return Table(table.roles, first), Table(table.roles, second)


def with_probabilities(table: Table, model: Model[Any]) -> Table:
    """A table in numbers, with any raw scores as the probabilities that `model` makes of them."""
    if not (steps := model.steps_of(ToProbabilities)):
        return table
    return replace(table, blocks=table.blocks.map(lambda block: run(steps, block).block))
