"""Printing, notebook output and `.plot()` for every result."""

import io
from html import escape
from typing import TYPE_CHECKING

from rich.console import Console

from concilia.engine.forks import check_polars_runs
from concilia.measure.audit import Audit
from concilia.measure.multiplicity import Multiplicity
from concilia.model.estimator import Estimator, Result
from concilia.report import charts, measures, page, terminal
from concilia.report.document import Document
from concilia.report.fitted import describe_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(result: Result) -> "Figure":
    return charts.figure(_describe(result).charts)


def as_text(result: Result) -> str:
    if _is_unfitted(result):
        return repr(result)
    text = io.StringIO()
    terminal.show(
        _describe(result), Console(file=text, width=100, force_jupyter=False, color_system=None)
    )
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def as_html(result: Result) -> str:
    if _is_unfitted(result):
        return f"<code>{escape(repr(result))}</code>"
    return page.fragment(_describe(result))


def _is_unfitted(result: Result) -> bool:
    return isinstance(result, Estimator) and not result.__sklearn_is_fitted__()


def _describe(result: Result) -> Document:
    check_polars_runs()
    if isinstance(result, Audit):
        return measures.describe_audit(result)
    if isinstance(result, Multiplicity):
        return measures.describe_multiplicity(result)
    assert isinstance(result, Estimator)
    return describe_fit(result)
