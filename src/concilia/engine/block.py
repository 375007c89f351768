"""A run of rows small enough to stay in the processor's cache."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import Struct, structs
from numpy.typing import NDArray

from concilia.engine.cells import Cells, Index
from concilia.engine.kernels import Floats, Ints, add_by, floats, kernel

SAMPLING_WEIGHT = "sampling_weight"  # The extra that a block has if its weights hold an exposure.

Piece = Any  # A slice of one of the caller's columns: a NumPy array or a polars Series.


class Block(Struct, frozen=True, kw_only=True):
    """Views of the caller's columns, which become float64 only as a kernel asks for them.

    The accessors do not cache, so holding a block never holds a copy. Read each one once.
    """

    start: int  # The position of the first row in the input.
    rows: int
    raw_scores: Sequence[Piece] | NDArray[Any] = ()  # One for each model.
    raw_labels: Piece = None
    raw_weights: Piece = None
    raw_extras: dict[str, Piece] = {}  # Other columns by role, given or worked out in a fit.
    attributes: tuple[Any, ...] = ()  # Group columns, until they are turned into cells.
    raw_cell: Index | None = None  # Not stored when there are no group columns.
    cells: Cells = Cells.EVERYONE

    @property
    def cell(self) -> Index:
        """Each row's place in `cells`."""
        if self.raw_cell is None:
            return _zeros(self.rows.bit_length())[: self.rows]
        return self.raw_cell

    def sum_by_group(self, values: Floats) -> Floats:
        """From a value for each row to their sum in each group."""
        return self.cells.totals(add_by(self.cell, values, len(self.cells)))

    def score(self, model: int) -> Floats:
        return floats(self.raw_scores[model])

    def scores(self) -> Floats:
        """Every model's scores, as a (models, rows) array."""
        if isinstance(self.raw_scores, np.ndarray) and not is_row_major(self.raw_scores):
            return floats(self.raw_scores)
        if len(self.raw_scores) == 1:
            return self.score(0)[np.newaxis]
        by_model = np.empty((len(self.raw_scores), self.rows))
        self.copy_scores(by_model)
        return floats(by_model)

    def copy_scores(self, by_model: Floats) -> None:
        if isinstance(self.raw_scores, np.ndarray) and is_row_major(self.raw_scores):
            _transpose(floats(self.raw_scores.T), by_model)
        else:
            for row, piece in zip(by_model, self.raw_scores, strict=True):
                row[:] = piece

    def labels(self) -> Floats:
        return floats(self.raw_labels)

    def weights(self) -> Floats:
        if self.raw_weights is None:
            return _ones(self.rows.bit_length())[: self.rows]
        return floats(self.raw_weights)

    def sampling_weights(self) -> Floats:
        """The weights without the exposure, which adds evidence where a survey weight adds none."""
        return (
            floats(self.raw_extras[SAMPLING_WEIGHT])
            if SAMPLING_WEIGHT in self.raw_extras
            else self.weights()
        )

    def given_weights(self) -> Floats | None:
        """The weights, or None if there are none, so that a kernel can read one column less."""
        return None if self.raw_weights is None else self.weights()

    def extra(self, name: str) -> Floats:
        return floats(self.raw_extras[name])

    def numeric_pieces(self) -> list[Piece]:
        pieces = [*self.raw_scores, self.raw_labels, self.raw_weights, *self.raw_extras.values()]
        return [piece for piece in pieces if piece is not None]

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the block's columns take."""
        pieces = [*self.numeric_pieces(), *self.attributes, self.raw_cell, self.cells.codes]
        return sum(map(_bytes_in, pieces))

    def replace(self, **fields: Any) -> Self:
        return structs.replace(self, **fields)

    def with_numbers(self, pieces: Iterable[Piece], **fields: Any) -> Self:
        """The block with other `numeric_pieces`, and any other fields changed."""
        pieces = iter(pieces)
        return self.replace(
            raw_scores=list(islice(pieces, len(self.raw_scores))),
            raw_labels=None if self.raw_labels is None else next(pieces),
            raw_weights=None if self.raw_weights is None else next(pieces),
            raw_extras=dict(zip(self.raw_extras, pieces, strict=True)),
            **fields,
        )

    def in_floats(self) -> Self:
        """The block with its columns converted once, for work that reads them several times."""
        block = self.replace(raw_scores=self.scores()) if is_row_major(self.raw_scores) else self
        return block.with_numbers(map(floats, block.numeric_pieces()))

    def take(self, rows: Ints) -> Self:
        """A copy that holds only the given rows."""
        return self.with_numbers(
            (piece[rows] for piece in self.numeric_pieces()),
            rows=len(rows),
            attributes=tuple(piece[rows] for piece in self.attributes),
            raw_cell=None if self.raw_cell is None else self.raw_cell[rows],
        )


def join(blocks: Sequence[Block]) -> Block:
    """One block with the rows of several that have no groups."""
    columns = zip(*(block.numeric_pieces() for block in blocks), strict=True)
    rows = sum(block.rows for block in blocks)
    return blocks[0].with_numbers(map(np.concatenate, columns), rows=rows)


def is_row_major(scores: Any) -> bool:
    """Whether these (models, rows) scores are a view of a matrix that keeps each row together."""
    return (
        isinstance(scores, np.ndarray) and len(scores) > 1 and scores.strides[0] < scores.strides[1]
    )


@kernel
def _transpose(by_row: Floats, by_model: Floats) -> None:
    for first in range(0, len(by_row), 32):  # Few enough rows to stay in the first-level cache.
        start, stop = np.uint64(first), np.uint64(min(first + 32, len(by_row)))
        for model in range(len(by_model)):
            for row in range(start, stop):
                by_model[model, row] = by_row[row, model]


def _bytes_in(piece: Piece) -> int:
    return int(piece.estimated_size() if type(piece) is pl.Series else getattr(piece, "nbytes", 0))


@lru_cache
def _ones(bits: int) -> Floats:
    return floats(np.ones(1 << bits))


@lru_cache
def _zeros(bits: int) -> Index:
    return np.zeros(1 << bits, np.int32)
