"""The ways in which users hold a set of columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def matrix(columns):
    return np.column_stack([*columns.values()])


CONTAINERS = {
    "dict": dict,
    "array": matrix,
    "float32 array": lambda columns: matrix(columns).astype(np.float32),
    "strided array": lambda columns: matrix(columns).repeat(2, axis=1)[:, ::2],
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "Arrow": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(100_000)),
}
