"""Links: the scales on which corrections add up."""

import math
from typing import Literal

import numpy as np

from concilia.engine.kernels import Floats, floats, kernel

Link = Literal["identity", "log", "logit"]

SCALE_NAMES: dict[Link, str] = {"identity": "score", "log": "logarithm", "logit": "log-odds"}

_TINIEST = math.ulp(0.0)
_LARGEST_EXPONENT = 700.0


def to_link(link: Link, values: Floats) -> Floats:
    """A value at or beyond an end of the link's domain gets the furthest finite place."""
    if link == "identity":
        return floats(values)
    if link == "log":
        inside = np.maximum(values, _TINIEST)
    else:
        inside = np.empty(np.shape(values))
        _odds(floats(values).reshape(-1), inside.reshape(-1))
    return floats(np.log(inside, out=inside))


def from_link(link: Link, positions: Floats) -> Floats:
    if link == "identity":
        return positions
    powers = np.clip(positions, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    np.exp(powers, out=powers)
    return powers if link == "log" else np.divide(powers, 1 + powers, out=powers)


def link_of(link: Link, value: float) -> float:
    return float(to_link(link, np.array([value]))[0])


@kernel
def _odds(probabilities: Floats, odds: Floats) -> None:
    for row in range(len(odds)):
        yes, no = probabilities[row], 1 - probabilities[row]
        odds[row] = (yes if yes > _TINIEST else _TINIEST) / (no if no > 2.0**-54 else 2.0**-54)
