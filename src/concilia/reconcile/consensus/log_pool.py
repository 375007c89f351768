"""The blend on the scale of a logarithmic link, fitted by the family's own loss.

Its members are the models and their linear blend, the *pool*. The models' logarithms can undo a
wrong level or class weights, and the pool covers models that are too certain. Each Newton step is
the shrunk least-squares fit of the working response, and takes one pass. The result is the pool
itself unless the fit gains more than chance would give.
"""

from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats, summing_kernel
from concilia.inputs.dataset import Dataset
from concilia.model.steps import Blend
from concilia.model.steps.base import predictions, run
from concilia.reconcile.consensus import least_squares
from concilia.reconcile.consensus.errors import Errors, Weights
from concilia.reconcile.consensus.linear_blend import Solution
from concilia.reconcile.consensus.products import products
from concilia.solvers.priors import ratio
from concilia.stats.families import Family
from concilia.stats.links import link_of, to_link
from concilia.stats.noise import Dispersion, noise_of_sum
from concilia.stats.ranges import Span
from concilia.stats.ties import TIE

_FALSE_ENTRY = 0.1  # The chance that a useless model is let in.
_TOTAL_SPREAD = 1.0  # How far the total of the weights is expected to lie from one.
_BY_CHANCE = 7.0  # In χ²: what freeing the level, the slope and the weights gains on a true pool.
_BY_CHANCE_OF_UNLIKE_MODELS = 1.5  # The pool of models that disagree is seldom true.
_MOST_PASSES = 25
_NEGLIGIBLE_GAIN = 1e-3  # Of the deviance. What is left after such a step is far smaller again.
_LARGEST_WORKING_RESIDUAL = 200.0  # Caps the step that a row with next to no curvature asks for.
_SHARES_TRIED = np.linspace(1, 0, 11)


class _Sums(NamedTuple):
    loss: float
    products: Floats
    dispersion: Dispersion
    # Observed noise, expected noise and curvature: along the level, and along the blend's slope.
    directions: Floats


class _Start(NamedTuple):
    """What only the first pass finds."""

    losses: Floats  # Of each model, and then of the pool.
    least_loss: float
    pool_span: Span


@dataclass(frozen=True)
class _Point:
    """A blend, and the loss to second order around it."""

    blend: Weights
    loss: float
    errors: Errors
    curvature: float  # Of all the rows.
    noise: float  # In the loss: twice what fitting one needless coefficient gains.

    @classmethod
    def of(cls, blend: Weights, origin: float, sums: _Sums, least_noise: float = 0.0) -> "_Point":
        observed, expected, curvatures = sums.directions.T
        noises = noise_of_sum(observed, sums.dispersion.factor * expected)
        noise = ratio(noises, curvatures).max()
        errors = Errors.of(sums.products, origin, 1.0)
        return cls(blend, sums.loss, errors, sums.products[-1, -1], max(float(noise), least_noise))

    def proposal(self) -> Weights:
        errors, noise = self.errors, self.noise / self.curvature
        # A model's level and slope can be undone, so they do not count against it as a peer.
        prior = least_squares.peers_average(errors.through_lines(), noise) * errors.slopes
        # Among many columns of noise, the luckiest would pass for peers.
        z = NormalDist().inv_cdf(1 - _FALSE_ENTRY / len(prior))
        prior[:-1] *= (errors.slopes**2 * errors.spreads > z**2 * noise)[:-1]
        if not prior.any():
            prior = np.eye(1, len(prior), len(prior) - 1)[0]
        fit = least_squares.free_fit(
            errors, prior / prior.sum(), noise, _FALSE_ENTRY, _TOTAL_SPREAD
        )
        return errors.as_weights(fit[1])

    def predicted_loss(self, blend: Weights) -> float:
        here, there = (self.errors.square(self.errors.as_terms(b)) for b in (self.blend, blend))
        return self.loss + (there - here) * self.curvature / 2

    def distance(self, blend: Weights) -> float:
        """In twice the loss."""
        step = self.errors.as_terms(blend) - self.errors.as_terms(self.blend)
        return self.errors.square(step) * self.curvature


class LogPoolFit(NamedTuple):
    data: Dataset  # Its scores are the members, on the link's scale.
    blend: Weights
    errors: Errors  # Around a blend near that one.
    input_losses: Floats
    least_loss: float
    pool_span: Span
    slack: float


def fit_log_pool(data: Dataset, mixture: Solution, mean_of_pool: float) -> LogPoolFit:
    """On the fitting rows the result is no worse than any model, but for its `slack`."""
    pool = mixture.as_pool()
    family, members = data.family, len(pool.weights) + 1
    origin = link_of(family.link, typical_label(data))
    alone = Weights(np.eye(1, members, members - 1)[0], 0.0)
    start = alone._replace(intercept=origin - link_of(family.link, mean_of_pool))
    found, sums = data.blocks.sum(partial(_first_pass, family, pool, start, origin))
    data = replace(data, blocks=data.blocks.map(partial(_on_the_link, family, pool)))

    here = _Point.of(start, origin, sums)
    if not here.noise:  # Every label is predicted exactly.
        fitted, loss = start, here.loss
    else:
        data, here, fitted = _newton_steps(data, here, origin, found.least_loss)
        loss = here.predicted_loss(fitted)
    by_chance = _BY_CHANCE if mixture.peers_agree else _BY_CHANCE_OF_UNLIKE_MODELS
    slack = by_chance * here.noise / 2 if mixture.slack else 0.0
    *input_losses, pool_loss = found.losses
    share = least_squares.trust(2 * (pool_loss - loss) / (here.noise or 1.0), by_chance)
    blend, best = alone.towards(fitted, share), int(np.argmin(input_losses))
    # The loss is convex, so it is at most this; the noise covers the error of its prediction.
    at_most = pool_loss + share * (loss + here.noise - pool_loss)
    limit = input_losses[best] + slack + TIE * (input_losses[best] - found.least_loss)
    if at_most > limit:
        blend = _no_worse_than(data, Weights(np.eye(1, members, best)[0], 0.0), blend, limit)
    return LogPoolFit(
        data, blend, here.errors, found.losses[:-1], found.least_loss, found.pool_span, slack
    )


