"""Held-out coverage by group and widths, beside split conformal prediction without groups.

Usage: python -m benchmarks.quantile_accuracy DATA_FOLDER [SPLITS]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import betabinom

import concilia as cc
from benchmarks.timing import show
from tests.references.quantiles import conformal_radius, indicators, pinball, uneven_spread

LEVEL = 0.9
FEWEST_ROWS = 30  # In the fit and in the test, for a group to be judged.


def scored(frame, label, groups, trained):
    """Predictions, labels and text columns for the rows that a boosted model did not see."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    X = frame.drop(label).with_columns(pl.col(pl.String).rank("dense")).fill_null(-1).to_numpy()
    y = frame[label].cast(pl.Float64).to_numpy()
    model = HistGradientBoostingRegressor(random_state=0).fit(X[:trained], y[:trained])
    columns = frame.select(groups).cast(pl.String)[trained:]
    return model.predict(X[trained:]), y[trained:], {c.name: c.to_numpy() for c in columns}


def ranges(column, count):
    """A numeric column as ranges of about equal size, so that every method gets the same groups."""
    return (pl.col(column).rank("min") - 1) * count // pl.len()


def tasks(folder):
    """Each task's name, columns and sizes of fit."""
    yield "simulated", uneven_spread(100_000), (1_000, 10_000)
    acs = pl.read_parquet(Path(folder) / "acs_mobility.parquet")
    groups = ["sex", "employment_status", "nativity", ranges("age", 4)]
    yield "ACS income", scored(acs, "income", groups, 8_000), (2_000, 13_000)
    adult = pl.read_parquet(Path(folder) / "adult.parquet")
    groups = ["sex", "race", "relationship", ranges("age", 4)]
    yield "Adult hours", scored(adult, "hours_per_week", groups, 12_000), (2_000, 18_000)
    towns = pl.read_parquet(Path(folder) / "communities.parquet")
    groups = [ranges(name, 3) for name in ("race_pct_black", "pct_pop_under_pov")]
    yield "Communities", scored(towns, "violent_crimes_per_pop", groups, 600), (700,)


def by_group(covered, members, fitted_rows):
    """The groups' coverage, and whether any is off by more than chance would leave it.

    If a group alone is calibrated perfectly on its m fitting rows, its covered test rows are
    beta-binomial. The test is at 5% over all the groups together.
    """
    rows, hits = members.sum(axis=0), covered @ members
    judged = (rows >= FEWEST_ROWS) & (fitted_rows >= FEWEST_ROWS)
    rows, hits, m = rows[judged], hits[judged], fitted_rows[judged] + 1
    chance = betabinom(rows, LEVEL * m, (1 - LEVEL) * m)
    off = np.minimum(chance.cdf(hits), chance.sf(hits - 1)) < 0.025 / len(rows)
    return {
        "groups": len(rows),
        "coverage": covered.mean(),
        "lowest": (hits / rows).min(),
        "highest": (hits / rows).max(),
        "groups off": off.sum(),
        "splits with none off": float(not off.any()),
    }


def one_split(f, y, groups, members, fit, test):
    """Two dicts of results by method: for intervals, and for quantiles."""
    fitting = f[fit], y[fit], {name: column[fit] for name, column in groups.items()}
    new = f[test], {name: column[test] for name, column in groups.items()}
    sizes, members, y = members[fit].sum(axis=0), members[test], y[test]

    radius = conformal_radius(fitting[1] - fitting[0], LEVEL)
    bounds = {
        "split conformal": (f[test] - radius, f[test] + radius),
        "GroupIntervals": cc.GroupIntervals(LEVEL).fit(*fitting).predict(*new).T,
    }
    intervals = {
        name: by_group((low <= y) & (y <= high), members, sizes) | {"width": np.mean(high - low)}
        for name, (low, high) in bounds.items()
    }
    limits = {"no groups": f[test] + np.quantile(fitting[1] - fitting[0], LEVEL)}
    for solver in ("shrunk", "exact", "iterative"):
        limits[solver] = cc.GroupQuantileCalibrator(LEVEL, solver).fit(*fitting).predict(*new)
    quantiles = {
        name: by_group(y <= limit, members, sizes) | {"pinball": pinball(y - limit, LEVEL, None)}
        for name, limit in limits.items()
    }
    return intervals, quantiles


def held_out(folder, splits):
    tables = [], []
    for task, (f, y, groups), sizes in tasks(folder):
        members = indicators(groups)
        for rows in sizes:
            for seed in range(splits):
                fit, test = np.split(np.random.default_rng(seed).permutation(len(y)), [rows])
                results = one_split(f, y, groups, members, fit, test)
                for table, by_method in zip(tables, results, strict=True):
                    table += [
                        {"task": task, "rows": rows, "method": method, **found}
                        for method, found in by_method.items()
                    ]
    keys = "task", "rows", "method"
    return [pl.DataFrame(t).group_by(keys, maintain_order=True).mean().to_dicts() for t in tables]


def small_samples(runs):
    """Sizes at which split conformal prediction covers exactly 90% on average, with no slack."""
    for ratio in (1, 1.5, 3):
        row = {"spread, widest over narrowest": ratio**3}
        for rows in (9, 19, 49, 99, 299):
            coverage = [coverage_of_one_fit(rows, ratio, seed) for seed in range(runs)]
            error = np.std(coverage) / np.sqrt(runs)
            row[f"{rows} rows"] = f"{np.mean(coverage):.3f} ± {error:.3f}"
        yield row


def coverage_of_one_fit(rows, ratio, seed):
    f, y, groups = uneven_spread(rows + 1_000, [rows, seed], ratio=ratio)
    model = cc.GroupIntervals(LEVEL).fit(
        f[:rows], y[:rows], {k: v[:rows] for k, v in groups.items()}
    )
    low, high = model.predict(f, groups).T
    return np.mean(((low <= y) & (y <= high))[rows:])


def main(folder, splits="10"):
    warnings.simplefilter("ignore", cc.DataWarning)  # Small fits miss the rarest levels.
    intervals, quantiles = held_out(folder, int(splits))
    show("Intervals at 90%", intervals)
    show("The 0.9 quantile", quantiles)
    show("Average coverage of small fits", small_samples(100 * int(splits)))


if __name__ == "__main__":
    main(*sys.argv[1:])
