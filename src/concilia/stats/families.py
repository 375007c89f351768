"""Families: the link, the loss and the variance that suit a kind of outcome.

Each has its canonical link, so a fit leaves Σ w·(label − prediction) = 0 wherever it is free to
shift. Solvers take its loss and derivatives from `terms`, whose values have no unit.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, kernel, summing_kernel
from concilia.stats.bounds import Bounds
from concilia.stats.links import Link, link_of, to_link
from concilia.stats.losses import LOG_LOSS, POISSON_DEVIANCE, SQUARED_ERROR, Loss, log_losses
from concilia.stats.noise import Dispersion

FamilyName = Literal["binomial", "poisson", "gaussian"]
FAMILY_NAMES: tuple[FamilyName, ...] = get_args(FamilyName)

_FACTORS = 16  # This many numbers above 1e-16 have a product that a float can hold.
_SMALLEST_VARIANCE = 0.05  # Of the mean's: a score near zero may be wrong, so is trusted no more.
_LARGEST_LOG_RATIO = 150.0  # Of a trial prediction to the mean label, so that none overflows.


class Terms(NamedTuple):
    """A weighted loss on some rows, and each row's derivatives of it on the link's scale."""

    loss: float  # Half the deviance, plus `Family.least_loss`.
    clipped_loss: float  # Of the predictions as they are given out. Beyond a bound it is the lower.
    residuals: Floats  # Minus the first derivative.
    curvatures: Floats  # The second.
    dispersion: Dispersion


@dataclass(frozen=True)
class Family(ABC):
    bounds: Bounds  # To which predictions are clipped.
    scale: float  # The size of a label, by which `terms` are divided.

    name: ClassVar[FamilyName]
    link: ClassVar[Link]
    domain: ClassVar[Bounds]  # Where the link keeps predictions by itself.
    loss: ClassVar[Loss]  # The loss as it is reported.

    @property
    def unit(self) -> float:
        """A solver's step of one is this long on the link's scale."""
        return 1.0

    @property
    def right_tailed(self) -> bool:
        """Whether rare large errors can only be labels above their prediction."""
        return self.link == "log"

    @property
    def clip(self) -> Bounds:
        """The ends of the bounds that are narrower than the link's own."""
        bounds, domain = self.bounds, self.domain
        return Bounds(
            bounds.lower if bounds.low > domain.low else None,
            bounds.upper if bounds.high < domain.high else None,
        )

    def terms(self, positions: Floats, block: Block) -> Terms:
        """For predictions at these `positions` on the link's scale.

        Beyond the bounds the loss goes on as a straight line. It so stays convex, and its minimum
        leaves the clipped predictions unbiased, which fitting and then clipping would not.
        """
        columns = block.labels(), block.weights(), block.sampling_weights()
        inside, clip = positions, self.clip
        if clip != Bounds():
            low = -math.inf if clip.lower is None else link_of(self.link, clip.lower)
            high = math.inf if clip.upper is None else link_of(self.link, clip.upper)
            inside = np.clip(positions, low, high)
        residuals, curvatures = np.empty((2, block.rows))
        clipped_loss, expected = self._write_terms(floats(inside), *columns, residuals, curvatures)
        loss = clipped_loss
        if inside is not positions:
            loss -= (
                _straighten(floats(positions), floats(inside), residuals, curvatures) / self.unit
            )
        squares, fourth_powers = _even_powers(residuals)
        dispersion = Dispersion(
            squares, fourth_powers if self.domain.upper is None else 0.0, expected
        )
        return Terms(loss, clipped_loss, floats(residuals), floats(curvatures), dispersion)

    @abstractmethod
    def _write_terms(self, positions: Floats, *columns: Floats) -> tuple[float, float]:
        """The loss and `Dispersion.expected`. The columns are the labels, weights, sampling
        weights, and the residuals and curvatures to write.
        """

    def link_in_place(self, scores: Floats, block: Block) -> Floats:
        """Put (models, rows) scores on the link's scale, and return each one's loss in `terms`.

        The scores must lie strictly inside the domain.
        """
        scores[:] = to_link(self.link, scores)
        return np.array([self.terms(positions, block).clipped_loss for positions in scores])

    def least_squares_weights(self, scores: Floats) -> Floats | float:
        """For each row of (models, rows) scores: a factor that evens out the squared errors."""
        return 1.0

    def least_loss(self, block: Block) -> float:
        """The loss in `terms` of predicting every label exactly."""
        return 0.0

    @abstractmethod
    def reported(self, loss: float, least_loss: float) -> float:
        """The `loss` of the family, from that in `terms` and its least value."""

    @abstractmethod
    def information(self, scores: Floats, labels: Floats) -> Floats | float:
        """Up to a factor, how much a row with this score can say about a correction."""


