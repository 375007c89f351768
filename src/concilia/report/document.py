"""What there is to say about a result, before it is laid out for a terminal, a page or JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

WHAT_CHANGED = "What was changed?"


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[Any], None]  # Onto matplotlib axes, which are imported only when one is drawn.
    height: float = 3.2  # Inches.


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: tuple[Chart, ...] = ()
    table: pl.DataFrame | None = None
    sentences: tuple[str, ...] = ()
    in_terminal: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    findings: list[tuple[str, str]]  # Each a question and its answer in plain words.
    sections: list[Section]
    notes: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # For scripts: builtins and frames.
    record: dict[str, Any] = field(default_factory=dict)  # The input, the settings and the version.

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in section.charts]
