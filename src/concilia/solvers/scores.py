"""Make the input scores fit for the family's link: probabilities, and none at an infinite end."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from concilia.engine.block import Block
from concilia.engine.kernels import Floats, Ints, summing_kernel
from concilia.inputs.dataset import Dataset
from concilia.model.steps import AnyStep, ClipScores, ToProbabilities
from concilia.model.steps.base import run
from concilia.model.steps.scores import Logistic
from concilia.solvers.newton import Expansion, dense_expansion, minimise
from concilia.solvers.priors import ratio
from concilia.stats.bounds import Bounds
from concilia.stats.families import Family
from concilia.stats.links import from_link, link_of, to_link
from concilia.stats.moments import Moments
from concilia.stats.noise import Dispersion
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Ranges, Span

# The tail holds the scores so near an end that all the rows together would expect this many events.
_EVENTS_IN_THE_TAIL = 1e-3
_NEW_SCORES_BEYOND = 1e-6  # How much nearer to an end than any in the fit a new score may lie.
_NEAREST = 1e-15
_SLOPE_SPREAD = 3.0  # Of a prior: the log-odds for one standard deviation of a raw score.
_LINE_CHI_SQUARE = 9.2  # A true line gives way to a fitted one by this much one time in a hundred.
_FENCE = 1.5  # Outliers lie beyond the middle 80% of the scores by this many times its width.


class Prepared(NamedTuple):
    steps: tuple[AnyStep, ...]
    data: Dataset  # With the scores as the steps leave them.

    def then(self, step: ClipScores | ToProbabilities, *turning_points: Floats) -> "Prepared":
        """The new scores are most extreme at the ends of the old, or at the `turning_points`."""
        ranges = self.data.score_ranges
        ends = np.column_stack([ranges.low, ranges.high, *turning_points])
        step.change_in_place(ends)
        new = Ranges(ends.min(axis=1), ends.max(axis=1))
        data = self.data
        if not np.array_equal(ends[:, :2].T, [ranges.low, ranges.high]):
            blocks = data.blocks.map(lambda block: run([step], block).block)
            data = replace(data, blocks=blocks, score_ranges=new)
        return Prepared((*self.steps, step), data)


def as_probabilities(data: Dataset) -> Prepared:
    """For the binomial family, each column with values outside [0, 1] gets a logistic curve."""
    raw = data.score_ranges.outside(0, 1) if data.probabilities else []
    if not raw:
        return Prepared((), data)
    return Prepared((), data).then(ToProbabilities(lines=tuple(_line(data, m) for m in raw)))


def off_the_ends(prepared: Prepared, keep_order: bool = True) -> Prepared:
    """No factor moves a score of zero. So such scores become what the labels show on their rows.

    They stay below the model's other scores. Without `keep_order` the labels may prove that wrong,
    which suits a fit that can only shift, and so could not mend it later.
    """
    data, domain = prepared.data, prepared.data.family.domain
    if domain == Bounds():
        return prepared
    ranges, models = data.score_ranges, len(data.inputs.models)
    lows, below = _distances(data, ranges.low, from_one=False)
    highs, above = np.full(models, np.inf), np.full(models, np.nan)
    if domain.upper is not None:
        highs, above = 1 - np.array(_distances(data, 1 - ranges.high, from_one=True))
    step = ClipScores(limits=tuple(map(Bounds.between, lows, highs)))
    if not keep_order and not np.isnan([below, above]).all():
        sides = ([None if math.isnan(x) else x for x in side.tolist()] for side in (below, above))
        step = structs.replace(step, instead=tuple(zip(*sides, strict=True)))
    return prepared.then(step, ranges.low.clip(lows, highs), ranges.high.clip(lows, highs))


@dataclass(frozen=True)
class _Tails:
    """For each model, sums over the rows in its tail, and the nearest score outside it."""

    sums: Floats  # Σw, Σw·y and Σ(w·y)²; then Σw·score over all rows.
    nearest: Floats

    def __add__(self, other: "_Tails") -> "_Tails":
        return _Tails(self.sums + other.sums, np.minimum(self.nearest, other.nearest))


def _distances(data: Dataset, nearest: Floats, from_one: bool) -> tuple[Floats, Floats]:
    """How far from an end each model's scores are kept, and what those that were nearer become.

    That is NaN unless it is proved to be further off. All values are measured from the end.
    """
    size, rows = data.family.scale, data.labels.effective_rows
    edge = _EVENTS_IN_THE_TAIL / rows * size
    distances = np.clip(_NEW_SCORES_BEYOND * nearest, _NEAREST * size, edge)
    extreme, instead = np.flatnonzero(nearest < edge), np.full(len(nearest), np.nan)
    if not extreme.size:
        return distances, instead
    tails = data.blocks.sum(partial(_tails, extreme, edge, from_one))
    (weight, total, squares, scores), row_weight = tails.sums, data.weight / rows
    # With half a row more, since no sample shows a rate to be exactly zero.
    shown = (total + row_weight * size / 2) / (weight + row_weight)
    wrong_or_at_the_end = (total > 0) | (nearest[extreme] <= 0)
    kept_in_order = np.maximum(np.minimum(shown, tails.nearest / 2), edge)
    distances[extreme] = np.where(wrong_or_at_the_end, kept_in_order, distances[extreme])
    # One event proves a seventh of its rate, and many prove nearly all of theirs.
    proved = shown * np.exp(-2 * ratio(squares, total**2)) * (total > 0)
    # The shift that mends the level of the other rows will move these too.
    labels = data.weight * (1 - data.labels.mean if from_one else data.labels.mean)
    link, others = data.family.link, data.weight - weight + row_weight
    mean_score, mean_label = (np.array([scores, labels - total]) + row_weight * size / 2) / others
    excess = to_link(link, mean_score) - to_link(link, mean_label)
    proved = from_link(link, to_link(link, proved) + excess)
    instead[extreme] = np.where(proved > kept_in_order, proved, np.nan)
    return distances, instead


def _tails(models: Ints, edge: float, from_one: bool, block: Block) -> _Tails:
    scores, columns = block.scores(), (block.labels(), block.weights())
    found = np.transpose([_tail(scores[model], *columns, edge, from_one) for model in models])
    return _Tails(found[:-1], found[-1])


@summing_kernel
def _tail(
    scores: Floats, labels: Floats, weights: Floats, edge: float, from_one: bool
) -> tuple[float, ...]:
    weight, total, squares, all_scores, nearest = 0.0, 0.0, 0.0, 0.0, np.inf
    for row in range(len(scores)):
        score = 1 - scores[row] if from_one else scores[row]
        in_tail = weights[row] * (score < edge)
        weighted = in_tail * (1 - labels[row] if from_one else labels[row])
        weight, total, squares = weight + in_tail, total + weighted, squares + weighted * weighted
        all_scores += weights[row] * max(score, 0.0)
        if edge <= score < nearest:
            nearest = score
    return weight, total, squares, all_scores, nearest


def _line(data: Dataset, model: int) -> Logistic:
    """Platt's scaling. Far outliers, such as codes for "missing", are clipped if they spoil it."""
    whole = Span(float(data.score_ranges.low[model]), float(data.score_ranges.high[model]))
    line, loss, noise = _line_within(data, model, whole)
    low, high = quantiles(data.blocks, partial(_weighted_scores, model), [0.1, 0.9], whole)
    reach = _FENCE * (high - low)
    fenced = Span(max(whole.low, low - reach), min(whole.high, high + reach))
    if reach and fenced != whole:
        robust, robust_loss, _ = _line_within(data, model, fenced)
        if 2 * (loss - robust_loss) > _LINE_CHI_SQUARE * noise:
            return structs.replace(robust, span=Bounds.between(fenced.low, fenced.high))
    return line


