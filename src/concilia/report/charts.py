"""The four kinds of chart, and their layout as a figure or as SVG for the page."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from concilia.engine.kernels import Floats
from concilia.report.document import Chart
from concilia.report.words import shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, MUTED, RULE = "#1c2430", "#6b7686", "#dfe3e9"
BEFORE, AFTER = "#c9752b", "#1f6f9f"  # Orange and blue stay apart for colour-blind readers.
MOST_DOT_ROWS = 8
_WIDTH = 4.5  # Inches: two fit side by side on paper, and one on a phone.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "concilia"}
_SETTINGS_LOCK = Lock()


class Series(NamedTuple):
    name: str
    values: ArrayLike
    colour: str = AFTER
    low: ArrayLike | None = None
    high: ArrayLike | None = None


def dots(
    title: str, labels: Sequence[str], series: Sequence[Series], axis: str, percent: bool = False
) -> Chart:
    """A row for each label, with a point and perhaps an interval for each series."""
    labels = labels[:MOST_DOT_ROWS]

    def draw(axes: Any) -> None:
        rows = np.arange(len(labels))
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, one in enumerate(series):
            heights = rows + 0.42 * (place + 0.5) / len(series)
            values = np.asarray(one.values, float)[: len(rows)]
            ends = (0 * values, values) if one.low is None else (one.low, one.high)
            low, high = (np.asarray(end, float)[: len(rows)] for end in ends)
            axes.hlines(heights, low, high, one.colour, linewidth=1.6, alpha=0.55)
            axes.plot(values, heights, "o", color=one.colour, markersize=5)
        for row, label in enumerate(labels):
            axes.axhline(row + 0.55, color=RULE, linewidth=0.5)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            place_ = {"transform": axes.get_yaxis_transform(), "va": "center", "bbox": backing}
            axes.text(0, row - 0.2, shortened(label, 62), fontsize=8.5, color=INK, **place_)
        axes.set(ylim=(len(rows) - 0.45, -0.5), yticks=[], xlabel=axis)
        axes.spines["left"].set_visible(False)
        if percent:
            axes.xaxis.set_major_formatter(_as_percent)
        _legend(axes, series)

    return Chart(title, draw, 1.1 + 0.42 * len(labels))


def lines(
    title: str,
    curves: Sequence[tuple[ArrayLike, Series]],
    axis_names: tuple[str, str],
    guide: float | str | None = None,
    percent: bool = False,
) -> Chart:
    """Curves, each over its own x, with a dashed guide at a height or along the "diagonal"."""

    def draw(axes: Any) -> None:
        for x, one in curves:
            marker = "o" if np.asarray(x).size <= 30 else ""
            axes.plot(x, one.values, marker=marker, markersize=4, color=one.colour)
        dashes = {"color": MUTED, "linewidth": 0.8, "linestyle": "--"}
        if guide == "diagonal":
            start = float(np.asarray(curves[0][0]).min())
            axes.axline((start, start), slope=1, **dashes)
        else:
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            if guide is not None:
                axes.axhline(guide, **dashes)
        if percent:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(_as_percent)
        axes.set(xlabel=axis_names[0], ylabel=axis_names[1])
        _legend(axes, [one for _, one in curves])

    return Chart(title, draw)


def histogram(title: str, edges: ArrayLike, series: Sequence[Series], axis: str) -> Chart:
    def draw(axes: Any) -> None:
        for one in series:
            axes.stairs(one.values, edges, fill=True, color=one.colour, alpha=0.25)
            axes.stairs(one.values, edges, color=one.colour, linewidth=1.5)
        axes.set(xlabel=axis, ylabel="share of rows")
        axes.yaxis.set_major_formatter(_as_percent)
        _legend(axes, series)

    return Chart(title, draw)


def density(
    title: str, shares: Floats, span: tuple[float, float], names: Sequence[str], epsilon: float
) -> Chart:
    """Where the rows lie between two models' scores, with the band in which they agree."""

    def draw(axes: Any) -> None:
        depth = np.ma.log10(np.ma.masked_equal(shares.T, 0))
        shades = {"cmap": "Blues", "vmin": depth.min() - 0.6, "interpolation": "none"}
        axes.imshow(depth, origin="lower", extent=(*span, *span), aspect="auto", **shades)
        for offset in (-epsilon, epsilon):
            axes.axline((span[0], span[0] + offset), slope=1, color=BEFORE, linewidth=1)
        axes.set(xlim=span, ylim=span, xlabel=shortened(names[0], 50))
        axes.set_ylabel(shortened(names[1], 40))

    return Chart(title, draw, 3.8)


def figure(charts: Sequence[Chart]) -> "Figure":
    """The charts in two columns. It belongs to no window, so it is safe on any thread."""
    with _own_settings():
        return _figure(charts)


def _figure(charts: Sequence[Chart]) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    pairs = list(zip_longest(charts[::2], charts[1::2]))
    heights = [max(chart.height for chart in pair if chart) for pair in pairs]
    columns = min(2, len(charts))
    drawn = Figure((_WIDTH * columns, sum(heights)), layout="constrained")
    places = drawn.add_gridspec(len(pairs), columns, height_ratios=heights)
    for index, chart in enumerate(charts):
        axes = drawn.add_subplot(places[divmod(index, 2)])
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(RULE)
        axes.tick_params(color=RULE, labelcolor=MUTED, labelsize=8.5)
        axes.locator_params(nbins=6)
        chart.draw(axes)
        pad = 20 if axes.get_legend() else 8
        axes.set_title(
            shortened(chart.title, 46),
            loc="left",
            fontsize=10,
            fontweight="bold",
            color=INK,
            pad=pad,
        )
        for label in (axes.xaxis.label, axes.yaxis.label):
            label.set(color=MUTED, fontsize=9)
    for text in drawn.findobj(Text):
        text.set_parse_math(False)  # A name such as $x^2$ is not a formula.
    return drawn


def svg(chart: Chart) -> str:
    out = io.StringIO()
    nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with _own_settings(), warnings.catch_warnings():
        # The browser draws the letters, so it does not matter which ones matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        _figure([chart]).savefig(out, format="svg", metadata=nothing)
    # Its prologue has no place inside a page, and its style sheet would apply to all of it.
    return re.sub(r"(?s)^.*?(?=<svg)|<style.*?</style>", "", out.getvalue())


@contextmanager
def _own_settings() -> Iterator[None]:
    """matplotlib's defaults in place of the user's, which may ask for LaTeX or a dark ground."""
    from matplotlib import style

    # The settings are global, so two threads must not swap them at once.
    with _SETTINGS_LOCK, style.context(["default", _SVG_SETTINGS]):
        yield


def _legend(axes: Any, series: Sequence[Series]) -> None:
    if len(series) > 1:
        from matplotlib.lines import Line2D

        marks = [Line2D([], [], color=one.colour, marker="o", linestyle="") for one in series]
        names = [shortened(one.name, 24) for one in series]
        style = {"frameon": False, "fontsize": 8.5, "handletextpad": 0.1, "borderpad": 0}
        axes.legend(marks, names, loc=(0, 1.01), ncols=len(series), labelcolor=INK, **style)


def _as_percent(share: float, position: int) -> str:
    return f"{round(100 * share, 6) + 0.0:g}%"
