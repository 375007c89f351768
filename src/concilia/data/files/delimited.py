"""CSV and its relatives.

polars parses a block once a quick look at the bytes has shown it to be regular. That look is
needed: asked for some of the columns, polars pads short rows, trims long ones, and can lose the
rows between two stray quotes. The `csv` module reads any other block, row by row.
"""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from concilia.data.files import text
from concilia.data.files.names import HEADER_WITHIN, distinct, find_header
from concilia.data.files.source import SAMPLE_ROWS, Batch, CsvStyle, Source
from concilia.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

_LF, _CR, _QUOTE = b'\n\r"'
_END = "\uffff"  # not a character, so no file has it for a line


@dataclass(eq=False, kw_only=True)
class Delimited(Source):
    header_lines: int  # with any title above
    named: int  # a row may stop after the last named column
    padded: bool  # a space follows each separator

    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        wanted = set(names or self.columns)
        positions = [i for i, name in enumerate(self.columns) if name in wanted]
        line, rest = self.header_lines + 1, b""
        for block in self._body():
            block = rest + block
            parsed = None if self.padded else self._in_bulk(block, line, positions, floats)
            batch, line, rest = parsed or self._row_by_row(block, line, positions)
            yield batch
            if len(rest) > text.LONGEST_ROW:
                break
        if rest:
            raise self._open_quote(line)

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        head = text.head(self.paths[0], self.header_lines + SAMPLE_ROWS)
        lines = head.splitlines(keepends=True)[self.header_lines :][:SAMPLE_ROWS]
        positions = [self.columns.index(name) for name in names]
        return self._row_by_row(b"".join(lines), self.header_lines + 1, positions)[0].cells

    def _body(self) -> Iterator[bytes]:
        skip = self.header_lines
        for block in text.blocks(self.paths[0]):
            if skip:
                lines = block.splitlines(keepends=True)
                block, skip = b"".join(lines[skip:]), max(skip - len(lines), 0)
            if block:
                yield block if _LF in block else block.replace(b"\r", b"\n")

    def _in_bulk(
        self, block: bytes, line: int, positions: list[int], floats: Collection[str]
    ) -> tuple[Batch, int, bytes] | None:
        """The block's rows, the next line's number and an unfinished row; None if irregular."""
        layout = _layout(block, ord(self.style.separator), len(self.columns))
        if layout is None:
            return None
        ends, lines = layout
        rows = block[: ends[-1] + 1]
        for as_float in [floats, ()] if floats else [()]:
            with suppress(pl.exceptions.PolarsError, OSError, csv.Error):
                cells = pl.read_csv(
                    rows,
                    has_header=False,
                    separator=self.style.separator,
                    schema={c: pl.Float64 if c in as_float else pl.String for c in self.columns},
                    columns=positions,
                )
                if cells.height != len(ends) or _has_empty_row(cells):
                    return None
                last = rows[ends[-2] + 1 if len(ends) > 1 else 0 :].decode()
                batch = Batch(cells, line + lines[:-1], last_row=next(self._reader([last])))
                return batch, line + int(lines[-1]), block[len(rows) :]
        return None

    def _row_by_row(
        self, block: bytes, first_line: int, positions: list[int]
    ) -> tuple[Batch, int, bytes]:
        """As `_in_bulk`, for any block at all."""
        lines = _lines(text.decode(block, f"{self.place(first_line)} or a later one"))
        reader = self._reader([*lines, _END])
        rows, numbers, broken, blank, start = [], [], [], 0, 0
        width = len(self.columns)
        try:
            for row in reader:
                if reader.line_num > len(lines):  # the end mark, or an open quote that took it in
                    break
                if reader.line_num > start + 1:  # strictly, or two stray quotes would merge rows
                    next(self._reader(lines[start : reader.line_num], strict=True))
                if not any(map(str.strip, row)):
                    blank += 1
                elif self.named <= len(row) <= width:
                    rows.append(row + [""] * (width - len(row)) if len(row) < width else row)
                    numbers.append(first_line + start)
                else:
                    reason = f"the header has {self.named} cells, and this row has {len(row)}"
                    broken.append((first_line + start, reason))
                start = reader.line_num
        except csv.Error:
            raise self._open_quote(first_line + start) from None
        cells = pl.DataFrame(
            pl.Series(self.columns[i], [row[i] or None for row in rows], pl.String)
            for i in positions
        )
        batch = Batch(cells, numbers, broken, blank, rows[-1] if rows else ())
        return batch, first_line + start, "".join(lines[start:]).encode()

    def _reader(self, lines: list[str], strict: bool = False) -> "Reader":
        separator = self.style.separator
        return csv.reader(lines, delimiter=separator, skipinitialspace=self.padded, strict=strict)

    def _open_quote(self, line: int) -> InputError:
        return InputError(
            f"{self.place(line)}: a quotation mark opens a cell and never closes it. "
            "Close or remove it, or check that the file is whole."
        )


