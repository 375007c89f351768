"""Before-and-after figures, on rows that the fit did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.inputs.survey import in_numbers
from concilia.inputs.table import Table
from concilia.model.estimator import Model
from concilia.model.replay import compute
from concilia.reconcile.pairwise.sequential import Tournament
from concilia.stats.estimates import Estimate, estimates
from concilia.stats.sampling import uniforms
from concilia.stats.ties import GAP_SLACK

FEWEST_ROWS = 10  # In each part.

# More rows would narrow no interval that anyone reads, so a larger input is sampled.
_MOST_ROWS, _MOST_VALUES = 4_000_000, 40_000_000

Scores = Callable[[Block], Floats]  # A method: from a block to its (columns, rows) scores.
Loss = Callable[[Floats, Floats], Floats]  # From (columns, rows) scores and labels, to each row's.


@dataclass(frozen=True)
class Parts:
    fitting: Table
    held_out: Table
    fitting_rows: int
    held_out_rows: int


def hold_out(table: Table, rows: int, share: float, seed: int, pos_label: Any) -> Parts | None:
    """A random split of a checked table, or None if a part would be too small to say anything."""
    sampled = min(1.0, min(_MOST_ROWS, _MOST_VALUES / len(table.roles.models)) / rows)
    parts = split(in_numbers(table, pos_label), sampled * (1 - share), sampled * share, seed)
    sizes = [part.blocks.sum(lambda b: int(np.count_nonzero(b.weights()))) or 0 for part in parts]
    return Parts(*parts, *sizes) if min(sizes) >= FEWEST_ROWS else None


def outputs_of(table: Table, model: Model) -> Scores:
    return partial(compute, table.roles, model.inputs, model.fill, len(model.outputs))


def scored_by(table: Table, scores: Scores, names: Sequence[str]) -> Table:
    """The table with other scores in place of its own."""
    return table.with_roles(lambda b: b.replace(raw_scores=scores(b)), models=tuple(names))


def squared_error(scores: Floats, labels: Floats) -> Floats:
    return np.square(scores - labels)


def losses(table: Table, methods: Sequence[Scores], loss: Loss = squared_error) -> Blocks:
    """Blocks whose scores are each row's loss under each method."""

    def row_losses(block: Block) -> tuple[Block, None]:
        values = np.vstack([loss(scores(block), block.labels()) for scores in methods])
        return block.replace(raw_scores=values, attributes=(), raw_extras={}), None

    return table.blocks.filter(row_losses)[0]


def compare(row_losses: Blocks, names: Sequence[str], reference: int, loss: str) -> pl.DataFrame:
    """Each method's mean loss, and its paired difference from the reference's."""

    def with_differences(block: Block) -> Floats:
        values = block.scores()
        return np.vstack([values, values - values[reference]])

    found = estimates(row_losses, with_differences)
    rows = []
    for place, name in enumerate(names):
        change = found[len(names) + place]
        if max(-change.low, change.high) < 1e-12 * found[reference].value:  # Rounding.
            change = Estimate(0.0, 0.0, 0.0)
        verdict = "better" if change.high < 0 else "worse" if change.low > 0 else "within noise"
        verdict = "reference" if place == reference else verdict
        rows.append((name, found[place].value, change.value, change.low, change.high, verdict))
    return pl.DataFrame(rows, ["method", loss, "change", "low", "high", "verdict"], orient="row")


def pair_before_and_after(tournament: Tournament, block: Block) -> list[tuple[Floats, Floats]]:
    """For each match, its two models as they entered and as they left."""
    champion, pairs = block.score(tournament.opener), []
    for bout in tournament.bouts:
        before = np.array([champion, block.score(bout.challenger)])
        pairs.append((before, bout.match.patches.apply(*before)))
        champion = bout.surviving(pairs[-1][1])
    return pairs


def matches(table: Table, tournament: Tournament, loss: str) -> pl.DataFrame:
    """For each model of each match: the disagreement and its loss, before and after."""
    gap = tournament.bouts[0].match.epsilon * GAP_SLACK

    def standings(block: Block) -> tuple[Floats, float]:
        labels, weights = block.labels(), block.weights()
        sums = [
            [
                [(np.abs(p[0] - p[1]) > gap) @ weights, *squared_error(p, labels) @ weights]
                for p in pair
            ]
            for pair in pair_before_and_after(tournament, block)
        ]
        return np.array(sums), weights.sum()

    sums, weight = table.blocks.sum(standings)
    rows = [
        (number, name, *standing[:, 1 + place], *standing[:, 0])
        for number, ((names, _), standing) in enumerate(
            zip(tournament.named_matches(), sums / weight, strict=True), 1
        )
        for place, name in enumerate(names)
    ]
    columns = [f"{what}_{when}" for what in (loss, "disagreement") for when in ("before", "after")]
    return pl.DataFrame(rows, ["match", "model", *columns], orient="row")


def split(table: Table, fitting: float, held_out: float, seed: int) -> tuple[Table, Table]:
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

    both, _ = table.blocks.filter(sample)  # One pass over an input that may be dear to read.
    first, second = (both.filter(partial(part, held))[0] for held in (False, True))
    return Table(table.roles, first), Table(table.roles, second)
