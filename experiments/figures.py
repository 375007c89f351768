"""The look that every figure shares: a panel for each task, and a colour for each method."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, GREY, RULE = "#1c2430", "#8a94a3", "#dfe3e9"
ORANGE, BLUE, GREEN = "#c9752b", "#1f6f9f", "#2a9070"

_TITLES = {
    "adult": "Adult",
    "compas": "COMPAS",
    "communities": "Communities",
    "german": "German",
    "acs_income": "ACS income",
    "acs_mobility": "ACS mobility",
    "acs_travel": "ACS travel",
    "twins": "Twins",
    "twins_confounded": "Twins, confounded",
    "national_study": "National Study",
    "adult_simulated": "Adult, simulated effects",
}
_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.labelsize": 8,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "xtick.minor.size": 0,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.06,
}

Draw = Callable[[Axes, pl.DataFrame], None]


def colour(method: str) -> str:
    """Green for Consensus, blue for the paper's algorithms, orange for inputs, else grey."""
    hues = {"Consensus": GREEN, "Reconcile": BLUE, "Algorithm": BLUE, "input": ORANGE}
    return next((hue for word, hue in hues.items() if word in method), GREY)


def save_panels(
    out: Path,
    name: str,
    title: str,
    axis: str,
    runs: pl.DataFrame,
    draw: Draw,
    *,
    by: str = "task",
    height: float = 1.9,
    share_y: bool = True,
) -> None:
    """A figure with a panel for each value of `by`. `axis` names the horizontal axis."""
    parts = runs.partition_by(by, as_dict=True)
    if not parts:
        return
    rows = -(-len(parts) // 4)
    columns = -(-len(parts) // rows)
    with mpl.rc_context(_STYLE):
        figure = Figure((9.5, 0.8 + height * rows), layout="constrained")
        panels = figure.subplots(rows, columns, sharey=share_y, squeeze=False).ravel()
        for axes, ((key,), part) in zip(panels, parts.items(), strict=False):
            axes.set_title(_TITLES.get(key, key))
            axes.locator_params(axis="x", nbins=4)
            draw(axes, part)
        for unused in panels[len(parts) :]:
            unused.set_axis_off()
        lines, labels = panels[0].get_legend_handles_labels()
        if lines:
            panels[-1].legend(lines, labels, loc="center" if len(panels) > len(parts) else "best")
        figure.suptitle(title, x=0.008, ha="left", fontsize=11, fontweight="bold")
        figure.supxlabel(axis, fontsize=9)
        (out / "figures").mkdir(parents=True, exist_ok=True)
        figure.savefig(out / "figures" / f"{name}.png", dpi=110)


def boxes(columns: Sequence[str] | Mapping[str, pl.Expr], log: bool = False) -> Draw:
    """A box for each column: the median and the quartiles, with whiskers from 5% to 95%."""
    named = columns if isinstance(columns, Mapping) else {name: name for name in columns}

    def draw(axes: Axes, runs: pl.DataFrame) -> None:
        for place, values in enumerate(runs.select(**named)):
            hue = colour(values.name)
            axes.boxplot(
                values.drop_nulls().to_numpy(),
                positions=[place],
                orientation="horizontal",
                widths=0.56,
                whis=(5, 95),
                showcaps=False,
                showfliers=False,
                manage_ticks=False,
                patch_artist=True,
                boxprops={"facecolor": (hue, 0.3), "edgecolor": hue},
                whiskerprops={"color": hue},
                medianprops={"color": hue, "linewidth": 2},
            )
        axes.set_yticks(range(len(named)), list(named))
        axes.set_ylim(len(named) - 0.4, -0.6)
        axes.grid(axis="x")
        if log:
            axes.set_xscale("log")
        elif min(runs.select(**named).fill_null(0).min().row(0)) < 0:
            axes.axvline(0, color=INK, linewidth=0.8)

    return draw
