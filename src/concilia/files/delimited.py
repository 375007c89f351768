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
from typing import TYPE_CHECKING

import polars as pl

from concilia.errors import InputError
from concilia.files import text
from concilia.files.cells import unnamed
from concilia.files.layout import count_rows, find_rows
from concilia.files.names import HEADER_WITHIN, distinct, extent_of, find_header
from concilia.files.source import SAMPLE_ROWS, Batch, CsvStyle, TextSource

if TYPE_CHECKING:
    from _csv import Reader

_END = "\uffff"  # not a character, so no file has it for a line
_QUOTED_NUMBER = re.compile(rb'"(-?[0-9][0-9.]*)"')


@dataclass(eq=False, kw_only=True)
class Delimited(TextSource):
    header_lines: int  # with any title above
    named: int  # a row may stop after the last named column
    padded: bool  # a space follows each separator

    def batches(self, names: Sequence[str] | None, floats: Collection[str] = ()) -> Iterator[Batch]:
        positions = self._positions(names or self.columns)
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
        return self._cells(self._first_lines(), names)

    def stored_as_text(self, names: Sequence[str]) -> list[str]:
        """Quotes mark text only in a file that leaves other numbers bare, as R and pandas can."""
        marked, quoted = _QUOTED_NUMBER.subn(rf'"{_END}\1"'.encode(), self._first_lines())
        if not (quoted and names):
            return []
        cells = self._cells(marked, self.columns)
        if not any(unnamed(column).cast(pl.Float64, strict=False).count() for column in cells):
            return []
        return [name for name in names if unnamed(cells[name]).str.starts_with(_END).any()]

    def _first_lines(self) -> bytes:
        head = self.file.head(self.header_lines + SAMPLE_ROWS)
        return b"".join(head.splitlines(keepends=True)[self.header_lines :][:SAMPLE_ROWS])

    def _cells(self, lines: bytes, names: Sequence[str]) -> pl.DataFrame:
        return self._row_by_row(lines, self.header_lines + 1, self._positions(names))[0].cells

    def _positions(self, names: Sequence[str]) -> list[int]:
        wanted = set(names)
        return [position for position, name in enumerate(self.columns) if name in wanted]

    def _body(self) -> Iterator[bytes]:
        skip = self.header_lines
        for block in self.file.blocks():
            if skip:
                lines = block.splitlines(keepends=True)
                block, skip = b"".join(lines[skip:]), max(skip - len(lines), 0)
            if block:
                yield block if b"\n" in block else block.replace(b"\r", b"\n")

    def _in_bulk(
        self, block: bytes, line: int, positions: list[int], floats: Collection[str]
    ) -> tuple[Batch, int, bytes] | None:
        """The block's rows, the next line's number and an unfinished row; None if irregular."""
        shape = block, line, self.style.separator, len(self.columns)
        counted = count_rows(*shape)
        if not (rows := counted or find_rows(*shape)):
            return None
        # A short row shows as a null in the last column.
        needed = sorted({*positions, len(self.columns) - 1}) if counted else positions
        cells = self._parse(block[: rows.size], needed, floats)
        if cells is None or cells.height != len(rows.lines) - 1:
            return None
        if counted and cells[:, -1].has_nulls() and not find_rows(*shape):
            return None
        cells = cells[:, : len(positions)]
        if _has_empty_row(cells):
            return None
        last_line = self.file.decode(block[rows.last_start : rows.size], int(rows.lines[-2]))
        last_row = _first_rows([last_line], self.style.separator)
        batch = Batch(cells, rows.lines[:-1], last_row=last_row[0][0] if last_row else ())
        return batch, int(rows.lines[-1]), block[rows.size :]

    def _parse(
        self, rows: bytes, positions: list[int], floats: Collection[str]
    ) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                rows,
                has_header=False,
                separator=self.style.separator,
                schema={name: pl.Float64 if name in floats else pl.String for name in self.columns},
                columns=positions,
            )
        except (pl.exceptions.PolarsError, OSError):
            return self._parse(rows, positions, ()) if floats else None

    def _row_by_row(
        self, block: bytes, first_line: int, positions: list[int]
    ) -> tuple[Batch, int, bytes]:
        """As `_in_bulk`, for any block at all."""
        lines = _lines(self.file.decode(block, first_line))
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
            [
                pl.Series(self.columns[i], [row[i] or None for row in rows], pl.String)
                for i in positions
            ]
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


def open_delimited(file: text.TextFile, head: bytes, wanted: Sequence[str]) -> Delimited:
    """Find the separator and the header line under which the wanted names appear."""
    csv.field_size_limit(max(csv.field_size_limit(), text.LONGEST_ROW))  # by default 128 kB
    lines = _lines(file.decode(head).removeprefix("\ufeff"))
    separators, skipped = ",;\t| ", 0
    if lines and (hint := re.fullmatch(r'"?sep=([ -~\t])"?[,;\s]*', lines[0], re.IGNORECASE)):
        separators, skipped = hint[1], 1
    tables = {mark: _first_rows(lines[skipped:], mark) for mark in separators}
    headers = {
        mark: found
        for mark, table in tables.items()
        if (found := find_header([row for row, _ in table], wanted))
    }
    if not headers:
        raise InputError(f"{file.path} is empty.")

    def merit(mark: str) -> tuple[int, ...]:
        """Names and cells hold spaces too, so any other mark that splits the header comes first."""
        found = headers[mark]
        splits = found.width > 1 and mark != " "
        below = tables[mark][found.row + 1 :][:1]
        is_prose = mark == " " and not any(len(cells) >= found.width for cells, _ in below)
        return not is_prose, found.matched, found.plausible and mark != " ", splits, *found[1:]

    separator = max(headers, key=merit)
    row = headers[separator].row
    start = skipped + (tables[separator][row - 1][1] if row else 0)
    padded = 0 < lines[start].count(separator) == lines[start].count(separator + " ")
    (header, length), *below = _first_rows(lines[start:], separator, padded)
    rows = [cells for cells, _ in below if cells]
    notes = [f"The header is on line {start + 1}; the lines above it were skipped."] if row else []
    if rows and all(cells[len(header) :] == [""] for cells in rows[:10]):
        header.append("")  # each row but the header ends with a separator
    elif _has_row_names(header, rows, separator, lines[start + length :]):
        header.insert(0, "")
        notes.append("The header is one cell short, so the first column was read as row names.")
    return Delimited(
        str(file.path),
        [file.path],
        header,
        distinct(header),
        CsvStyle(separator, head.startswith(codecs.BOM_UTF8) or file.is_recoded),
        notes,
        file=file,
        header_lines=start + length,
        named=extent_of(header),
        padded=padded,
    )


def _has_row_names(header: list[str], rows: list[list[str]], mark: str, lines: list[str]) -> bool:
    """As R writes them. After a comma, only quotes tell them from a decimal comma gone astray."""
    is_longer = bool(rows) and all(len(cells) == len(header) + 1 for cells in rows[:10])
    is_distinct = len({cells[0] for cells in rows}) == len(rows)
    return is_longer and is_distinct and (mark.isspace() or lines[0].startswith('"'))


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
