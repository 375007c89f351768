"""The one look at every value that precedes any other work: ranges, moments and levels."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from concilia.data.attributes import Tally
from concilia.data.block import Block, Piece, is_row_major
from concilia.data.factors import factorize
from concilia.data.kernels import LARGEST, Floats, floats, kernel, summing_kernel
from concilia.data.labels import decode, is_numeric
from concilia.data.table import Roles, Table
from concilia.errors import InputError

_ROUNDING = 2e-3  # Probabilities in a file may have only three decimals.


@dataclass(frozen=True)
class Ranges:
    """The lowest and highest value of some columns. NaN or infinity leaves an end not finite."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, columns: list[Floats]) -> "Ranges":
        """Each item is one column, or a (rows, columns) array of several."""
        return cls(*np.concatenate(list(map(_ends, columns)), axis=1))

    def __add__(self, other: "Ranges") -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __getitem__(self, columns: slice) -> "Ranges":
        return Ranges(self.low[columns], self.high[columns])

    def outside(self, low: float, high: float) -> list[int]:
        """Which columns hold anything but finite numbers from `low` to `high`."""
        # An average of ones can exceed one in its last digit.
        low, high = max(low - 1e-12 * abs(low), -LARGEST), min(high + 1e-12 * abs(high), LARGEST)
        ends = enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True))
        return [column for column, (least, most) in ends if not low <= least <= most <= high]


@dataclass(frozen=True)
class Moments:
    """A weighted mean and variance, merged across blocks without cancellation."""

    weight: float = 0.0
    squared_weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    whole: bool = True  # Whether every value is a whole number.

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> "Moments":
        if not len(values):
            return cls()
        # A row without weight may hold anything, so it makes a poor origin.
        origin = float(values[0 if weights is None or weights[0] else weights.argmax()])
        weight, squared_weight, first, second, fractions = _powers(floats(values), weights, origin)
        if weight == 0:
            return cls(whole=fractions == 0)
        mean = first / weight
        variance = max(0.0, second / weight - mean * mean)
        return cls(weight, squared_weight, origin + mean, variance, fractions == 0)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        step = other.mean - self.mean
        return Moments(
            weight,
            self.squared_weight + other.squared_weight,
            self.mean + share * step,
            (1 - share) * self.variance + share * (other.variance + (1 - share) * step * step),
            self.whole and other.whole,
        )

    @property
    def scale(self) -> float:
        """Two standard deviations; for a constant, something that still follows the unit."""
        return 2 * self.variance**0.5 or abs(self.mean) or 1.0

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size."""
        return self.weight / self.squared_weight * self.weight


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
    """The table `as_numbers`, for one whose classes were or will be judged elsewhere."""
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
    columns += [labels] * (roles.label is not None) + [weights] * (roles.weight is not None)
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


def _ends_by_column(matrix: Floats) -> Floats:
    # NumPy is fast down the columns of a wide matrix, so runs of rows are laid side by side.
    (rows, columns), run = matrix.shape, 1 + 1024 // matrix.shape[1]
    whole = rows - rows % run
    wide = matrix[:whole].reshape(-1, run * columns)
    low, high = wide.min(axis=0, initial=np.inf), wide.max(axis=0, initial=-np.inf)
    rest = matrix[whole:]
    return np.array(
        [
            np.vstack([low.reshape(run, columns), rest]).min(axis=0),
            np.vstack([high.reshape(run, columns), rest]).max(axis=0),
        ]
    )


def _ends(values: Floats) -> Floats:
    if not values.flags.f_contiguous:
        return _ends_by_column(values)
    by_column = np.atleast_2d(values.T).view(np.int64)
    ends = np.empty((2, len(by_column)), np.int64)
    _write_ends(by_column, ends)
    return ends.view(np.float64)


@kernel
def _write_ends(bits: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
    # With the negatives' bits flipped, floats sort as integers, whose minimum and maximum use
    # vector instructions. NaN sorts beyond infinity, so this finds it too.
    magnitude = 0x7FFFFFFFFFFFFFFF
    for column in range(len(bits)):
        low, high = magnitude, -magnitude - 1
        for row in range(bits.shape[1]):
            key = bits[column, row]
            key = key ^ magnitude if key < 0 else key
            low, high = key if key < low else low, key if key > high else high
        ends[0, column] = low ^ magnitude if low < 0 else low
        ends[1, column] = high ^ magnitude if high < 0 else high


@summing_kernel
def _powers(values: Floats, weights: Floats | None, origin: float) -> tuple[float, ...]:
    weight = squared_weight = first = second = fractions = 0.0
    for row in range(len(values)):
        offset, own = values[row] - origin, 1.0 if weights is None else weights[row]
        weight += own
        squared_weight += own * own
        first += own * offset
        second += own * offset * offset
        fractions += values[row] - np.floor(values[row])
    return weight, squared_weight, first, second, fractions
