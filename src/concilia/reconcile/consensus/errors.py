"""The mean products of the models' errors, which are all that a least-squares blend needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from concilia.engine.kernels import Floats, Ints
from concilia.model.steps import Blend
from concilia.stats.ties import smallest_first

Mask = NDArray[np.bool_]

SAME = 1e-12  # A mean square this small, relative to its terms, is rounding.


class Weights(NamedTuple):
    """A blend: intercept + Σ weight·column."""

    weights: Floats
    intercept: float

    def as_step(self) -> Blend:
        return Blend(weights=tuple(self.weights.tolist()), intercept=float(self.intercept))

    def towards(self, other: "Weights", share: float) -> "Weights":
        return Weights(
            self.weights + share * (other.weights - self.weights),
            self.intercept + share * (other.intercept - self.intercept),
        )


@dataclass(frozen=True)
class Errors:
    """The mean products of each model's error, y − ȳ and 1, in units of the scale squared.

    A blend's error is a combination of these, with the *terms* (weights, Σ weights − 1, bias).
    """

    products: Floats
    mean_label: float
    scale: float

    @classmethod
    def of(cls, sums: Floats, origin: float, scale: float) -> "Errors":
        """From the weighted sums of products of the errors, y − `origin` and 1."""
        means, centring = sums / sums[-1, -1], np.eye(len(sums))
        offset = means[-2, -1] if abs(means[-2, -1]) > SAME * scale else 0.0
        centring[-2, -1] = -offset
        centring[:-1] /= scale
        return cls(centring @ means @ centring.T, float(origin + offset), scale)

    @property
    def squares(self) -> Floats:
        return self.products.diagonal()[:-2]

    @cached_property
    def squared_gaps(self) -> Floats:
        """The mean of (fi − fj)², for every pair."""
        return np.maximum(self.squares + self.squares[:, None] - 2 * self.products[:-2, :-2], 0)

    @cached_property
    def ranks(self) -> Ints:
        """By mean squared error. Position, and not the order of summing, decides between equals."""
        return np.argsort(smallest_first(self.squares + SAME**3))

    @property
    def best(self) -> int:
        return int(np.argmin(self.ranks))

    @cached_property
    def distinct(self) -> Mask:
        """False for a model that repeats one of a higher rank."""
        repeats = (self.squared_gaps <= SAME * self.squares) & (self.ranks[:, None] < self.ranks)
        return repeats.sum(axis=0) == 0

    @cached_property
    def covariances(self) -> Floats:
        means = self.products[-1, :-1]
        return self.products[:-1, :-1] - np.outer(means, means)

    @cached_property
    def spreads(self) -> Floats:
        """The variance of each model's scores; zero for a constant."""
        own, shared, label = self.covariances.diagonal(), *np.split(self.covariances[-1], [-1])
        spreads = own[:-1] + 2 * shared + label
        return np.where(spreads > SAME * (self.squares + label), spreads, 0.0)

    @cached_property
    def slopes(self) -> Floats:
        """Of the best straight line through each model, and never below zero."""
        shared = self.covariances[-1, :-1] + self.covariances[-1, -1]
        return np.maximum(shared, 0) / np.where(self.spreads > 0, self.spreads, np.inf)

    def through_lines(self) -> "Errors":
        """The errors once each model has been put through its own best straight line."""
        size = len(self.products)
        lines = np.eye(size)
        lines[:-2, :-2] = np.diag(self.slopes)
        lines[:-2, -2], lines[:-2, -1] = self.slopes - 1, -self.slopes * self.products[-1, :-2]
        products = lines @ self.products @ lines.T
        # Rounding must not rank lines that fit exactly.
        inexact = products.diagonal() > SAME * (lines**2 @ self.products.diagonal())
        return Errors(products * np.outer(inexact, inexact), self.mean_label, self.scale)

    def square(self, terms: Floats) -> float:
        """The mean square of a blend's error, or of a difference of two blends."""
        return float(terms @ self.products @ terms)

    def distances(self, terms: Floats) -> Floats:
        """The root mean squared gap to a blend of each model, and of ȳ, in the label's units.

        It is zero for a model that is all but the blend, or that repeats another.
        """
        crossed, own = self.products @ terms, self.products.diagonal()[:-1]
        squares = own - 2 * np.append(crossed[:-2], -crossed[-2]) + terms @ crossed
        apart = np.append(self.distinct, True) & (squares > 1e-6 * own)
        return np.sqrt(np.where(apart, squares, 0.0)) * self.scale

    def as_weights(self, terms: Floats) -> Weights:
        weights, excess, bias = terms[:-2], terms[-2], terms[-1]
        return Weights(weights, float(bias * self.scale - excess * self.mean_label))

    def as_terms(self, blend: Weights) -> Floats:
        excess = blend.weights.sum() - 1
        bias = (blend.intercept + excess * self.mean_label) / self.scale
        return np.append(blend.weights, [excess, bias])
