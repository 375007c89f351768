"""A document as text. Everything goes through `Text`, so that no name is read as markup."""

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from concilia.report.document import Document
from concilia.report.words import Grid, grid, printable

_MOST_ROWS = 12
_WIDEST = 100


def show(document: Document, console: Console) -> None:
    width = min(console.width, _WIDEST)
    console.print(Text(printable(document.title), "bold"), width=width)
    for question, answer in document.findings:
        console.print()
        console.print(Text.assemble((question, "bold"), " ", printable(answer)), width=width)
    for section in document.sections:
        if section.in_terminal and section.table is not None and len(section.table):
            console.print(Text(f"\n{printable(section.title)}", "bold"))
            console.print(Padding(table(grid(section.table, _MOST_ROWS)), (0, 1), expand=False))
    if document.notes:
        console.print()
    for note in document.notes:
        console.print(Text(f"Note: {printable(note)}", "dim"), width=width)


def table(cells: Grid) -> Table:
    columns = [
        Column(Text(name), justify="right" if numeric else "left", overflow="fold")
        for name, numeric in zip(cells.header, cells.numeric, strict=True)
    ]
    for place, column in enumerate(columns):
        if cells.numeric[place]:  # A name may wrap; a number may not.
            words = [*cells.header[place].split(), *(row[place] for row in cells.rows)]
            column.width = max(map(len, words))
    caption = Text(f"and {cells.left_out:,} more") if cells.left_out else None
    drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption=caption)
    drawn.collapse_padding = True
    for row in cells.rows:
        drawn.add_row(*map(Text, row))
    return drawn
