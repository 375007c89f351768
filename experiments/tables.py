"""Summaries and tests of the runs, and their files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats


def save_table(table: pl.DataFrame, out: Path, name: str) -> None:
    """As CSV in full precision, and as Markdown to four significant digits."""
    folder = out / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    table.write_csv(folder / f"{name}.csv")
    lines = [table.columns, ["---"] * table.width, *(map(_cell, row) for row in table.rows())]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (folder / f"{name}.md").write_text(text, encoding="utf-8")


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def by_task(runs: pl.DataFrame, *summaries: pl.Expr, **named: pl.Expr) -> pl.DataFrame:
    """One row for each task, and a last one for all together."""
    twice = pl.concat([runs, runs.with_columns(task=pl.lit("all"))])
    return grouped(twice, ["task"], *summaries, **named)


def grouped(
    runs: pl.DataFrame, keys: Sequence[str], *summaries: pl.Expr, **named: pl.Expr
) -> pl.DataFrame:
    return runs.group_by(keys, maintain_order=True).agg(pl.len().alias("runs"), *summaries, **named)


def paired_test(differences: pl.Series) -> dict[str, float | None]:
    """The mean of paired differences, its 95% interval, and the t-test of its being zero."""
    values = differences.drop_nulls().to_numpy()
    found = {"runs": len(values), "difference": values.mean() if len(values) else None}
    if len(np.unique(values)) < 2:
        return found | dict.fromkeys(["low", "high", "t", "p"])
    test = stats.ttest_1samp(values, 0)
    return found | test.confidence_interval()._asdict() | {"t": test.statistic, "p": test.pvalue}
