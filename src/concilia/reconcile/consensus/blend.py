"""The blend: stacking by least squares, with weights of at least zero, shrunk to what is safe.

One pass gives the products of the models' errors. From them alone:

1. The *peers* are the models that the labels cannot tell from the best one. Every weight is drawn
   towards the peers' average, which is all that is left when the labels say nothing.
2. Any other model stays only if it adds something significant.
3. The *mixture*, whose weights add up to one, moves towards the *free* fit, which has any total
   and an intercept, as far as the difference between the two stands out from the noise.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, Ints, floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps import Blend
from concilia.reconcile.consensus.blend_sums import Products, products
from concilia.stats.ties import smallest_first

Mask = NDArray[np.bool_]

_PEER_Z = 2.5  # A model is a peer while its Brier score is within this many standard errors.
_PRIOR_SPREAD = 0.25  # How far a weight is expected to lie from the peers' average.
_FALSE_ENTRY = 0.1  # The chance that any useless outsider stays.
_FREE_CHI_SQUARE = 6.0  # Two degrees of freedom exceed this by chance one time in twenty.
_SAME = 1e-12  # A mean square this small, relative to its terms, is rounding.


@dataclass(frozen=True)
class Errors:
    """The mean products of each model's error, y − ȳ and 1, in units of the scale squared.

    A blend's error is a combination of these, with the *terms* (weights, Σ weights − 1, bias).
    """

    products: Floats
    tilt_noise: Floats
    rows: float  # Kish's effective number.
    mean_label: float
    scale: float

    @classmethod
    def of(cls, data: Dataset) -> "Errors":
        sums = data.blocks.sum(partial(_error_products, data.labels.mean, data.scale))
        units = np.append(np.ones(len(sums.pairs) - 1), data.scale)
        means = sums.pairs / data.weight * np.outer(units, units)
        tilt_noise = sums.tilt_noise / data.weight**2
        return cls(means, tilt_noise, data.labels.effective_rows, data.labels.mean, data.scale)

    @property
    def briers(self) -> Floats:
        return self.products.diagonal()[:-2]

    @cached_property
    def squared_gaps(self) -> Floats:
        """The mean of (fi − fj)², for every pair."""
        return np.maximum(self.briers + self.briers[:, None] - 2 * self.products[:-2, :-2], 0)

    @cached_property
    def ranks(self) -> Ints:
        """By Brier score. Position, and not the order of summing, decides between equals."""
        return np.argsort(smallest_first(self.briers + _SAME**3))

    @property
    def best(self) -> int:
        return int(np.argmin(self.ranks))

    @cached_property
    def distinct(self) -> Mask:
        """False for a model that repeats one of a higher rank."""
        repeats = (self.squared_gaps <= _SAME * self.briers) & (self.ranks[:, None] < self.ranks)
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
        return np.where(spreads > _SAME * (self.briers + label), spreads, 0.0)

    @cached_property
    def unexplained(self) -> float:
        """What the best straight line through any one model leaves, since bias is no noise."""
        shared, label = self.covariances[-1, :-1], self.covariances[-1, -1]
        explained = (shared + label) ** 2 / np.where(self.spreads > 0, self.spreads, np.inf)
        brier = self.briers[self.best]
        # The last term keeps a line through a few rows from passing for exact.
        return min(brier, max(label - explained.max(), 0) + 3 * brier / self.rows)

    @cached_property
    def noise(self) -> float:
        """The sampling variance of a fitted direction whose mean square is one."""
        # Rare events and amounts of money are noisiest just where the scores are most extreme.
        best = self.best
        reach = self.spreads[best] + self.products[-1, best] ** 2
        tilt = self.tilt_noise[best] / (self.briers[best] * reach) if self.spreads[best] else 0.0
        return self.unexplained * max(1 / self.rows, tilt)

    def distances(self, terms: Floats) -> Floats:
        """The root mean squared gap to a blend of each model, and of ȳ, in the label's units.

        It is zero for a model that is all but the blend, or that repeats another.
        """
        crossed, own = self.products @ terms, self.products.diagonal()[:-1]
        squares = own - 2 * np.append(crossed[:-2], -crossed[-2]) + terms @ crossed
        apart = np.append(self.distinct, True) & (squares > 1e-6 * own)
        return np.sqrt(np.where(apart, squares, 0.0)) * self.scale

    def as_blend(self, terms: Floats) -> Blend:
        weights, excess, bias = terms[:-2], terms[-2], terms[-1]
        return Blend(
            weights=tuple(weights.tolist()),
            intercept=float(bias * self.scale - excess * self.mean_label),
        )


def solve_blend(errors: Errors, probabilities: bool) -> Floats:
    """The terms of the blend. On the fitting rows it is no worse than any model."""
    alone = np.eye(1, len(errors.products), errors.best)[0]
    if errors.briers[errors.best] <= _SAME**2:
        return alone
    prior = _peers_average(errors)
    if not probabilities:
        prior = _favour_the_steady(prior, errors.spreads)
    members, free = _free_fit(errors, prior)
    mixture = _mixture(errors, prior, members)
    chi_square = float((free - mixture) @ errors.products @ (free - mixture) / errors.noise)
    trust = 1 - (_FREE_CHI_SQUARE / max(chi_square, _FREE_CHI_SQUARE)) ** 2
    return _no_worse_than(alone, mixture + trust * (free - mixture), errors.products)


def _peers_average(errors: Errors) -> Floats:
    """Weights that fade, with a model's standard errors behind the best, to none for outsiders."""
    behind = errors.briers - errors.briers[errors.best]
    variances = 4 * errors.unexplained / errors.rows * errors.squared_gaps[errors.best]
    z_squared = behind**2 / np.where(variances > 0, variances, np.inf)
    playing = errors.distinct & (errors.spreads > 0)  # A constant is a peer only as the best.
    playing[errors.best] = True
    # The best of very many equals leads the rest by about √(2 ln models) standard errors.
    limit = max(_PEER_Z**2, 2 * np.log(playing.sum()))
    # Where over two thirds are poor, one that comes near the best may be a lucky one of those.
    limit *= min(1, 3 * np.mean(z_squared[playing] < limit))
    closeness = playing * np.maximum(1 - z_squared / limit, 0) ** 2
    return closeness / closeness.sum()


