"""The first pass over the input, which finds each column's range, moments and levels."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from concilia.engine.block import Block, Piece, is_row_major
from concilia.engine.kernels import Floats, floats
from concilia.errors import InputError
from concilia.groups.attributes import Tally
from concilia.groups.factors import factorize
from concilia.inputs.labels import decode, is_numeric
from concilia.inputs.table import Roles, Table
from concilia.stats.moments import Moments
from concilia.stats.ranges import Ranges

_ROUNDING = 2e-3  # Probabilities in a file may have only three decimals.


@dataclass(frozen=True)
class Complements:
    """The runs of score columns, all of them or two neighbours, that sum to one in every row."""

    runs: frozenset[tuple[int, int]]  # Each one's start and stop.

    @classmethod
    def of(cls, columns: list[Floats]) -> "Complements":
        models: Any = columns[0].T if columns[0].ndim == 2 else columns
        firsts = models[:, 0].tolist() if columns[0].ndim == 2 else [c.item(0) for c in columns]
        # The first row nearly always settles it, and otherwise the first few do.
        neighbours = enumerate(pairwise(firsts))
        runs = {(at, at + 2) for at, (a, b) in neighbours if abs(a + b - 1) < _ROUNDING}
        if len(firsts) > 2 and abs(sum(firsts) - 1) < _ROUNDING:
            runs.add((0, len(firsts)))
        for rows in (slice(64), slice(None)):
            runs = {(a, b) for a, b in runs if _sum_to_one([one[rows] for one in models[a:b]])}
        return cls(frozenset(runs))

    def __add__(self, other: "Complements") -> "Complements":
        return Complements(self.runs & other.runs)


class Survey(NamedTuple):
    rows: int
    ranges: Ranges  # Of the columns in `numeric_names`.
    labels: Moments  # Without labels, only its weights mean anything.
    classes: list[str]
    complements: Complements
    tallies: tuple[Tally, ...]


def numeric_names(roles: Roles) -> list[str]:
    names = [*roles.models, roles.label, roles.weight, *roles.extras.values()]
    return [name for name in names if name is not None]


def as_numbers(roles: Roles, pos_label: Any, block: Block) -> tuple[Block, list[str]]:
    """The block with numbers in every role but the groups, and the label's classes, if any."""
    labels, classes = (None, []) if roles.label is None else decode(block.raw_labels, pos_label)
    scores = block.raw_scores
    if not (isinstance(scores, np.ndarray) and is_numeric(scores)):
        scores = [_numbers(*column) for column in zip(roles.models, scores, strict=True)]
    weights = None if roles.weight is None else _numbers(roles.weight, block.raw_weights)
    extras = {role: _numbers(name, block.raw_extras[role]) for role, name in roles.extras.items()}
    numbers = block.replace(
        raw_scores=scores, raw_labels=labels, raw_weights=weights, raw_extras=extras
    )
    return numbers, classes


def in_numbers(table: Table, pos_label: Any) -> Table:
    """The table `as_numbers`, for one whose classes were or will be checked elsewhere."""
    roles = table.roles
    return replace(table, blocks=table.blocks.map(lambda raw: as_numbers(roles, pos_label, raw)[0]))


def survey_block(roles: Roles, pos_label: Any, raw: Block) -> tuple[Block, Survey | None]:
    """The block in numbers and factors, and what was seen in it."""
    block, classes = as_numbers(roles, pos_label, raw)
    block = block.replace(attributes=tuple(map(factorize, block.attributes)))
    return block, survey_of(roles, block, classes)


def survey_of(roles: Roles, block: Block, classes: list[str]) -> Survey | None:
    if not block.rows:
        return None
    weights = block.weights()
    labels = weights if roles.label is None else block.labels()
    columns = score_columns(block)
    complements = Complements.of(columns)
    if roles.label is not None:
        columns.append(labels)
    if roles.weight is not None:
        columns.append(weights)
    columns += [block.extra(role) for role in roles.extras]
    return Survey(
        block.rows,
        Ranges.of(columns),
        Moments.of(labels, None if roles.weight is None else weights),
        classes,
        complements,
        tuple(
            Tally.of(name, factor, weights)
            for name, factor in zip(roles.attributes, block.attributes, strict=True)
        ),
    )


def score_columns(block: Block) -> list[Floats]:
    """The scores as they lie in memory: one (rows, models) matrix, or a vector for each model."""
    scores: Any = block.raw_scores
    if is_row_major(scores):
        return [floats(scores.T)]
    if isinstance(scores, np.ndarray) and scores.flags.c_contiguous:
        return [floats(scores).T]
    return [floats(piece) for piece in scores]


def _numbers(name: str, piece: Piece) -> Piece:
    if is_numeric(piece):
        return piece
    factor = factorize(piece)
    if isinstance(factor.values, np.ndarray):
        return factor.values[factor.codes]
    word = next(value for value in factor.values if isinstance(value, str))
    raise InputError(f"{name!r} must hold numbers, but it holds text such as {word!r}.")


def _sum_to_one(columns: list[Floats]) -> bool:
    with np.errstate(all="ignore"):
        return bool((np.abs(sum(columns) - 1) < _ROUNDING).all())
