"""Clocks, memory and tables for every benchmark."""

import time
import tracemalloc

import polars as pl


def seconds(work, budget=1.5, most=25):
    """The best time of up to `most` runs after a warm-up. A run over the budget stands alone."""
    times = []
    while len(times) <= most and (sum(times) < budget or len(times) < 2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        if times[0] > 4 * budget:
            return times[0]
    return min(times[1:])


def peak_megabytes(work):
    """The most that Python and NumPy held at once during `work`, beyond what they held before."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def show(title, rows):
    """Print a list of dicts as a Markdown table."""
    rounded = [
        {key: f"{float(f'{v:.3g}'):,g}" if isinstance(v, float) else v for key, v in row.items()}
        for row in rows
    ]
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=250,
        fmt_str_lengths=80,
    ):
        print(f"\n### {title}\n\n{pl.DataFrame(rounded, infer_schema_length=None)}", flush=True)
