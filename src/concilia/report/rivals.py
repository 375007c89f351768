"""The inputs, their mean and the reconcilers side by side, on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.table import Table
from concilia.measure.multiplicity import Multiplicity
from concilia.model.estimator import Model
from concilia.reconcile.pairwise.sequential import Tournament
from concilia.report import charts, held_out, study
from concilia.report.document import Section
from concilia.report.held_out import Parts
from concilia.report.words import percent
from concilia.stats.ranges import Span
from concilia.stats.ties import GAP_SLACK

_BINS = 40


@dataclass(frozen=True)
class Rivalry:
    answer: str
    sections: list[Section]
    figures: dict[str, Any]


def rivalry(
    parts: Parts,
    methods: Mapping[str, Model],
    tournament: Tournament | None,
    found: Multiplicity,
    loss: str,
    **audit_settings: Any,
) -> Rivalry:
    """`methods` were fitted on `parts.fitting`; the first is the one whose full fit is saved."""
    held, inputs = parts.held_out, parts.held_out.roles.models
    outputs = [held_out.outputs_of(held, model) for model in methods.values()]
    ours, column = next(iter(methods)), "brier" if loss == "Brier score" else "loss"
    relative = loss != "doubly robust loss"  # That is mostly noise, so percentages would mislead.
    fitted_losses = parts.fitting.blocks.sum(
        lambda block: held_out.squared_error(block.scores(), block.labels()) @ block.weights()
    )
    best = int(np.argmin(fitted_losses))
    names = [*methods, "mean of the models", *inputs]
    first_input = len(names) - len(inputs)
    row_losses = held_out.losses(held, [*outputs, _mean, Block.scores])
    table = held_out.compare(row_losses, names, first_input + best, column)
    table = pl.concat([table[:first_input], table[first_input:].sort(column, maintain_order=True)])
    answer = study.verdict(
        table, ours, loss, f"{inputs[best]}, the best input in the fit", relative
    )

    before = held_out.scored_by(held, lambda block: block.score(best)[np.newaxis], [inputs[best]])
    after = held_out.scored_by(held, outputs[0], [ours])
    evidence = study.group_evidence(before, after, inputs[best], **audit_settings)
    ours_is_tournament = tournament is not None and not ours.startswith("Consensus")
    standings = None if tournament is None else held_out.matches(held, tournament, column)
    pair = [inputs.index(name) for name in found.pairs.row(0)[:2]]
    if tournament is not None and ours_is_tournament:
        side_by_side = _last_match(held, tournament, standings, found.epsilon)
    else:
        side_by_side = _pair_and_consensus(held, pair, outputs[0], found.epsilon)
    if tournament is not None and ours == "Algorithm 1":
        answer += f" In this test the survivor was {inputs[tournament.holders()[-1]]}."
    figures = {"methods": table, "matches": standings, **evidence.figures}
    sections = [study.comparison_section(table, parts, loss), side_by_side, *evidence.sections]
    return Rivalry(answer + evidence.sentence, sections, figures)


def _mean(block: Block) -> Floats:
    return block.scores().mean(axis=0, keepdims=True)


def _last_match(held: Table, tournament: Tournament, standings: Any, epsilon: float) -> Section:
    names = tournament.named_matches()[-1][0]
    pictures, _ = _scatter(
        held,
        lambda b: np.array(held_out.pair_before_and_after(tournament, b)[-1]),
        [names] * 2,
        epsilon,
    )
    one = len(tournament.bouts) == 1
    text = (
        f"The two models{'' if one else ' of the last match'}, before and after their patches. "
        f"Darker squares hold more rows; beyond the orange lines the gap is over {epsilon:.4g}."
    )
    table = standings.drop("match") if one else standings
    return Section("Held-out disagreement", text, pictures, table, in_terminal=True)


def _pair_and_consensus(
    held: Table, pair: list[int], ours: held_out.Scores, epsilon: float
) -> Section:
    first, second = (held.roles.models[model] for model in pair)

    def pairs(block: Block) -> Floats:
        one, other = block.score(pair[0]), block.score(pair[1])
        return np.array([[one, other], [one, ours(block)[0]]])

    pictures, apart = _scatter(held, pairs, [(first, second), (first, "Consensus")], epsilon)
    text = (
        f"Before, {first} and {second}, the most distant pair, are over {epsilon:.4g} apart on "
        f"{percent(apart[0])} of the held-out rows: those beyond the orange lines. After, there is "
        f"one answer and so no disagreement; it is that far from {first} on {percent(apart[1])}. "
        "Darker squares hold more rows."
    )
    return Section("The models against each other", text, pictures)


def _scatter(held: Table, pairs: Any, names: list[tuple[str, str]], epsilon: float) -> Any:
    """Pictures of two pairs of scores, (2, 2, rows), on one grid, and each pair's disagreement."""

    def look(block: Block) -> tuple[Span, Floats]:
        scores = pairs(block)
        apart = np.abs(scores[:, 0] - scores[:, 1]) > epsilon * GAP_SLACK
        return Span.of(scores), apart @ block.weights()

    span, apart = held.blocks.sum(look)
    low, width = span.low, (span.high - span.low) or 1.0

    def count(block: Block) -> Floats:
        places = ((pairs(block) - low) * (_BINS / width)).astype(np.intp).clip(0, _BINS - 1)
        squares = places[:, 0] * _BINS + places[:, 1]
        return np.array([np.bincount(some, block.weights(), _BINS**2) for some in squares], float)

    counts = held.blocks.sum(count)
    weight = counts[0].sum()
    pictures = tuple(
        charts.density(
            title, some.reshape(_BINS, _BINS) / weight, (low, low + width), pair, epsilon
        )
        for title, some, pair in zip(("Before", "After"), counts, names, strict=True)
    )
    return pictures, apart / weight
