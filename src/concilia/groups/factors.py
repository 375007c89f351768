"""Turn a piece of any column into small integer codes and its few distinct values."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from numbers import Integral, Number
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl
from numpy.typing import NDArray

from concilia.engine.kernels import Floats, kernel
from concilia.errors import InputError
from concilia.files.cells import to_text, unnamed

Keys = NDArray[np.uint64]
Value = float | str | None

# A date is the same level whether a library holds it as a date or as its midnight.
_MIDNIGHT = re.compile(r"(?<=\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?$")
_LONGEST_CODE = 10**15  # From here on, whole numbers would not stay apart as floats.


@dataclass(frozen=True)
class Factor:
    """Row i holds `values[codes[i]]`. Numbers are an array, with NaN for null; the rest a list."""

    codes: NDArray[np.unsignedinteger[Any]]
    values: Floats | list[Value]

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + 8 * len(self.values)

    def listed(self) -> list[Value]:
        return self.values if isinstance(self.values, list) else list(map(plain, self.values))


def factorize(piece: Any) -> Factor:
    piece = unnamed(piece) if isinstance(piece, pl.Series) else piece
    if isinstance(piece, np.ndarray) and piece.dtype.kind not in "US" and piece.itemsize > 8:
        piece = piece.astype(object)
    codes, first_rows = number_keys(_keys(piece))
    distinct = piece[first_rows]
    if isinstance(distinct, np.ndarray) and distinct.dtype == object:
        # The keys were the objects' addresses, and equal values need not share one.
        unique: dict[Any, int] = {}
        try:
            renumbered = [unique.setdefault(value, len(unique)) for value in distinct.tolist()]
        except TypeError as error:
            raise InputError(f"Each cell must hold one value, but there is an {error}.") from None
        codes, distinct = np.array(renumbered)[codes], list(unique)
    return Factor(codes.astype(np.min_scalar_type(len(distinct))), _values(distinct))


def plain(value: Any) -> Value:
    """A value as a number, as text, or as None for any kind of null."""
    if isinstance(value, str):
        return _MIDNIGHT.sub("", value) if value.strip() else None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        value = int(value)
    if isinstance(value, Integral) and abs(int(value)) >= _LONGEST_CODE:
        return str(value)
    if isinstance(value, Number) and not isinstance(value, complex):
        return None if value != value else float(value)  # type: ignore[arg-type]
    if isinstance(value, bytes):
        return plain(value.decode(errors="replace"))
    text = str(value)
    return None if text in ("None", "<NA>", "NaT") else plain(text)


def spell(value: float | str) -> str:
    return value.strip() if isinstance(value, str) else f"{value + 0.0:.15g}"


def identity(value: Value) -> str | None:
    """What is left of a value without its case, letter width, outer spaces and final stop."""
    if value is None:
        return None
    text = normalize("NFKC", spell(value)).casefold()
    return text.removesuffix(".") or text


def _values(distinct: Any) -> Floats | list[Value]:
    if isinstance(distinct, pl.Series):
        distinct = _from_polars(distinct)
    if isinstance(distinct, np.ndarray):
        if distinct.dtype == np.float32:  # Through text, for 0.1 and not 0.10000000149.
            return pl.Series(distinct).cast(pl.String).cast(pl.Float64).to_numpy()
        if distinct.dtype.kind in "iuf":
            numbers = distinct.astype(np.float64)
            if distinct.dtype.kind == "f" or not (np.abs(numbers) >= _LONGEST_CODE).any():
                return numbers
        if distinct.dtype.kind == "M":
            distinct = distinct.astype("datetime64[us]")
        elif distinct.dtype.kind == "m":
            distinct = distinct.astype("timedelta64[us]")
        distinct = distinct.tolist()
    values = list(map(plain, distinct))
    if any(isinstance(value, str) for value in values):
        return values
    return np.array(values, dtype=np.float64)


def _from_polars(distinct: pl.Series) -> Any:
    if isinstance(distinct.dtype, pl.BaseExtension):
        return to_text(distinct).to_list()
    if not distinct.dtype.is_numeric():
        return distinct.to_list()
    if distinct.dtype.is_float():
        return distinct.to_numpy()
    numbers = distinct.cast(pl.Float64)
    return distinct.to_list() if (numbers.abs() >= _LONGEST_CODE).any() else numbers.to_numpy()


def _keys(piece: Any) -> Keys:
    """64 bits for each row, equal where the values are. Unequal values collide once in 2^64."""
    if isinstance(piece, pl.Series):
        return piece.hash().to_numpy(writable=True)
    if piece.dtype == object:
        return np.frombuffer(piece.tobytes(), np.uintp).astype(np.uint64)
    if piece.dtype.kind not in "US":
        return piece.view(f"u{piece.itemsize}").astype(np.uint64)
    unit = np.uint32 if piece.dtype.kind == "U" else np.uint8
    characters: Any = np.ascontiguousarray(piece).view(unit).reshape(len(piece), -1)
    return characters @ multipliers(characters.shape[1])


@cache
def multipliers(count: int) -> Keys:
    """Fixed odd numbers that mix several small integers into one key."""
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def number_keys(keys: Keys) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Number the keys in order of appearance: each row's number, and each number's first row."""
    bits = (2 * len(keys) + 1).bit_length()
    codes, first_rows = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    count = _number(keys, np.zeros(1 << bits, np.uint32), np.uint64(64 - bits), codes, first_rows)
    return codes, first_rows[:count]


@kernel
def _number(
    keys: Keys,
    table: NDArray[np.uint32],
    shift: np.uint64,
    codes: NDArray[np.int32],
    first_rows: NDArray[np.int32],
) -> int:
    # Open addressing; an entry is one more than the row in which its key first appeared.
    count, one, last = 0, np.uint64(1), np.uint64(len(table) - 1)
    for row in range(len(keys)):
        key = keys[row]
        place = ((key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> shift
        while table[place] and keys[table[place] - one] != key:
            place = (place + one) & last
        if table[place]:
            codes[row] = codes[table[place] - one]
        else:
            table[place] = row + 1
            codes[row], first_rows[count] = count, row
            count += 1
    return count
