"""Find the columns in whatever container the caller passed, without copying them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from concilia.engine.block import Piece
from concilia.errors import InputError, listing
from concilia.files.names import suggestion
from concilia.groups.factors import factorize


@dataclass(frozen=True, eq=False)
class LazyColumn:
    """A column of a polars LazyFrame or a Dask frame."""

    frame: Any
    name: Any


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns of one argument, such as the models or the groups."""

    names: tuple[str, ...]
    vectors: Any  # One for each name. A 2-D array stays whole, so a block slices it only once.
    named: bool  # Whether the caller chose the names.
    indexes: tuple[Any, ...] = ()  # Those of pandas inputs, which must agree.
    alone: bool = False  # Whether this was a bare vector, whose name is incidental.

    def select(self, names: Sequence[str]) -> "Columns":
        if tuple(names) == self.names:
            return self
        place = {name: index for index, name in enumerate(self.names)}
        for name in names:
            if name not in place:
                hint = suggestion(name, self.names)
                raise InputError(f"The input has no column {name!r}. {hint}")
        return replace(self, names=tuple(names), vectors=[self.vectors[place[n]] for n in names])

    def like_the_fit(self, names: Sequence[str], named: bool, what: str) -> "Columns":
        """The columns that a fit used: by name if both have names, and otherwise by position."""
        by_position = self.alone and len(names) == 1 and what == "model"
        if self.alone and len(names) > 1:
            raise InputError(
                f"The fit used {len(names)} {what} columns ({listing(names)}), but one vector was "
                "given. For one person, pass {name: value} or a frame of one row."
            )
        if self.named and not by_position and (named or set(names) <= set(self.names)):
            return self.select(names)
        if len(names) != len(self.names):
            raise InputError(
                f"The fit used {len(names)} {what} columns ({listing(names)}), "
                f"but {len(self.names)} were given."
            )
        return replace(self, names=tuple(names))


NO_COLUMNS = Columns((), [], named=False)


def by_frame(columns: Sequence[LazyColumn]) -> list[tuple[Any, list[tuple[str, Any]]]]:
    """Each distinct frame, with the position (as text) and the name of its columns."""
    frames: dict[int, tuple[Any, list[tuple[str, Any]]]] = {}
    for place, column in enumerate(columns):
        frames.setdefault(id(column.frame), (column.frame, []))[1].append((str(place), column.name))
    return list(frames.values())


def columns_of(value: Any, stem: str) -> Columns:
    """The columns of a vector, matrix, mapping or frame. Unnamed ones are named after `stem`."""
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        keys = dict.fromkeys(key for row in value for key in row)
        value = {key: [row.get(key) for row in value] for key in keys}
    elif isinstance(value, Mapping) and all(v is None or np.isscalar(v) for v in value.values()):
        value = {name: [one] for name, one in value.items()}
    if isinstance(value, np.ndarray | list):
        return _array_columns(value, stem)
    if isinstance(value, Mapping):
        each = [one_column(vector, str(name)) for name, vector in value.items()]
        indexes = tuple(index for columns in each for index in columns.indexes)
        return _named(list(value), [columns.vectors[0] for columns in each], indexes)
    if isinstance(value, pl.LazyFrame):
        names = value.collect_schema().names()
        return _named(names, [LazyColumn(value, name) for name in names])
    if hasattr(value, "__dask_graph__"):
        return _dask_columns(value, stem)
    if arrow := nw.dependencies.get_pyarrow():
        value = _from_arrow(arrow, value)
    if nw.dependencies.is_pandas_dataframe(value):
        kept = _without_twins(value)
        return _named(
            [name for name, _ in kept], [_pandas_vector(s) for _, s in kept], (value.index,)
        )
    if nw.dependencies.is_pandas_series(value):
        return _alone(value.name, stem, _pandas_vector(value), (value.index,))
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame):
        return _named(wrapped.columns, list(map(_vector, wrapped.iter_columns())))
    if isinstance(wrapped, nw.Series):
        return _alone(wrapped.name, stem, _vector(wrapped))
    return _array_columns(value, stem)


def one_column(value: Any, name: str) -> Columns:
    columns = columns_of(value, name)
    if len(columns.names) != 1:
        raise InputError(f"{name!r} must be one column, but it has {len(columns.names)}.")
    return columns


def is_recoding(one: Columns, other: Columns) -> bool:
    """Whether `one` may be `other` in other words or on another scale, by their first rows.

    pandas hands a column's name on to what is computed from it, such as a draw from a score.
    """
    vectors = one.vectors[0], other.vectors[0]
    if any(isinstance(vector, LazyColumn) for vector in vectors):
        return True
    first, second = (factorize(piece_of(vector, 0, 1000)) for vector in vectors)
    if len(first.codes) != len(second.codes):
        return True
    if isinstance(first.values, list) or isinstance(second.values, list) or len(first.values) <= 2:
        return np.array_equal(first.codes, second.codes)  # Both are numbered by first appearance.
    steps = np.diff(first.values[first.codes][np.argsort(second.values[second.codes])])
    return not ((steps > 0).any() and (steps < 0).any())


