"""The blend of the scores as they are, by least squares. It takes one pass."""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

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


@dataclass(frozen=True)
class LinearBlend:
    errors: Errors
    average_noise: float  # That of `noise` if every row were as noisy as the average one.
    noise: float  # The sampling variance of a fitted direction whose mean square is one.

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
        return cls(errors, expected, noise_of_sum(observed, expected))

    def mixture(self) -> Floats:
        """The terms of the blend whose weights add up to one. No model is better on these rows."""
        return self._solve(free=False)

    def stack(self) -> Floats:
        """The same, moved towards the free fit as far as that stands out from the noise."""
        return self._solve(free=True)

    def stack_or_constant(self) -> tuple[Floats, float]:
        """The stack, drawn to the mean label unless it shows that the labels vary with it.

        Also the most that this can lose to a model on these rows.
        """
        errors, terms = self.errors, self.stack()
        constant = -np.eye(1, len(terms), len(terms) - 2)[0]
        varying = (terms - constant)[:-1]
        spread, shared = varying @ errors.covariances @ varying, varying @ errors.covariances[-1]
        chi_square = (
            shared**2 / (spread * self.noise) if min(shared, spread, self.noise) > 0 else 0.0
        )
        tried = max(1, int(np.sum(errors.distinct & (errors.spreads > 0))))
        by_chance = NormalDist().inv_cdf(1 - _FALSE_VARIATION / tried) ** 2
        share = least_squares.trust(chi_square, by_chance) if self.noise else 1.0
        return constant + share * (terms - constant), by_chance * self.noise * errors.scale**2

    def _solve(self, free: bool) -> Floats:
        errors, noise = self.errors, self.noise
        alone = np.eye(1, len(errors.products), errors.best)[0]
        if errors.squares[errors.best] <= SAME**2:
            return alone
        prior = least_squares.peers_average(errors, self.average_noise)
        if free:
            prior = least_squares.favour_the_steady(prior, errors.spreads)
        members, freed = least_squares.free_fit(errors, prior, noise, _FALSE_ENTRY)
        terms = least_squares.mixture(errors, prior, noise, members)
        if free:
            share = least_squares.trust(errors.square(freed - terms) / noise, _FREE_CHI_SQUARE)
            terms = terms + share * (freed - terms)
        return least_squares.no_worse_than(alone, terms, errors.products)


def _error_products(family: Family, mean_label: float, scale: float, block: Block) -> Products:
    # Dividing the weights keeps fourth powers from overflowing.
    scores, labels = block.scores(), block.labels()
    weights = block.weights() * (family.least_squares_weights(scores) / scale**2)
    return products(scores, labels, labels - mean_label, floats(weights))