def _weighted_scores(model: int, block: Block) -> tuple[Floats, Floats]:
    return block.score(model), block.weights()


def _line_within(data: Dataset, model: int, span: Span) -> tuple[Logistic, float, float]:
    """With its loss, and the noise in that. What the labels cannot tell from logits is logits."""
    blocks = data.blocks.map(
        lambda block: block.replace(raw_scores=[block.score(model).clip(span.low, span.high)])
    )
    scores = blocks.sum(lambda block: Moments.of(block.score(0), block.given_weights()))
    centre, spread = scores.mean, math.sqrt(scores.variance) or 1.0
    look = partial(_line_sums, data.family, centre, spread)

    def expand_at(line: Floats) -> Expansion:
        return dense_expansion(*blocks.sum(partial(look, line))[:3])

    row_weight = data.weight / data.labels.effective_rows
    rate = (data.labels.mean * data.weight + row_weight / 2) / (data.weight + row_weight)
    penalty = row_weight / np.array([100.0, _SLOPE_SPREAD]) ** 2
    line = minimise(expand_at, np.array([link_of("logit", rate), 0.0]), penalty, 1e-3 * row_weight)
    loss, _, _, dispersion = blocks.sum(partial(look, line))
    noise, as_logits = row_weight * dispersion.factor, expand_at(np.array([centre, spread])).loss
    if 2 * (as_logits - loss) <= _LINE_CHI_SQUARE * noise:
        return Logistic(model, 0.0, 1.0, Bounds()), as_logits, noise
    slope, bounds = float(line[1]) / spread, Bounds.between(span.low, span.high)
    return Logistic(model, float(line[0]) - slope * centre, slope, bounds), loss, noise


def _line_sums(
    family: Family, centre: float, spread: float, line: Floats, block: Block
) -> tuple[float, Floats, Floats, Dispersion]:
    columns = np.array([np.ones(block.rows), (block.score(0) - centre) / spread])
    terms = family.terms(line[0] + line[1] * columns[1], block)
    hessian = np.einsum("ir,jr->ij", columns * terms.curvatures, columns)
    return terms.loss, np.einsum("ir,r->i", columns, terms.residuals), hessian, terms.dispersion
