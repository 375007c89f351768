"""How kernels are compiled, and the arrays that they take."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import polars as pl
from numpy.typing import NDArray

from concilia.engine.compile_cache import enable_cache

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])

LARGEST = float(np.finfo(np.float64).max)


def kernel(function: Function) -> Function:
    """Compile on first use, to run without the GIL.

    The disk cache does not notice edits in other files, so a kernel calls only kernels of its own.
    It is handed its outputs, because making or slicing an array in one is slow to compile.
    """
    return _compile(function, fastmath=False)


def summing_kernel(function: Function) -> Function:
    """Like `kernel`, but free to reorder additions and fuse them with products, for speed."""
    return _compile(function, fastmath={"reassoc", "nsz", "contract"})


def _compile(function: Function, fastmath: bool | set[str]) -> Function:
    compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    enable_cache(compiled, function)
    # Travel to Dask workers by name: a kernel pickled by value would compile again.
    compiled.__reduce_ex__ = lambda protocol: function.__qualname__
    return cast(Function, compiled)


def floats(values: Any, dtype: Any = np.float64) -> Floats:
    """A contiguous, read-only view, or a copy where the values are stored otherwise.

    numba compiles again for each layout and type, so nearly every kernel gets only float64.
    """
    if type(values) is pl.Series:
        values = values.to_numpy()
    view = np.ascontiguousarray(values, dtype).view()
    view.setflags(write=False)
    return view


def exact_type(*columns: Any) -> np.dtype[Any]:
    """The narrowest of bool, float32 and float64 that loses nothing of these columns."""
    kinds = {column.dtype.char if isinstance(column, np.ndarray) else "d" for column in columns}
    return np.dtype("?" if kinds == {"?"} else "f" if kinds <= {*"?bBhHef"} else "d")


def add_by(index: NDArray[np.int32], values: Floats, size: int) -> Floats:
    """The sum of `values` for each `index` below `size`: `np.bincount` without its copies."""
    totals = np.zeros(size)
    _add_at(index, values, totals)
    return totals


@kernel
def _add_at(index: NDArray[np.int32], values: Floats, totals: Floats) -> None:
    for row in range(len(index)):
        totals[np.uint32(index[row])] += values[row]
