"""Damped Newton steps on a convex loss, each of which takes a pass over the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from concilia.engine.kernels import Floats

_MOST_TRIES = 40
_MOST_STEPS = 40
_LONGEST_LAST_STEP = 0.3  # Beyond this, a logarithmic link is too curved to trust a step unseen.


class Expansion(NamedTuple):
    """A loss to second order around some coefficients."""

    loss: float
    score: Floats
    # `solve(ridge, right, accuracy)` is x in (Hessian + diag(ridge))·x = right, for a positive
    # ridge. Only a large system is solved to a relative `accuracy`; a small one is solved outright.
    solve: Callable[[Floats, Floats, float], Floats]


def descend(
    expand_at: Callable[[Floats], Expansion],
    start: Floats,
    here: Expansion,
    step: Floats,
    penalty: Floats | float = 0.0,
) -> tuple[Floats, Expansion]:
    """Go along `step` as far as loss + Σ penalty·coefficient²/2 falls about as it should (Armijo).

    Returns `start` and `here` themselves if no length of step will do.
    """

    def objective(coefficients: Floats, expansion: Expansion) -> float:
        return expansion.loss + float((penalty * coefficients**2).sum()) / 2

    def descent(coefficients: Floats, expansion: Expansion) -> float:
        return float((step * (expansion.score - penalty * coefficients)).sum())

    before, promised, length = objective(start, here), descent(start, here), 1.0
    for _ in range(_MOST_TRIES):
        there = expand_at(end := start + length * step)
        fall = before - objective(end, there)
        # A fall this small is lost in rounding, but the two slopes still show it.
        if abs(fall) < 1e-10 * abs(before) or length * np.abs(step).max() < 1e-6:
            fall = length * (promised + descent(end, there)) / 2
        if fall >= 0.3 * length * promised:
            return end, there
        length *= 0.5 if fall > 0.05 * length * promised else 0.2
    return start, here


def minimise(
    expand_at: Callable[[Floats], Expansion],
    start: Floats,
    penalty: Floats,
    negligible: float,
    here: Expansion | None = None,
) -> Floats:
    """The least loss + Σ penalty·coefficient²/2, up to a gain that is `negligible`.

    `here` is the expansion at the start, if that is known.
    """
    coefficients, here = start, here or expand_at(start)
    for _ in range(_MOST_STEPS):
        downhill = here.score - penalty * coefficients
        step = here.solve(penalty, downhill, 1e-10)
        if (step * downhill).sum() <= negligible and np.abs(step).max() <= _LONGEST_LAST_STEP:
            return coefficients + step
        coefficients, there = descend(expand_at, coefficients, here, step, penalty)
        if there is here:
            break
        here = there
    return coefficients


def dense_expansion(loss: float, score: Floats, hessian: Floats) -> Expansion:
    """For a few coefficients, whose Hessian is at hand."""

    def solve(ridge: Floats, right: Floats, accuracy: float) -> Floats:
        return np.asarray(np.linalg.solve(hessian + np.diag(ridge), right), np.float64)

    return Expansion(loss, score, solve)