class Binomial(Family):
    """Events, and fractions between 0 and 1. Corrections multiply the odds."""

    name, link, domain, loss = "binomial", "logit", Bounds(0.0, 1.0), LOG_LOSS

    def _write_terms(self, positions: Floats, *columns: Floats) -> tuple[float, float]:
        odds = np.abs(positions)  # Of the less likely outcome.
        np.exp(np.negative(odds, out=odds), out=odds)
        return _binomial_terms(positions, odds, np.log1p(odds), *columns)

    def link_in_place(self, scores: Floats, block: Block) -> Floats:
        # The loss is −Σ w·log(1 − p) − Σ w·y·log-odds. Without weights, the first sum is the
        # logarithm of a product, which saves half of the logarithms.
        weights, unweighted = block.weights(), block.raw_weights is None
        columns = math.ceil(block.rows / _FACTORS) if unweighted else block.rows
        events = block.labels() if unweighted else floats(weights * block.labels())
        losses, complements = np.empty(len(scores)), np.empty(columns)
        for model, own in enumerate(scores):  # One at a time, so that it stays in the cache.
            _odds_in_place(own, complements)
            np.log(own, out=own)
            np.log(complements, out=complements)
            losses[model] = -_dot(complements, weights) - _dot(own, events)
        return losses

    def least_loss(self, block: Block) -> float:
        labels = block.labels()
        between = np.flatnonzero((labels > 0) & (labels < 1))
        entropies = log_losses(labels[between], labels[between])
        return float(np.sum(entropies * block.weights()[between]))

    def reported(self, loss: float, least_loss: float) -> float:
        return loss

    def information(self, scores: Floats, labels: Floats) -> Floats:
        # The squared error counts a score that is certain and wrong.
        return scores * (1 - scores) + (labels - scores) ** 2 + 1e-9


class Poisson(Family):
    """Counts, rates and amounts, whose variance grows with their mean. Corrections multiply."""

    name, link, domain, loss = "poisson", "log", Bounds(0.0, None), POISSON_DEVIANCE

    def _write_terms(self, positions: Floats, *columns: Floats) -> tuple[float, float]:
        logs = np.minimum(positions - math.log(self.scale), _LARGEST_LOG_RATIO)
        return _poisson_terms(logs, np.exp(logs), 1 / self.scale, *columns)

    def least_squares_weights(self, scores: Floats) -> Floats:
        return 1 / (scores.mean(axis=0) / self.scale + _SMALLEST_VARIANCE)

    def least_loss(self, block: Block) -> float:
        labels = block.labels() / self.scale
        least = labels - 1 - labels * np.log(np.where(labels > 0, labels, 1))
        return float(np.sum(least * block.weights()))

    def reported(self, loss: float, least_loss: float) -> float:
        return 2 * self.scale * max(loss - least_loss, 0.0)

    def information(self, scores: Floats, labels: Floats) -> Floats:
        return np.maximum(scores / self.scale, 1e-9)


class Gaussian(Family):
    """Any other labels. Corrections add."""

    name, link, domain, loss = "gaussian", "identity", Bounds(), SQUARED_ERROR

    @property
    def unit(self) -> float:
        return self.scale

    def _write_terms(self, positions: Floats, *columns: Floats) -> tuple[float, float]:
        return _gaussian_terms(positions, 1 / self.scale, *columns)

    def reported(self, loss: float, least_loss: float) -> float:
        return 2 * self.scale**2 * loss

    def information(self, scores: Floats, labels: Floats) -> float:
        return 1.0


