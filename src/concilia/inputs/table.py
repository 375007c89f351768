"""The caller's arguments as one table of blocks, each column in its role but not yet checked."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from concilia.engine.block import Block, Piece
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks, LocalBlocks, block_rows
from concilia.errors import InputError
from concilia.groups.attributes import Attribute
from concilia.inputs.columns import (
    NO_COLUMNS,
    Columns,
    LazyColumn,
    columns_of,
    is_recoding,
    one_column,
    piece_of,
)
from concilia.inputs.schema import Inputs

MOST_MODELS = 1_000
EXPOSURE = "exposure"  # The role of an extra column.
PREDICTION = "prediction"  # The name of an output that stands alone, as a vector.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")  # After a trip through Arrow or CSV.


class Outputs(NamedTuple):
    """What a lazy result should hold."""

    names: Sequence[str]
    compute: Callable[[Block], Floats]  # A block's (outputs, rows) array.
    by_position: bool  # Whether it reads `block.start`, which a cluster has to count.

    @property
    def is_vector(self) -> bool:
        return tuple(self.names) == (PREDICTION,)


@dataclass(frozen=True)
class Roles:
    """The name of each column, by what it is for."""

    models: tuple[str, ...]
    models_named: bool
    label: str | None
    weight: str | None
    extras: dict[str, str]
    attributes: tuple[str, ...]
    attributes_named: bool
    learnt: tuple[Attribute, ...] = ()  # An earlier fit's, so that parts of a table share its cuts.
    first_row: int = 0  # Where errors start counting.

    def for_scores(self) -> "Roles":
        return replace(self, label=None, weight=None, extras={})

    def assemble(self, start: int, scores: Any, others: Sequence[Piece]) -> Block:
        """A block from the models' pieces and the other columns' pieces, in the order above."""
        pieces = iter(others)
        return Block(
            start=start,
            rows=len(scores[0]),
            raw_scores=scores,
            raw_labels=None if self.label is None else next(pieces),
            raw_weights=None if self.weight is None else next(pieces),
            raw_extras=dict(zip(self.extras, islice(pieces, len(self.extras)), strict=True)),
            attributes=tuple(pieces),
        )

    def cut(self, vectors: Sequence[Any], start: int) -> list[Block]:
        """One batch of a larger input, whose first row is at `start`, as blocks."""
        models, step = len(self.models), block_rows(len(self.models))
        rows = range(0, len(vectors[0]), step)
        batches = [[piece_of(vector, row, row + step) for vector in vectors] for row in rows]
        return [
            self.assemble(start + row, pieces[:models], pieces[models:])
            for row, pieces in zip(rows, batches, strict=True)
        ]


@dataclass(frozen=True)
class Table:
    roles: Roles
    blocks: Blocks
    rows: int | None = None  # Known beforehand only in memory.
    lazy_result: Callable[[Outputs], Any] | None = None  # For a LazyFrame or Dask input.
    covariates: Columns | None = None  # Whole columns, for scikit-learn and not for kernels.

    def without_groups(self) -> "Table":
        if not self.roles.attributes:
            return self
        return self.with_roles(lambda block: block.replace(attributes=()), attributes=(), learnt=())

    def with_roles(self, kernel: Callable[[Block], Block], **roles: Any) -> "Table":
        """The table as `kernel` changes its blocks, which then have the given roles."""
        return Table(replace(self.roles, **roles), self.blocks.map(kernel))


def bind(
    P: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    exposure: Any = None,
    groups: Any = None,
    covariates: Any = None,
    extras: Mapping[str, Any] | None = None,
    observed: Collection[str] = (),
    like: Inputs | None = None,
) -> Table:
    """Line up the arguments of a call. With `like`, pick the columns that that fit used.

    An argument other than `P` may name a column of `P` (`groups` and `covariates`: a list of
    them), which then is no model. `P` may be the path of a file. `observed` names the
    `extras` that, like the label, may be neither a model nor a group column.
    """
    single = {"label": y, "weight": sample_weight, EXPOSURE: exposure, **(extras or {})}
    single = {role: value for role, value in single.items() if value is not None}
    several = {"group": groups, "covariate": covariates}
    if isinstance(P, str | os.PathLike):
        from concilia.inputs.paths import read_path

        P, single, several = read_path(P, single, several, like)
    frame = columns_of(P, "model")
    by_name = {role: names for role, value in several.items() if (names := _names(value, frame))}
    by_name |= {role: [value] for role, value in single.items() if isinstance(value, str)}
    given = {role: frame.select(names) for role, names in by_name.items()}
    for role, value in (single | several).items():
        if role not in given:
            read = one_column if role in single else columns_of
            given[role] = NO_COLUMNS if value is None else read(value, role)
    taken = {name for names in by_name.values() for name in names}
    models = frame.select(
        [name for name in frame.names if name not in taken and not _PANDAS_INDEX.fullmatch(name)]
    )
    attributes = given["group"]
    if like is not None:
        models = models.like_the_fit(like.models, like.models_named, "model")
        attributes = _attributes_like(like, attributes, frame)
    _check_model_count(models)
    for role in {"label", *observed} & given.keys():
        _refuse_leak(role, given[role], {"model": models, "group": attributes})
        if not isinstance(P, Mapping):  # There, each model was chosen by name.
            _refuse_same_column(role, given[role].vectors[0], models)
    column = {role: given[role].names[0] for role in single}
    label, weight = column.pop("label", None), column.pop("weight", None)
    roles = Roles(
        models.names, models.named, label, weight, column, attributes.names, attributes.named
    )
    arguments = [models, *(given[role] for role in single), attributes]
    return _table(roles, arguments, None if covariates is None else given["covariate"])


def _names(value: Any, frame: Columns) -> list[str]:
    """The names, if `value` names columns. Otherwise it is data, such as a list of levels."""
    if isinstance(value, str):
        return [value]
    if not (
        isinstance(value, list | tuple) and frame.names and all(isinstance(v, str) for v in value)
    ):
        return []
    first = frame.vectors[0]
    one_for_each_row = not isinstance(first, LazyColumn) and len(first) == len(value)
    is_data = one_for_each_row and not set(value) < set(frame.names)
    return [] if is_data else list(dict.fromkeys(value))


def _check_model_count(models: Columns) -> None:
    if not 1 <= len(models.names) <= MOST_MODELS:
        raise InputError(
            f"The input has {len(models.names):,} model columns; 1 to {MOST_MODELS:,} are handled. "
            "It needs one row for each person and one column for each model."
        )


def _refuse_leak(role: str, observed: Columns, others: dict[str, Columns]) -> None:
    (name,) = observed.names
    for what, columns in others.items():
        # pandas numbers unnamed columns, and a vector of scores often keeps the label's name.
        incidental = name.isdigit() or not observed.named or (columns.alone and what == "model")
        if (
            name in columns.names
            and not incidental
            and is_recoding(observed, columns.select([name]))
        ):
            raise InputError(f"The {role} {name!r} is among the {what}s. Leave it out of them.")


def _refuse_same_column(role: str, observed: Any, models: Columns) -> None:
    """`frame["y"].to_numpy()` has lost its name, but is still the frame's own column."""
    if models.alone or not isinstance(observed, np.ndarray):
        return
    for name, scores in zip(models.names, models.vectors, strict=True):
        shared = isinstance(scores, np.ndarray) and np.may_share_memory(scores, observed)
        if shared and all(np.array_equal(scores[:end], observed[:end]) for end in (64, None)):
            raise InputError(f"The {role} is the model {name!r} itself. Drop that model.")


