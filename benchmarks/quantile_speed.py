"""Speed of the quantile calibrator and the intervals from raw text columns, beside their peers.

Usage: python -m benchmarks.quantile_speed
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import concilia as cc
from benchmarks.timing import peak_megabytes, seconds, show
from tests.references.quantiles import indicators, uneven_spread

FORTY_GROUPS = (2, 3, 5)  # Levels of each column: with everyone and the pairs, 42 groups.
FITS = {
    "shrunk": cc.GroupQuantileCalibrator(),
    "exact": cc.GroupQuantileCalibrator(solver="exact"),
    "iterative": cc.GroupQuantileCalibrator(solver="iterative"),
    "intervals": cc.GroupIntervals(),
}


def sample(rows, levels):
    f, y, groups = uneven_spread(rows, levels=levels)
    return f, y, pd.DataFrame(groups)


def independent_indicators(groups):
    """Both peers are given a basis, found from the distinct rows. MAPIE fails without one."""
    from scipy.linalg import qr

    cell = groups.groupby(list(groups)).ngroup().to_numpy()
    distinct = groups.iloc[np.unique(cell, return_index=True)[1]]
    matrix = indicators(distinct)
    _, order = qr(matrix, mode="r", pivoting=True)
    return matrix[:, np.sort(order[: np.linalg.matrix_rank(matrix)])][cell]


def by_scikit_learn(f, y, groups):
    from scipy.sparse import csc_array
    from sklearn.linear_model import QuantileRegressor

    design = csc_array(independent_indicators(groups))
    QuantileRegressor(quantile=0.9, alpha=0, fit_intercept=False).fit(design, y - f)


def by_mapie(f, y, groups):
    """Up to the first predicted row, which is when it solves. Each further row costs more."""
    from mapie.conditional_conformal_prediction import ConditionalSplitConformalRegressor
    from sklearn.linear_model import LinearRegression

    X = np.column_stack([f, independent_indicators(groups)])
    first_column = LinearRegression()
    first_column.coef_, first_column.intercept_ = np.eye(X.shape[1])[0], 0.0
    first_column.n_features_in_ = X.shape[1]
    model = ConditionalSplitConformalRegressor(lambda rows: rows[:, 1:], first_column)
    with warnings.catch_warnings(action="ignore"):
        model.conformalize(X, y).predict_interval(X[:1])


def race(peer, rows, fits):
    columns = sample(rows, FORTY_GROUPS)
    theirs = seconds(partial(peer, *columns), budget=1)
    for name in fits:
        ours = seconds(partial(FITS[name].fit, *columns))
        yield {
            "fit": name,
            "seconds": ours,
            "peer's seconds": theirs,
            "times faster": theirs / ours,
        }


def alone(rows, levels, fits):
    f, y, groups = sample(rows, levels)
    for name in fits:
        fit = partial(FITS[name].fit, f, y, groups)
        yield {
            "fit": name,
            "rows": f"{rows:,}",
            "columns": len(levels),
            "seconds": seconds(fit),
            "groups": len(FITS[name].groups_),
            "seconds to predict": seconds(partial(FITS[name].predict, f, groups)),
            "MB": peak_megabytes(fit) if levels == FORTY_GROUPS else None,
        }


def main():
    defaults = ["shrunk", "intervals"]
    show("10,000 rows, beside QuantileRegressor", race(by_scikit_learn, 10_000, FITS))
    show("100,000 rows, beside MAPIE", race(by_mapie, 100_000, ["intervals", "shrunk", "exact"]))
    growing = [row for rows in (10**5, 10**6) for row in alone(rows, FORTY_GROUPS, FITS)]
    show("More rows", [*growing, *alone(10**7, FORTY_GROUPS, defaults)])
    wide = [(70, 70), (3,) * 20]
    show("More groups", [row for levels in wide for row in alone(100_000, levels, defaults)])


if __name__ == "__main__":
    main()
