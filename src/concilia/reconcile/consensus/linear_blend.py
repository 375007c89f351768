"""The blend of the scores as they are, by least squares. It takes one pass."""

import math
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps import Blend
from concilia.reconcile.consensus import least_squares
from concilia.reconcile.consensus.errors import SAME, Errors
from concilia.reconcile.consensus.products import Products, products
from concilia.stats.families import Family
from concilia.stats.noise import noise_of_sum

_FALSE_VARIATION = 0.05  # The chance that a constant is taken to vary with some input.
_UNEQUAL_CHI_SQUARE = 5.4  # Unequal weights gain this on a true average one time in fifty.
_CLOSE = 0.25  # Of the scores' size: peers this near to their average may well be one true model.


class _Evidence(NamedTuple):
    """What it takes to move away from the peers."""

    false_entry: float  # The chance that a useless model is let in.
    free_chi_square: float  # What an intercept and a free total must gain.


_FOR_OUTCOMES = _Evidence(0.03, 6.0)  # Two degrees of freedom exceed 6 one time in twenty.
# An effect is judged by its own error, which no noise of the labels dilutes. So chance costs more.
_FOR_EFFECTS = _Evidence(0.01, 9.2)


class Solution(NamedTuple):
    terms: Floats
    peers_agree: bool  # Then their average may be true, and changes to it need more evidence.
    slack: float  # The most that the blend's mean square exceeds a model's on these rows.

    def as_pool(self) -> Blend:
        """The step of a blend whose weights add up to one."""
        return Blend(weights=tuple(self.terms[:-2].tolist()))


@dataclass(frozen=True)
class LinearBlend:
    errors: Errors
    noise: float  # The sampling variance of a fitted direction whose mean square is one.
    close: float  # A root mean squared gap up to which models nearly agree.

    @classmethod
    def of(cls, data: Dataset) -> "LinearBlend":
        sums = data.blocks.sum(partial(_error_products, data.family, data.labels.mean, data.scale))
        errors, rows = (
            Errors.of(sums.pairs, data.labels.mean, data.scale),
            data.labels.effective_rows,
        )
        best, square = errors.best, errors.squares[errors.best]
        # Bias is no noise. The last term keeps a line through a few rows from passing for exact.
        unexplained = max(errors.through_lines().squares.min(), 0) + 3 * square / rows
        expected = min(square, unexplained) / rows
        # Rare events and amounts of money are noisiest just where the scores are most extreme.
        observed, reach = 0.0, errors.spreads[best] + errors.products[-1, best] ** 2
        if errors.spreads[best] and square:
            tilt = sums.tilt_noise[best] / (sums.pairs[-1, -1] * data.scale**2) ** 2
            observed = expected * rows * tilt / (square * reach)
        # Under a logarithmic link, a gap is small if it moves the logarithm little.
        mean, link = errors.mean_label, data.family.link
        level = {"identity": 0.0, "log": mean, "logit": mean * (1 - mean)}[link]
        size = math.hypot(data.scale * errors.spreads[best] ** 0.5, level)
        return cls(errors, noise_of_sum(observed, expected), _CLOSE * size)

    def mixture(self) -> Solution:
        """The blend whose weights add up to one."""
        prior = least_squares.peers_average(self.errors, self.noise)
        mixed, _ = self._fits(prior, _FOR_OUTCOMES)
        return self._near_the_average(prior, mixed, np.zeros(len(mixed)))

    def stack(self) -> Solution:
        """The same, moved towards the free fit as far as that stands out from the noise."""
        prior = least_squares.peers_average(self.errors, self.noise)
        steady = least_squares.favour_the_steady(prior, self.errors.spreads)
        return self._near_the_average(prior, *self._fits(steady, _FOR_OUTCOMES))

    def stack_or_constant(self) -> Solution:
        """For effects: the stack, drawn to the mean label unless the labels vary with it."""
        errors = self.errors
        prior = least_squares.peers_average(errors, self.noise)
        steady = least_squares.favour_the_steady(prior, errors.spreads)
        terms = self._no_worse_than_the_best(np.add(*self._fits(steady, _FOR_EFFECTS)), 0.0)
        constant = -np.eye(1, len(terms), len(terms) - 2)[0]
        varying = (terms - constant)[:-1]
        spread, shared = varying @ errors.covariances @ varying, varying @ errors.covariances[-1]
        chi_square = shared**2 / (spread * self.noise) if min(shared, spread, self.noise) > 0 else 0
        tried = max(1, int(np.sum(errors.distinct & (errors.spreads > 0))))
        by_chance = NormalDist().inv_cdf(1 - _FALSE_VARIATION / tried) ** 2
        share = least_squares.trust(chi_square, by_chance) if self.noise else 1.0
        return Solution(constant + share * (terms - constant), True, by_chance * self.noise)

    @property
    def _best_alone(self) -> Floats:
        return np.eye(1, len(self.errors.products), self.errors.best)[0]

    @property
    def _exact(self) -> bool:
        return bool(self.errors.squares[self.errors.best] <= SAME**2)

    def _fits(self, prior: Floats, evidence: _Evidence) -> tuple[Floats, Floats]:
        """The terms of the mixture, and the step from there towards the free fit."""
        errors, noise = self.errors, self.noise
        if self._exact:
            return self._best_alone, np.zeros(len(errors.products))
        members, freed = least_squares.free_fit(errors, prior, noise, evidence.false_entry)
        mixed = least_squares.mixture(errors, prior, noise, members)
        share = least_squares.trust(errors.square(freed - mixed) / noise, evidence.free_chi_square)
        return mixed, share * (freed - mixed)

    def _near_the_average(self, prior: Floats, mixed: Floats, freeing: Floats) -> Solution:
        """Peers that nearly agree keep equal weights, unless the labels speak against that."""
        errors, peers, slack = self.errors, prior > 0, 0.0
        average = np.append(peers / peers.sum(), [0.0, 0.0])
        agree = bool(np.mean(errors.distances(average)[:-1][peers] ** 2) <= self.close**2)
        if agree and peers.sum() > 1 and not self._exact:
            chi_square = errors.square(mixed - average) / self.noise
            share = least_squares.trust(chi_square, _UNEQUAL_CHI_SQUARE)
            mixed, slack = average + share * (mixed - average), _UNEQUAL_CHI_SQUARE * self.noise
        return Solution(self._no_worse_than_the_best(mixed + freeing, slack), agree, slack)

    def _no_worse_than_the_best(self, terms: Floats, slack: float) -> Floats:
        return least_squares.no_worse_than(self._best_alone, terms, self.errors.products, slack)


def _error_products(family: Family, mean_label: float, scale: float, block: Block) -> Products:
    # Dividing the weights keeps fourth powers from overflowing.
    scores, labels = block.scores(), block.labels()
    weights = block.weights() * (family.least_squares_weights(scores) / scale**2)
    return products(scores, labels, labels - mean_label, floats(weights))
