"""A quick look at the bytes of a block of CSV, to see whether polars can be trusted with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LF, _CR, _QUOTE = b'\n\r"'


class Rows(NamedTuple):
    """The whole rows at the start of a block."""

    lines: Sequence[int] | NDArray[np.intp]  # where each starts, and where the next would
    size: int  # in bytes
    last_start: int


def count_rows(block: bytes, line: int, separator: str, width: int) -> Rows | None:
    """The rows, if there are no quotes and they have `width` cells on average.

    Several times quicker than `find_rows`, and as good once it is known that no row is short.
    """
    data = np.frombuffer(block, np.uint8)
    if _QUOTE in block or not _ends_lines_plainly(block):
        return None
    rows = int(np.count_nonzero(data == _LF))
    if np.count_nonzero(data == ord(separator)) != rows * (width - 1):
        return None
    return Rows(range(line, line + rows + 1), len(block), block.rfind(_LF, 0, -1) + 1)


def find_rows(block: bytes, line: int, separator: str, width: int) -> Rows | None:
    """The rows, if each has `width` cells and quotes enclose only whole cells."""
    if not _ends_lines_plainly(block):
        return None
    data = np.frombuffer(block, np.uint8)
    is_mark = (data == ord(separator)) | (data == _LF) | (data == _QUOTE)
    marks = np.flatnonzero(is_mark)
    kinds = data.take(marks)
    is_quote = kinds == _QUOTE
    quotes = marks[is_quote]
    before_opening, after_closing = quotes[::2] - 1, quotes[1::2] + 1
    closes_cell = is_mark[after_closing] | (data[after_closing] == _CR)
    if not (is_mark[before_opening].all() and closes_cell.all()):
        return None
    outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    ends_row = kinds[outside] == _LF
    last_cells = slice(width - 1, None, width)
    ends = marks[outside][last_cells]
    if not (0 < len(ends) == np.count_nonzero(ends_row) and ends_row[last_cells].all()):
        return None
    lines = line + np.append(0, np.flatnonzero(outside[kinds == _LF]) + 1)
    return Rows(lines, int(ends[-1]) + 1, int(ends[-2]) + 1 if len(ends) > 1 else 0)


def _ends_lines_plainly(block: bytes) -> bool:
    """With LF or CRLF, never CR alone."""
    data = np.frombuffer(block, np.uint8)
    lone_return = _CR in block and np.any((data[:-1] == _CR) & (data[1:] != _LF))
    return block[-1] == _LF and not lone_return
