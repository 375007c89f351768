"""Find the header of a table, and the columns that a typed name means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import count, pairwise
from typing import NamedTuple

from concilia.errors import InputError, listing

HEADER_WITHIN = 200  # rows
_NUMERIC = re.compile(r"\s*[-+]?\d[\d.,]*%?\s*")


class Header(NamedTuple):
    """A row that may be the header. Of several, the greatest is the likeliest."""

    matched: int
    plausible: bool
    earliness: int
    width: int

    @property
    def row(self) -> int:
        return -self.earliness


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header | None:
    """The first row that holds the most wanted names, or else the first that spans the table."""
    filled = {index: row for index, row in enumerate(rows) if any(map(str.strip, row))}
    if not filled:
        return None
    width = Counter(map(len, reversed(filled.values()))).most_common(1)[0][0]
    extent = Counter(map(extent_of, reversed(filled.values()))).most_common(1)[0][0]

    def spans(row: Sequence[str]) -> bool:
        return max(width, 2) < 2 * sum(bool(cell.strip()) for cell in row) <= 2 * width + 2

    def is_data(row: Sequence[str]) -> bool:
        return spans(row) and any(map(_NUMERIC.fullmatch, row))

    data = (i for i, j in pairwise(filled) if is_data(filled[i]) and is_data(filled[j]))
    data_start = next(data, len(rows))
    candidates = []
    for index, row in filled.items():
        folded = set(map(fold, row))
        matched = sum(
            fold(typed) in folded or (_is_pattern(typed) and bool(_find(typed, row)))
            for typed in wanted
        )
        # R gives the row names no header cell.
        plausible = spans(row) and extent_of(row) >= extent - (index == 0 and data_start == 1)
        # A mistyped name may well equal some cell, which must not turn that row into the header.
        if index <= data_start or matched == len(wanted):
            candidates.append(Header(matched, plausible, -index, len(row)))
        if matched == len(wanted) and plausible:
            break
    return max(candidates)


def match(typed: str, header: Sequence[str], file: str) -> list[int]:
    """The positions of the columns that a name or a pattern means; the first of namesakes."""
    names = [name.strip() for name in header]
    found = _find(typed, names)
    if not found:
        raise InputError(f"{file} has no column {typed!r}. {suggestion(typed, names)}")
    found = sorted({names[position]: position for position in reversed(found)}.values())
    if len(found) > 1 and not _is_pattern(typed):
        options = " or ".join(repr(names[position]) for position in found)
        raise InputError(f"In {file}, {typed!r} could mean {options}. Type the exact name.")
    return found


def distinct(header: Sequence[str]) -> list[str]:
    """The header trimmed, with a name of its own for each unnamed or repeated column."""
    names = [name.strip() for name in header]
    taken, seen = set(map(fold, names)), Counter[str]()
    for position, name in enumerate(names):
        seen[name] += 1
        if not name or seen[name] > 1:
            stem, first = (name, seen[name]) if name else (f"column_{position + 1}", 1)
            names[position] = free_name(stem, taken, first)
            taken.add(fold(names[position]))
    return names


def free_name(name: str, folded: Container[str], first: int = 1) -> str:
    """`name`, or the first of name_2, name_3, ... that is not among the `folded` names."""
    numbered = (f"{name}_{number}" if number > 1 else name for number in count(first))
    return next(option for option in numbered if fold(option) not in folded)


def fold(name: str) -> str:
    """A name without regard to case, spaces and underscores."""
    return re.sub(r"[\s_]", "", _lower(name))


def extent_of(row: Sequence[str]) -> int:
    """The number of cells up to the last filled one."""
    return max(position for position, cell in enumerate(row, 1) if cell.strip())


def _lower(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _is_pattern(typed: str) -> bool:
    return any(mark in typed for mark in "*?[")


def _find(typed: str, names: Sequence[str]) -> list[int]:
    def snake(name: str) -> str:  # not `fold`, which would let p_* take in "price"
        return re.sub(r"[\s_]+", "_", _lower(name))

    for spell, same in (
        (str, str.__eq__),
        (fold, str.__eq__),
        (str, fnmatchcase),
        (snake, fnmatchcase),
    ):
        target = spell(typed)
        if found := [i for i, name in enumerate(names) if name and same(spell(name), target)]:
            return found
    return []


def suggestion(typed: str, names: Sequence[str]) -> str:
    """A sentence for the error that says that there is no column of the name typed."""
    by_fold = {fold(name): name for name in names if name}
    if close := get_close_matches(fold(typed), by_fold, n=3):
        return f"Did you mean {' or '.join(repr(by_fold[name]) for name in close)}?"
    return f"Its columns are {listing(names, 20)}."