def _attributes_like(like: Inputs, given: Columns, frame: Columns) -> Columns:
    names = like.attributes
    if not names:
        return NO_COLUMNS
    if given.names:
        return given.like_the_fit(names, like.attributes_named, "group")
    if not set(names) <= set(frame.names):
        raise InputError(f"The fit used the group columns {', '.join(names)}: pass `groups` too.")
    return frame.select(names)


def _table(roles: Roles, arguments: list[Columns], covariates: Columns | None) -> Table:
    models, *rest = arguments
    others = [vector for columns in rest for vector in columns.vectors]
    vectors = [*models.vectors, *others]
    kinds = {type(v.frame) if isinstance(v, LazyColumn) else None for v in vectors}
    in_memory = not any(isinstance(v, LazyColumn) for v in (covariates or NO_COLUMNS).vectors)
    if covariates is not None and not (in_memory and kinds == {None}):
        raise InputError("With `covariates`, every column must be in memory.")
    if len(kinds) > 1:
        raise InputError("Pass every column the same way: in memory, as LazyFrames or with Dask.")
    if kinds == {pl.LazyFrame}:
        from concilia.inputs.lazy_frames import stream_table

        return stream_table(roles, vectors)
    if kinds != {None}:
        from concilia.inputs.dask_frames import dask_table

        return dask_table(roles, vectors)
    rows, step = (
        _common_length([*arguments, covariates or NO_COLUMNS]),
        block_rows(len(models.names)),
    )

    def load(start: int) -> Block:
        stop = start + step
        if isinstance(models.vectors, np.ndarray):
            scores: Any = models.vectors[:, start:stop]
        else:
            scores = [piece_of(vector, start, stop) for vector in models.vectors]
        return roles.assemble(start, scores, [piece_of(vector, start, stop) for vector in others])

    return Table(roles, LocalBlocks(range(0, rows, step), load), rows, covariates=covariates)


def _common_length(arguments: list[Columns]) -> int:
    """The number of rows, if the arguments line up."""
    lengths = [
        (name, len(vector))
        for columns in arguments
        for name, vector in zip(columns.names, columns.vectors, strict=True)
    ]
    first, rows = lengths[0]
    for name, length in lengths:
        if length != rows:
            raise InputError(
                f"Unequal lengths: {first!r} has {rows:,} rows, but {name!r} has {length:,}."
            )
    indexes = [index for columns in arguments for index in columns.indexes]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise InputError(
            "The pandas inputs have different indexes, so their rows may not be the same people. "
            "Align them, or pass arrays to go by position."
        )
    return rows