def _favour_the_steady(prior: Floats, spreads: Floats) -> Floats:
    """Move weight to the models that vary less.

    When labels are too noisy to rank two models, the one that varies more is mostly noise.
    """
    relative = spreads / (prior @ spreads or 1.0)
    favoured = prior / (relative + 0.2) ** 2  # The floor limits what a constant can take.
    return favoured / favoured.sum()


def _free_fit(errors: Errors, prior: Floats) -> tuple[Mask, Floats]:
    """The models worth keeping, and the terms of their fit with an intercept."""
    root = _root(errors.covariances)
    scores, labels = root[:, :-1] + root[:, -1:], root[:, -1]
    varied = errors.distinct & (errors.spreads > 0)
    # The penalty is on the weights' proportions, so models that are too timid can be stretched.
    centre = prior * varied / (prior @ varied or 1.0)
    design = np.vstack([scores, _pull(errors, prior, centre)])
    target = np.append(labels, np.zeros(len(prior)))

    weights = _nonnegative(design, target, varied)
    outsiders = int(np.sum(varied & (prior == 0)))
    threshold = NormalDist().inv_cdf(1 - _FALSE_ENTRY / max(1, outsiders))
    members = (prior > 0) | _significant(design, weights, prior == 0, threshold**2 * errors.noise)
    weights = _nonnegative(design, target, members & varied)
    return members, np.append(weights, [weights.sum() - 1, -weights @ errors.products[-1, :-2]])


def _significant(design: Floats, weights: Floats, on_trial: Mask, least_gain: float) -> Mask:
    """Backward elimination: while a model on trial gains too little, the weakest one leaves."""
    kept = weights > 0
    places = np.flatnonzero(kept)
    factor = np.linalg.inv(np.linalg.qr(design[:, kept], mode="r"))
    inverse, weights = factor @ factor.T, weights[kept]
    while (judged := np.flatnonzero((kept & on_trial)[places])).size:
        gains = np.maximum(weights[judged], 0) ** 2 / inverse.diagonal()[judged]
        if gains.min() >= least_gain:
            break
        weakest = judged[np.argmax(gains <= gains.min() * (1 + 1e-9))]
        kept[places[weakest]] = False
        shares = inverse[weakest] / inverse[weakest, weakest]
        weights = weights - shares * weights[weakest]
        inverse = inverse - np.outer(shares, inverse[weakest])
    return kept


def _mixture(errors: Errors, prior: Floats, members: Mask) -> Floats:
    """The terms of the penalised fit whose weights add up to one."""
    design = np.vstack([_root(errors.products[:-2, :-2]), _pull(errors, prior, prior)])
    # |Aw|² is least on the simplex in the direction in which |Aw|² + (Σw − 1)² is least for w ≥ 0.
    design = np.vstack([design / np.sqrt(errors.briers[errors.best]), np.ones(len(prior))])
    weights = _nonnegative(design, np.eye(1, len(design), len(design) - 1)[0], members)
    return np.append(weights / weights.sum(), [0.0, 0.0])


def _pull(errors: Errors, prior: Floats, centre: Floats) -> Floats:
    """Rows for the design that penalise w − centre·Σw."""
    spread = min(_PRIOR_SPREAD, float(prior @ prior))  # Among many peers, one peer's share.
    return np.sqrt(errors.noise) / spread * (np.eye(len(centre)) - centre[:, None])


def _no_worse_than(alone: Floats, terms: Floats, products: Floats) -> Floats:
    """Go from the best model towards `terms`, but only while the fitting rows lose nothing."""
    step = terms - alone
    slope, curvature = 2 * step @ products @ alone, step @ products @ step
    if slope + curvature <= 0:
        return terms
    return alone + step * (-slope / curvature) if slope < 0 else alone


def _root(products: Floats) -> Floats:
    """R with RᵀR = `products`, which may be singular and hold columns of any sizes."""
    sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(products / np.outer(sizes, sizes))
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * sizes


def _nonnegative(design: Floats, target: Floats, allowed: Mask) -> Floats:
    from scipy.optimize import nnls

    weights = np.zeros(len(allowed))
    if allowed.any():
        weights[allowed] = nnls(design[:, allowed], target, maxiter=30 * len(allowed))[0]
    return weights


def _error_products(mean_label: float, scale: float, block: Block) -> Products:
    # Dividing the weights sets the unit in one step, and keeps fourth powers from overflowing.
    labels, weights = block.labels(), floats(block.weights() / scale**2)
    return products(block.scores(), labels, labels - mean_label, weights)
