"""Joined lines through one value for each range of the scores, and the choice of how many."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from concilia.engine.kernels import Floats
from concilia.solvers.ridge import Mask
from concilia.stats.ties import TIE

COST_OF_A_KNOT = 2.0  # In deviance, as in Akaike's criterion.
COST_OF_ANY_CHANGE = 6.0  # Beside that of its knots. Chance pays both in about 1 fit of 100.
_KNOTS_TRIED = 1, 2, 3, 4, 6, 10, 20


@dataclass(frozen=True)
class Curve:
    values: Floats  # At the lowest score, each range's mean, and the highest score.
    parameters: int  # How many numbers were fitted to get it.

    @property
    def in_ranges(self) -> Floats:
        return self.values[1:-1]


def fit_lines(positions: Floats, values: Floats, precisions: Floats, used: Mask) -> Iterator[Curve]:
    """By least squares over the ranges `used`: a constant, a line, and ever more lines."""
    means, weights = positions[1:-1][used], precisions[used]
    for count in sorted({min(count, len(means)) for count in _KNOTS_TRIED}):
        knots = means[np.linspace(0, len(means) - 1, count).round().astype(int)]
        basis = _lines_through(knots, positions)
        design = basis[1:-1][used] * weights[:, np.newaxis]
        yield Curve(basis @ np.linalg.lstsq(design, values[used] * weights)[0], count)


def best_curve(
    curves: Iterable[Curve], deviance: Callable[[Curve], float], cost: float = COST_OF_ANY_CHANGE
) -> Curve:
    """Of curves with ever more knots, from the constant on. Leaving that has a `cost`."""
    others = iter(curves)
    best = next(others)
    least = deviance(best) + COST_OF_A_KNOT
    for curve in others:
        price = cost + COST_OF_A_KNOT * curve.parameters
        if price >= least:
            break
        if (total := price + deviance(curve)) < least * (1 - TIE):
            best, least = curve, total
    return best


def _lines_through(knots: Floats, points: Floats) -> Floats:
    """(points, knots): what each knot's value counts for at each point. The outer lines go on."""
    basis = np.zeros((len(points), len(knots)))
    if len(knots) == 1:
        return basis + 1
    left = np.searchsorted(knots[1:-1], points)
    along = (points - knots[left]) / np.diff(knots)[left]
    basis[np.arange(len(points)), left] = 1 - along
    basis[np.arange(len(points)), left + 1] = along
    return basis


def binomial_deviance(shares: Floats, trials: Floats) -> float:
    """Binomial, of the shares from their mean."""
    both = np.clip([shares, 1 - shares], 1e-12, 1)
    means = np.average(both, axis=1, weights=trials, keepdims=True)
    return float(2 * (both * np.log(both / means)).sum(axis=0) @ trials)
