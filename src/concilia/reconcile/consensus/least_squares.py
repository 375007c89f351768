"""Stacking by least squares, with weights of at least zero, shrunk to what the labels support.

1. The *peers* are the models that the labels cannot tell from the best one. Every weight is drawn
   towards the peers' average, which is all that is left when the labels say nothing.
2. Any other model stays only if it adds something significant.
3. The *mixture* has weights that add up to one. The *free* fit has any total, and an intercept.

`noise` is always the sampling variance of a fitted direction whose mean square is one.
"""

from statistics import NormalDist

import numpy as np

from concilia.engine.kernels import Floats
from concilia.reconcile.consensus.errors import Errors, Mask
from concilia.stats.ties import TIE

_PEER_Z = 2.5  # A model is a peer while its loss is within this many standard errors of the best.
_PRIOR_SPREAD = 0.25  # How far a weight is expected to lie from the peers' average.


def trust(chi_square: float, by_chance: float) -> float:
    """How far to go towards a freer fit: not at all until it gains more than it might by chance."""
    return 1 - (by_chance / max(chi_square, by_chance)) ** 2


def peers_average(errors: Errors, noise: float) -> Floats:
    """Weights that fade, with a model's standard errors behind the best, to none for outsiders."""
    behind = errors.squares - errors.squares[errors.best]
    variances = 4 * noise * errors.squared_gaps[errors.best]
    z_squared = behind**2 / np.where(variances > 0, variances, np.inf)
    eligible = errors.distinct & (errors.spreads > 0)  # A constant is a peer only as the best.
    eligible[errors.best] = True
    # The best of very many equals leads the rest by about √(2 ln models) standard errors.
    limit = max(_PEER_Z**2, 2 * np.log(eligible.sum()))
    # Where over two thirds are poor, one that comes near the best may be a lucky one of those.
    limit *= min(1, 3 * np.mean(z_squared[eligible] < limit))
    closeness = eligible * np.maximum(1 - z_squared / limit, 0) ** 2
    return closeness / closeness.sum()


def favour_the_steady(prior: Floats, spreads: Floats) -> Floats:
    """Move weight to the models that vary less.

    When labels are too noisy to rank two models, the one that varies more is mostly noise.
    """
    relative = spreads / (prior @ spreads or 1.0)
    favoured = prior / (relative + 0.2) ** 2  # The floor limits what a constant can take.
    return favoured / favoured.sum()


def free_fit(
    errors: Errors, prior: Floats, noise: float, false_entry: float, total_spread: float = np.inf
) -> tuple[Mask, Floats]:
    """The models worth keeping, and the terms of their fit with an intercept.

    `false_entry` is the chance that any useless outsider stays, and `total_spread` how far the
    weights' total is expected to lie from one.
    """
    root = _root(errors.covariances)
    scores, labels = root[:, :-1] + root[:, -1:], root[:, -1]
    varied = errors.distinct & (errors.spreads > 0)
    # The main penalty is on the weights' proportions, so that timid models can be stretched.
    centre, on_the_total = prior * varied / (prior @ varied or 1.0), np.sqrt(noise) / total_spread
    design = np.vstack([scores, _penalty(noise, prior, centre), np.full(len(prior), on_the_total)])
    target = np.concatenate([labels, np.zeros(len(prior)), [on_the_total]])

    weights = _nonnegative(design, target, varied)
    outsiders = int(np.sum(varied & (prior == 0)))
    z = NormalDist().inv_cdf(1 - false_entry / max(1, outsiders))
    members = (prior > 0) | _significant(design, weights, prior == 0, z**2 * noise)
    weights = _nonnegative(design, target, members & varied)
    return members, np.append(weights, [weights.sum() - 1, -weights @ errors.products[-1, :-2]])


def _significant(design: Floats, weights: Floats, outsiders: Mask, least_gain: float) -> Mask:
    """Backward elimination: while an outsider gains too little, the weakest one leaves."""
    kept = weights > 0
    places = np.flatnonzero(kept)
    factor = np.linalg.inv(np.linalg.qr(design[:, kept], mode="r"))
    inverse, weights = factor @ factor.T, weights[kept]
    while (judged := np.flatnonzero((kept & outsiders)[places])).size:
        gains = np.maximum(weights[judged], 0) ** 2 / inverse.diagonal()[judged]
        if gains.min() >= least_gain:
            break
        weakest = judged[np.argmax(gains <= gains.min() * (1 + TIE))]
        kept[places[weakest]] = False
        shares = inverse[weakest] / inverse[weakest, weakest]
        weights = weights - shares * weights[weakest]
        inverse = inverse - np.outer(shares, inverse[weakest])
    return kept


def mixture(errors: Errors, prior: Floats, noise: float, members: Mask) -> Floats:
    """The terms of the penalised fit whose weights add up to one."""
    design = np.vstack([_root(errors.products[:-2, :-2]), _penalty(noise, prior, prior)])
    # |Aw|² is least on the simplex in the direction in which |Aw|² + (Σw − 1)² is least for w ≥ 0.
    design = np.vstack([design / np.sqrt(errors.squares[errors.best]), np.ones(len(prior))])
    weights = _nonnegative(design, np.eye(1, len(design), len(design) - 1)[0], members)
    return np.append(weights / weights.sum(), [0.0, 0.0])


def _penalty(noise: float, prior: Floats, centre: Floats) -> Floats:
    """Rows for the design that penalise w − centre·Σw."""
    spread = min(_PRIOR_SPREAD, float(prior @ prior))  # Among many peers, one peer's share.
    return np.sqrt(noise) / spread * (np.eye(len(centre)) - centre[:, None])


def no_worse_than(alone: Floats, terms: Floats, products: Floats, slack: float) -> Floats:
    """Go from the best model towards `terms`, while the fitting rows lose at most the `slack`."""
    step = terms - alone
    slope, curvature = 2 * step @ products @ alone, step @ products @ step
    if slope + curvature <= slack:
        return terms
    if curvature <= 0:
        return alone
    return alone + step * (np.sqrt(slope**2 + 4 * curvature * slack) - slope) / (2 * curvature)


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
