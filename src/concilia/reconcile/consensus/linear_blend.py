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
from concilia.reconcile.consensus import least_squares
from concilia.reconcile.consensus.errors import SAME, Errors
from concilia.reconcile.consensus.products import Products, products
from concilia.stats.families import Family
from concilia.stats.noise import noise_of_sum

_FALSE_ENTRY = 0.03
_FREE_CHI_SQUARE = 6.0  # Two degrees of freedom exceed this by chance one time in twenty.
_FALSE_VARIATION = 0.05  # The chance that a constant is taken to vary with some input.
_UNEQUAL_CHI_SQUARE = 4.0
_CLOSE = 0.25  # Of the scores' size: peers this near to their average may well be one true model.


class Solution(NamedTuple):
    terms: Floats
    may_be_true: bool  # Whether the best models nearly agree, so that changes need more evidence.
    slack: float  # The most that the blend's mean square exceeds a model's on these rows.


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
        domain, mean = data.family.domain, errors.mean_label
        to_an_end = min(mean - domain.low, domain.high - mean)
        size = math.hypot(
            data.scale * errors.spreads[best] ** 0.5, to_an_end if math.isfinite(to_an_end) else 0
        )
        return cls(errors, noise_of_sum(observed, expected), _CLOSE * size)

    def mixture(self) -> Solution:
        """The blend whose weights add up to one."""
        return self._solve(free=False, keep_an_average=True)

    def stack(self) -> Solution:
        """The same, moved towards the free fit as far as that stands out from the noise."""
        return self._solve(free=True, keep_an_average=True)

    def stack_or_constant(self) -> Solution:
        """The stack, drawn to the mean label unless it shows that the labels vary with it."""
        errors, terms = self.errors, self._solve(free=True, keep_an_average=False).terms
        constant = -np.eye(1, len(terms), len(terms) - 2)[0]
        varying = (terms - constant)[:-1]
        spread, shared = varying @ errors.covariances @ varying, varying @ errors.covariances[-1]
        chi_square = shared**2 / (spread * self.noise) if min(shared, spread, self.noise) > 0 else 0
        tried = max(1, int(np.sum(errors.distinct & (errors.spreads > 0))))
        by_chance = NormalDist().inv_cdf(1 - _FALSE_VARIATION / tried) ** 2
        share = least_squares.trust(chi_square, by_chance) if self.noise else 1.0
        return Solution(constant + share * (terms - constant), True, by_chance * self.noise)

    def _solve(self, free: bool, keep_an_average: bool) -> Solution:
        errors, noise = self.errors, self.noise
        alone = np.eye(1, len(errors.products), errors.best)[0]
        if errors.squares[errors.best] <= SAME**2:
            return Solution(alone, True, 0.0)
        prior = least_squares.peers_average(errors, noise)
        peers = int(np.count_nonzero(prior))
        average = np.append((prior > 0) / peers, [0.0, 0.0])
        agree = (prior > 0) @ errors.distances(average)[:-1] ** 2 <= peers * self.close**2
        if free:
            prior = least_squares.favour_the_steady(prior, errors.spreads)
        members, freed = least_squares.free_fit(errors, prior, noise, _FALSE_ENTRY)
        terms, slack = least_squares.mixture(errors, prior, noise, members), 0.0
        if free:
            by_chance = _FREE_CHI_SQUARE
            share = least_squares.trust(errors.square(freed - terms) / noise, by_chance)
            freeing = share * (freed - terms)
        else:
            freeing = np.zeros(len(terms))
        if agree and keep_an_average and peers > 1:
            share = least_squares.trust(errors.square(terms - average) / noise, _UNEQUAL_CHI_SQUARE)
            terms, slack = average + share * (terms - average), _UNEQUAL_CHI_SQUARE * noise
        terms = least_squares.no_worse_than(alone, terms + freeing, errors.products, slack)
        return Solution(terms, bool(agree), slack)


def _error_products(family: Family, mean_label: float, scale: float, block: Block) -> Products:
    # Dividing the weights keeps fourth powers from overflowing.
    scores, labels = block.scores(), block.labels()
    weights = block.weights() * (family.least_squares_weights(scores) / scale**2)
    return products(scores, labels, labels - mean_label, floats(weights))
