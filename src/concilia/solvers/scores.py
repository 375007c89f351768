"""Make the input scores fit for the family's link: probabilities, and none at an infinite end."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, Ints, summing_kernel
from concilia.inputs.dataset import Dataset
from concilia.model.steps import AnyStep, ClipScores, ToProbabilities
from concilia.model.steps.base import run
from concilia.model.steps.scores import Logistic
from concilia.solvers.newton import Expansion, dense_expansion, minimise
from concilia.stats.bounds import Bounds
from concilia.stats.families import Family
from concilia.stats.links import link_of
from concilia.stats.moments import Moments
from concilia.stats.noise import Dispersion
from concilia.stats.ranges import Ranges

# The tail holds the scores so near an end that all the rows together would expect this many events.
_EVENTS_IN_THE_TAIL = 1e-3
_NEW_SCORES_BEYOND = 1e-6  # How much nearer to an end than any in the fit a new score may lie.
_NEAREST = 1e-15
_SLOPE_SPREAD = 3.0  # Of a prior: the log-odds for one standard deviation of a raw score.
_LOGITS_CHI_SQUARE = 9.2  # True logits gain this much from a line one time in a hundred.


class Prepared(NamedTuple):
    steps: tuple[AnyStep, ...]
    data: Dataset  # With the scores as the steps leave them.

    def then(self, step: ClipScores | ToProbabilities) -> "Prepared":
        ranges = self.data.score_ranges
        ends = np.column_stack([ranges.low, ranges.high])
        step.change_in_place(ends)
        new = Ranges(ends.min(axis=1), ends.max(axis=1))
        data = self.data
        if not (np.array_equal(new.low, ranges.low) and np.array_equal(new.high, ranges.high)):
            blocks = data.blocks.map(lambda block: run([step], block).block)
            data = replace(data, blocks=blocks, score_ranges=new)
        return Prepared((*self.steps, step), data)


def as_probabilities(data: Dataset) -> Prepared:
    """For the binomial family, each column with values outside [0, 1] gets a logistic curve."""
    raw = data.score_ranges.outside(0, 1) if data.probabilities else []
    if not raw:
        return Prepared((), data)
    return Prepared((), data).then(ToProbabilities(lines=tuple(_line(data, m) for m in raw)))


def for_the_link(data: Dataset) -> Prepared:
    return off_the_ends(as_probabilities(data))


def off_the_ends(prepared: Prepared) -> Prepared:
    """No factor moves a score of zero. So such scores become what the labels show on their rows."""
    data, domain = prepared.data, prepared.data.family.domain
    if domain == Bounds():
        return prepared
    ranges = data.score_ranges
    lows, highs = _distances(data, ranges.low, from_one=False), np.full(len(ranges.low), np.inf)
    if domain.upper is not None:
        highs = 1 - _distances(data, 1 - ranges.high, from_one=True)
    return prepared.then(ClipScores(limits=tuple(map(Bounds.between, lows, highs))))


@dataclass(frozen=True)
class _Tails:
    """For each model, sums over the rows in its tail, and the nearest score outside it."""

    weight: Floats
    labels: Floats
    nearest: Floats

    def __add__(self, other: "_Tails") -> "_Tails":
        nearest = np.minimum(self.nearest, other.nearest)
        return _Tails(self.weight + other.weight, self.labels + other.labels, nearest)


def _distances(data: Dataset, nearest: Floats, from_one: bool) -> Floats:
    """How far from an end each model's scores are kept. All values are measured from that end."""
    size, rows = data.family.scale, data.labels.effective_rows
    edge = _EVENTS_IN_THE_TAIL / rows * size
    distances = np.clip(_NEW_SCORES_BEYOND * nearest, _NEAREST * size, edge)
    extreme = np.flatnonzero(nearest < edge)
    if not extreme.size:
        return distances
    tails = data.blocks.sum(partial(_tails, extreme, edge, from_one))
    # With half a row more, since no sample shows a rate to be exactly zero.
    row_weight = data.weight / rows
    shown = (tails.labels + row_weight * size / 2) / (tails.weight + row_weight)
    wrong_or_at_the_end = (tails.labels > 0) | (nearest[extreme] <= 0)
    kept_in_order = np.maximum(np.minimum(shown, tails.nearest / 2), edge)
    distances[extreme] = np.where(wrong_or_at_the_end, kept_in_order, distances[extreme])
    return distances


def _tails(models: Ints, edge: float, from_one: bool, block: Block) -> _Tails:
    scores, columns = block.scores(), (block.labels(), block.weights())
    return _Tails(*np.transpose([_tail(scores[m], *columns, edge, from_one) for m in models]))


@summing_kernel
def _tail(
    scores: Floats, labels: Floats, weights: Floats, edge: float, from_one: bool
) -> tuple[float, float, float]:
    weight, total, nearest = 0.0, 0.0, np.inf
    for row in range(len(scores)):
        score = 1 - scores[row] if from_one else scores[row]
        in_tail = weights[row] * (score < edge)
        weight += in_tail
        total += in_tail * (1 - labels[row] if from_one else labels[row])
        if edge <= score < nearest:
            nearest = score
    return weight, total, nearest


def _line(data: Dataset, model: int) -> Logistic:
    """Platt's scaling. Scores that the labels cannot tell from logits are taken for logits."""
    scores = data.blocks.sum(lambda block: Moments.of(block.score(model), block.given_weights()))
    centre, spread = scores.mean, math.sqrt(scores.variance) or 1.0
    look = partial(_line_sums, data.family, model, centre, spread)

    def expand_at(line: Floats) -> Expansion:
        return dense_expansion(*data.blocks.sum(partial(look, line))[:3])

    row_weight = data.weight / data.labels.effective_rows
    rate = (data.labels.mean * data.weight + row_weight / 2) / (data.weight + row_weight)
    penalty = row_weight / np.array([100.0, _SLOPE_SPREAD]) ** 2
    line = minimise(expand_at, np.array([link_of("logit", rate), 0.0]), penalty, 1e-3 * row_weight)
    loss, _, _, dispersion = data.blocks.sum(partial(look, line))
    gain = expand_at(np.array([centre, spread])).loss - loss
    if 2 * gain <= _LOGITS_CHI_SQUARE * row_weight * dispersion.factor:
        return Logistic(model, 0.0, 1.0, Bounds())
    slope, ranges = float(line[1]) / spread, data.score_ranges
    span = Bounds.between(ranges.low[model], ranges.high[model])
    return Logistic(model, float(line[0]) - slope * centre, slope, span)


def _line_sums(
    family: Family, model: int, centre: float, spread: float, line: Floats, block: Block
) -> tuple[float, Floats, Floats, Dispersion]:
    columns = np.array([np.ones(block.rows), (block.score(model) - centre) / spread])
    terms = family.terms(line[0] + line[1] * columns[1], block)
    hessian = np.einsum("ir,jr->ij", columns * terms.curvatures, columns)
    return terms.loss, np.einsum("ir,r->i", columns, terms.residuals), hessian, terms.dispersion
