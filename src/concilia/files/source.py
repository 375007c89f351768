"""What every file format provides: a header, and rows in batches."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from concilia.files.text import TextFile

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Batch:
    """Consecutive rows as they stand in the file, and what lay between them."""

    cells: pl.DataFrame
    lines: Sequence[int] | NDArray[np.intp]  # where each row starts, counted from 1
    broken: Sequence[tuple[int, str]] = ()  # lines that make no row, each with the reason
    blank: int = 0
    last_row: Sequence[str] = ()  # every cell of it, to tell a totals row by


@dataclass(frozen=True)
class CsvStyle:
    """What a CSV file written from this source should have in common with it."""

    separator: str = ","
    byte_order_mark: bool = False


@dataclass(eq=False)
class Source(ABC):
    """A table in one format."""

    name: str
    paths: list[Path]
    header: list[str]  # as typed: a name may be empty, padded or repeated
    columns: list[str]  # the same, trimmed and made distinct
    style: CsvStyle = CsvStyle()
    notes: list[str] = field(default_factory=list)
    index: list[str] = field(default_factory=list)  # the columns that pandas holds as its index

    @abstractmethod
    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        """Yield the named columns, or all. Those in `floats` may come parsed, if that is faster."""

    @abstractmethod
    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        """The first rows of the named columns."""

    @abstractmethod
    def stored_as_text(self, names: Sequence[str]) -> list[str]:
        """Those of the columns that the file itself marks as text or as categories."""

    def place(self, line: int) -> str:
        """Where a row is, in the words of the format."""
        return f"{self.name}, line {line}"


@dataclass(eq=False, kw_only=True)
class TextSource(Source):
    file: TextFile
