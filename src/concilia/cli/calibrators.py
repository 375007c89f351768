"""From the options of `concilia calibrate` to the estimator that they ask for."""

from typing import Any

import concilia
from concilia.errors import InputError


def choose_calibrator(
    means: bool,
    quantile: float | None,
    coverage: float | None,
    solver: str,
    tolerance: float | None,
    positive: str | None,
    family: str,
    exposure: str | None,
    depth: int,
    bounds: tuple[float, float] | None,
) -> Any:
    if means + (quantile is not None) + (coverage is not None) > 1:
        raise InputError("Choose at most one of --means, --quantile and --coverage.")
    if not means and quantile is None and (solver != "shrunk" or tolerance is not None):
        raise InputError("--solver and --tolerance go with --means or --quantile.")
    solving: dict[str, Any] = {"solver": solver} | (
        {} if tolerance is None else {"tolerance": tolerance}
    )
    if quantile is None and coverage is None:
        labels: dict[str, Any] = {
            "depth": depth,
            "bounds": bounds,
            "pos_label": positive,
            "family": family,
        }
        if means:
            return concilia.GroupMeanCalibrator(**solving, **labels)
        return concilia.Multicalibrator(**labels)
    if positive is not None or exposure is not None or family != "auto":
        raise InputError(
            "--positive, --family and --exposure do not go with --quantile or --coverage."
        )
    if coverage is not None:
        return concilia.GroupIntervals(coverage, depth=depth, bounds=bounds)
    return concilia.GroupQuantileCalibrator(quantile or 0.0, **solving, depth=depth, bounds=bounds)