FAMILIES: dict[FamilyName, type[Family]] = {
    kind.name: kind for kind in (Binomial, Poisson, Gaussian)
}


@summing_kernel
def _binomial_terms(
    log_odds: Floats,
    lesser_odds: Floats,
    logs: Floats,
    labels: Floats,
    weights: Floats,
    sampling_weights: Floats,
    residuals: Floats,
    curvatures: Floats,
) -> tuple[float, float]:
    loss = expected = 0.0
    for row in range(len(labels)):
        position, label, weight = log_odds[row], labels[row], weights[row]
        likelier = 1 / (1 + lesser_odds[row])
        unlikelier = lesser_odds[row] * likelier
        error = label - 1 + unlikelier if position > 0 else label - unlikelier
        residuals[row], curvatures[row] = weight * error, weight * likelier * unlikelier
        loss += weight * (logs[row] + (1 - label if position > 0 else -label) * position)
        # This has the mean p(1 − p), and for labels of 0 and 1 makes the dispersion exactly one.
        expected += weight * sampling_weights[row] * (error * error + label * (1 - label))
    return loss, expected


@summing_kernel
def _poisson_terms(
    logs: Floats,
    means: Floats,
    unit: float,
    labels: Floats,
    weights: Floats,
    sampling_weights: Floats,
    residuals: Floats,
    curvatures: Floats,
) -> tuple[float, float]:
    loss = expected = 0.0
    for row in range(len(labels)):
        label, weight = labels[row] * unit, weights[row]
        residuals[row], curvatures[row] = weight * (label - means[row]), weight * means[row]
        loss += weight * (means[row] - 1 - label * logs[row])
        # With the label in place of its mean, rare counts have a dispersion of one however few.
        expected += weight * sampling_weights[row] * label
    return loss, expected


@summing_kernel
def _gaussian_terms(
    means: Floats,
    unit: float,
    labels: Floats,
    weights: Floats,
    sampling_weights: Floats,
    residuals: Floats,
    curvatures: Floats,
) -> tuple[float, float]:
    loss = expected = 0.0
    for row in range(len(labels)):
        error, weight = (labels[row] - means[row]) * unit, weights[row]
        residuals[row], curvatures[row] = weight * error, weight
        loss += weight * error * error / 2
        expected += weight * sampling_weights[row]
    return loss, expected


@summing_kernel
def _straighten(positions: Floats, inside: Floats, residuals: Floats, curvatures: Floats) -> float:
    """Take the curvature from the rows that are clipped, and return Σ residual·excess."""
    total = 0.0
    for row in range(len(positions)):
        excess = positions[row] - inside[row]
        total += residuals[row] * excess
        curvatures[row] *= excess == 0
    return total


@kernel
def _odds_in_place(probabilities: Floats, complements: Floats) -> None:
    """Write the products of 1 − p into `complements`, wrapping round where that is shorter."""
    rows, columns = len(probabilities), len(complements)
    for column in range(columns):
        complements[column] = 1.0
    for first in range(0, rows, max(columns, 1)):
        start = np.uint64(first)
        for column in range(np.uint64(min(columns, rows - first))):
            complement = 1 - probabilities[start + column]
            complements[column] *= complement
            probabilities[start + column] /= complement


@summing_kernel
def _dot(values: Floats, weights: Floats) -> float:
    """Not `@`, whose threads would fight with ours."""
    total = 0.0
    for row in range(len(values)):
        total += values[row] * weights[row]
    return total


@summing_kernel
def _even_powers(values: Floats) -> tuple[float, float]:
    squares = fourth_powers = 0.0
    for row in range(len(values)):
        square = values[row] * values[row]
        squares += square
        fourth_powers += square * square
    return squares, fourth_powers