def typical_label(data: Dataset) -> float:
    """The mean label, kept half a row inside the link's domain."""
    half_a_row, domain = (
        data.family.scale / (2 * data.labels.effective_rows + 2),
        data.family.domain,
    )
    return min(max(data.labels.mean, domain.low + half_a_row), domain.high - half_a_row)


def _positions(blend: Weights, block: Block) -> Floats:
    return predictions([blend.as_step()], block)


def _newton_steps(
    data: Dataset, here: _Point, origin: float, least_loss: float
) -> tuple[Dataset, _Point, Weights]:
    """The data for further passes, the last point visited, and the blend one step beyond it."""
    proposal = here.proposal()
    # This keeps a curve through a few rows from passing for exact.
    least_noise = here.noise * min(1, 3 / data.labels.effective_rows)
    for passes in range(_MOST_PASSES):
        negligible = max(here.noise / 4, _NEGLIGIBLE_GAIN * 2 * (here.loss - least_loss))
        if here.distance(proposal) <= negligible:
            return data, here, proposal
        if passes == 1:  # Most fits need no more than one.
            data = data.for_many_passes()
        sums = data.blocks.sum(partial(_newton_sums, data.family, proposal, origin))
        # Shrinking may cost a little loss. More than that is a step that went too far.
        if sums.loss <= max(here.loss, here.predicted_loss(proposal)) + here.noise:
            here = _Point.of(proposal, origin, sums, least_noise)
            proposal = here.proposal()
        else:
            proposal = here.blend.towards(proposal, 0.3)
    return data, here, here.blend


def _no_worse_than(data: Dataset, best: Weights, blend: Weights, limit: float) -> Weights:
    """Go from the best model towards the blend, but only while the loss is within the limit."""
    family = data.family

    def losses(block: Block) -> Floats:
        start, end = _positions(best, block), _positions(blend, block)
        along = (start + share * (end - start) for share in _SHARES_TRIED)
        return np.array([family.terms(positions, block).loss for positions in along])

    excess = data.blocks.sum(losses) - limit
    if excess[0] <= 0:
        return blend
    if not (within := np.flatnonzero(excess <= 0)).size:
        return best
    pair = [within[0], within[0] - 1]  # Between these, a convex loss lies below its chord.
    return best.towards(blend, float(np.interp(0, excess[pair], _SHARES_TRIED[pair])))


def _members(pool: Blend, block: Block) -> Floats:
    """A new array of each model's scores, and then the pool's."""
    members = np.empty((len(pool.weights) + 1, block.rows))
    block.copy_scores(members[:-1])
    run([pool], block.replace(raw_scores=members[:-1]), {pool.into: members[-1]})
    return members


def _on_the_link(family: Family, pool: Blend, block: Block) -> Block:
    return block.replace(raw_scores=to_link(family.link, _members(pool, block)))


def _first_pass(
    family: Family, pool: Blend, start: Weights, origin: float, block: Block
) -> tuple[_Start, _Sums]:
    members = _members(pool, block)
    block = block.replace(raw_scores=members, raw_labels=block.labels())
    losses = family.link_in_place(members, block)
    found = _Start(losses, family.least_loss(block), Span.of(block.score(-1)))
    return found, _newton_sums(family, start, origin, block)


def _newton_sums(family: Family, blend: Weights, origin: float, block: Block) -> _Sums:
    positions = _positions(blend, block)
    terms = family.terms(positions, block)
    responses, weights = np.empty((2, block.rows))
    columns = positions, terms.residuals, terms.curvatures, block.sampling_weights()
    directions = np.array(_working_responses(*columns, origin, responses, weights))
    sums = products(block.scores(), responses, responses - origin, floats(weights)).pairs
    return _Sums(terms.loss, sums, terms.dispersion, directions)


@summing_kernel
def _working_responses(
    positions: Floats,
    residuals: Floats,
    curvatures: Floats,
    sampling_weights: Floats,
    origin: float,
    responses: Floats,
    weights: Floats,
) -> tuple[tuple[float, float, float], ...]:
    """Write the responses and their weights, and return `_Sums.directions`."""
    observed = expected = curvature = slope_observed = slope_expected = slope_curvature = 0.0
    for row in range(len(positions)):
        residual, least = residuals[row], abs(residuals[row]) / _LARGEST_WORKING_RESIDUAL + 1e-300
        weights[row] = weight = curvatures[row] if curvatures[row] > least else least
        responses[row] = positions[row] + residual / weight
        reach = (positions[row] - origin) ** 2
        observed += residual * residual
        expected += curvatures[row] * sampling_weights[row]
        curvature += weight
        slope_observed += reach * residual * residual
        slope_expected += reach * curvatures[row] * sampling_weights[row]
        slope_curvature += reach * weight
    return (observed, expected, curvature), (slope_observed, slope_expected, slope_curvature)