def open_delimited(path: Path, head: bytes, wanted: Sequence[str]) -> Delimited:
    """Find the separator and the header line under which the wanted names appear."""
    lines = _lines(text.decode(head, str(path)).removeprefix("\ufeff"))
    separators, skipped = ",;\t|", 0
    if lines and (hint := re.fullmatch(r'"?sep=([ -~\t])"?[,;\s]*', lines[0], re.IGNORECASE)):
        separators, skipped = hint[1], 1
    tables = {mark: _first_rows(lines[skipped:], mark) for mark in separators}
    headers = {
        mark: found
        for mark, table in tables.items()
        if (found := find_header([row for row, _ in table], wanted))
    }
    if not headers:
        raise InputError(f"{path} is empty.")
    separator = max(headers, key=headers.__getitem__)
    row = headers[separator].row
    start = skipped + (tables[separator][row - 1][1] if row else 0)
    padded = 0 < lines[start].count(separator) == lines[start].count(separator + " ")
    (header, length), *below = _first_rows(lines[start:], separator, padded)
    named = max(i for i, name in enumerate(header, 1) if name.strip())
    if below and all(cells[len(header) :] == [""] for cells, _ in below[:10] if cells):
        header.append("")  # each row but the header ends with a separator
    return Delimited(
        str(path),
        [path],
        header,
        distinct(header),
        CsvStyle(separator, head.startswith(codecs.BOM_UTF8)),
        [f"The header is on line {start + 1}; the lines above it were skipped."] if row else [],
        header_lines=start + length,
        named=named,
        padded=padded,
    )


def _lines(block: str) -> list[str]:
    return io.StringIO(block, newline="").readlines()


def _first_rows(
    lines: list[str], separator: str, padded: bool = True
) -> list[tuple[list[str], int]]:
    """Rows, each with the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded)
    rows: list[tuple[list[str], int]] = []
    with suppress(csv.Error):  # under the wrong separator, quotes need not pair up
        rows.extend((row, reader.line_num) for row in islice(reader, HEADER_WITHIN))
    return rows


def _has_empty_row(cells: pl.DataFrame) -> bool:
    if not all(column.has_nulls() for column in cells):
        return False
    return cells.select(pl.all_horizontal(pl.all().is_null()).any()).item()


def _layout(
    block: bytes, separator: int, width: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None:
    """The byte at which each whole row ends, and the lines before each row and after the last.

    None unless every row has `width` cells and ends in LF or CRLF, and quotes enclose whole cells.
    """
    data = np.frombuffer(block, np.uint8)
    if block[-1] != _LF or (_CR in block and np.any((data[:-1] == _CR) & (data[1:] != _LF))):
        return None
    is_mark = (data == separator) | (data == _LF)
    if quoted := _QUOTE in block:
        is_mark |= data == _QUOTE
    marks = every_mark = np.flatnonzero(is_mark)
    kinds = every_kind = data.take(marks)
    if quoted:
        is_quote = kinds == _QUOTE
        quotes = marks[is_quote]
        after_closing = quotes[1::2] + 1
        if not (
            is_mark[quotes[::2] - 1].all()
            and (is_mark[after_closing] | (data[after_closing] == _CR)).all()
        ):
            return None
        outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
        marks, kinds = marks[outside], kinds[outside]
    is_end = kinds == _LF
    last_cells = slice(width - 1, None, width)
    ends = marks[last_cells]
    if not (0 < len(ends) == np.count_nonzero(is_end) and is_end[last_cells].all()):
        return None
    if quoted and len(breaks := every_mark[every_kind == _LF]) > len(ends):
        return ends, np.append(0, np.searchsorted(breaks, ends) + 1)
    return ends, np.arange(len(ends) + 1)