def piece_of(vector: Any, start: int, stop: int) -> Piece:
    piece = vector[start:stop]
    return piece.to_polars() if isinstance(piece, nw.Series) else piece


def _from_arrow(arrow: Any, value: Any) -> Any:
    """As a table or a chunked array, which narwhals takes, of types that polars keeps."""

    def portable(column: Any) -> Any:
        kind = column.type
        if arrow.types.is_dictionary(kind) and arrow.types.is_primitive(kind.value_type):
            return column.cast(arrow.string())  # Categories are codes, not quantities to cut.
        return column.cast(arrow.timestamp(kind.unit, "UTC")) if _has_odd_zone(kind) else column

    if isinstance(value, arrow.Table | arrow.RecordBatch):
        return arrow.table(list(map(portable, value.columns)), names=value.schema.names)
    if isinstance(value, arrow.Array | arrow.ChunkedArray):
        return portable(arrow.chunked_array([value]) if isinstance(value, arrow.Array) else value)
    return value


def _has_odd_zone(dtype: Any) -> bool:
    """polars has no time zones such as +05:30."""
    return bool(re.search(r"[-+]\d\d:(?!00)", str(getattr(dtype, "tz", ""))))


def _without_twins(frame: Any) -> list[tuple[Any, Any]]:
    """A pandas frame's names and columns, but for any that repeats both."""
    first: dict[Any, Any] = {}
    return [
        (name, series)
        for name, series in frame.items()
        if first.setdefault(name, series) is series or not series.equals(first[name])
    ]


def _vector(series: Any) -> Any:
    """A NumPy view where there can be one, because it is many times quicker to slice."""
    column = series.to_polars()
    plain = column.dtype in (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int8)
    return (
        column.to_numpy() if plain and column.n_chunks() == 1 and not column.has_nulls() else column
    )


def _pandas_vector(series: Any) -> Any:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) or dtype.name.startswith("Sparse"):
        return series.to_numpy()
    if dtype == "category":
        levels = series.cat.categories
        if levels.dtype.kind in "iuf":  # Categories are codes, not quantities to cut.
            levels = levels.astype(str).str.removesuffix(".0")
        return np.append(levels.to_numpy(object), [None])[series.cat.codes]
    if _has_odd_zone(dtype):
        series = series.dt.tz_convert("UTC")
    in_arrow = getattr(dtype, "storage", "") == "pyarrow"
    if in_arrow or (dtype.kind in "biufM" and nw.dependencies.get_pyarrow()):
        return nw.from_native(series, series_only=True)
    return series.to_numpy(na_value=np.nan, dtype=float if dtype.kind == "f" else object)


def _dask_columns(value: Any, stem: str) -> Columns:
    if not hasattr(value, "map_partitions"):
        raise InputError("Of Dask's collections only frames and series are read: convert it first.")
    if value.ndim == 1:
        return _alone(value.name, stem, LazyColumn(value.to_frame(stem), stem))
    return _named(list(value.columns), [LazyColumn(value, name) for name in value.columns])


def _array_columns(value: Any, stem: str) -> Columns:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of the {stem} input have unequal lengths.") from None
    if isinstance(value, np.ma.MaskedArray):
        array = np.where(value.mask, np.nan if array.dtype.kind in "biuf" else None, array)  # type: ignore[arg-type]
    if array.dtype.kind == "U" and not isinstance(value, np.ndarray):
        array = np.array(value, dtype=object)  # Or a NaN among words would become the word "nan".
    if array.dtype.names:
        return _named(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.ndim == 1:
        return _alone(None, stem, array)
    if array.ndim != 2:
        shape = f"{array.ndim} dimensions" if array.ndim else f"a {type(value).__name__}"
        raise InputError(f"The {stem} input must be a vector, a matrix or a frame, not {shape}.")
    if (
        isinstance(value, list | tuple)
        and len(value) < array.shape[1]
        and hasattr(value[0], "shape")
    ):
        raise InputError(
            f"A list of {len(value)} vectors would be read as {len(value)} rows. "
            "Pass {name: vector}, or numpy.column_stack of them."
        )
    names = tuple(f"{stem}_{number + 1}" for number in range(array.shape[1]))
    return Columns(names, array.T, named=False)


def _alone(name: Any, stem: str, vector: Any, indexes: tuple[Any, ...] = ()) -> Columns:
    named = name not in (None, "")
    return Columns((str(name) if named else stem,), [vector], named, indexes, alone=True)


def _named(names: Sequence[Any], vectors: list[Any], indexes: tuple[Any, ...] = ()) -> Columns:
    spelt = tuple(map(str, names))
    if repeated := [name for name, count in Counter(spelt).items() if count > 1]:
        raise InputError(f"More than one column is named {repeated[0]!r}.")
    return Columns(spelt, vectors, True, indexes)
