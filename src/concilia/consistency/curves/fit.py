"""Fit the calibration curves: where they may bend, and how far each group bends them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from concilia.consistency.curves.loss import CurveLoss, arrange
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps import (
    Curves,
)
from concilia.model.steps.curves import Axis, GroupCurve
from concilia.solvers.ridge import pair
from concilia.solvers.shrinkage import fit_shrunk
from concilia.stats.bounds import Bounds
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_FEWEST_SEGMENTS, _MOST_SEGMENTS = 4, 8
# Small errors of calibration are the rule in real models, so little evidence is asked for them.
_STRICTNESS = 0.4


def fit_curves(data: Dataset) -> Curves:
    axis = _learn_axis(data)
    arranged, _ = data.blocks.filter(lambda block: (arrange(axis, block), None))
    data = replace(data, blocks=arranged)
    loss = _loss_of(data, axis)
    low, high = axis.place(np.concatenate([data.score_ranges.low, data.score_ranges.high]))
    rising = partial(loss.rising, np.diff([low, *axis.knots, high]))
    amounts = fit_shrunk(
        data,
        loss,
        len(loss.basis),
        known_noise=axis.logistic,
        strictness=_STRICTNESS,
        minimised=rising,
    )
    shapes = np.einsum("kg,ks->gs", amounts, loss.basis)
    shares = data.group_shares
    curves = [
        GroupCurve(group, float(shares[group]), tuple(shapes[group].tolist()))
        for group in np.flatnonzero(shapes.any(axis=1)).tolist()
    ]
    return Curves(source=0, axis=axis, curves=tuple(curves))


def _learn_axis(data: Dataset) -> Axis:
    """Knots are quantiles of the scores: more for more rows, and closer together in the tails."""
    rows = data.labels.effective_rows
    # Odds much longer than the number of rows cannot be told from certainty.
    axis = Axis(1 + math.log(rows) if data.probabilities else None, data.inputs.bounds)
    segments = min(max(round(0.6 * rows**0.25), _FEWEST_SEGMENTS), _MOST_SEGMENTS)
    even = np.arange(1, segments) / segments
    levels = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    span = Span(float(data.score_ranges.low[0]), float(data.score_ranges.high[0]))
    scores = quantiles(data.blocks, partial(_informative, axis.logistic), levels, span)
    return structs.replace(axis, knots=tuple(np.unique(axis.place(scores)).tolist()))


def _informative(binary: bool, block: Block) -> tuple[Floats, Floats]:
    """The scores, weighted by their noise: probabilities that are sure and right need no knots."""
    scores, weights = block.score(0), block.weights()
    if binary:
        weights = weights * (scores * (1 - scores) + (block.labels() - scores) ** 2 + 1e-9)
    return scores, weights


def _loss_of(data: Dataset, axis: Axis) -> CurveLoss:
    """The loss in features that do not mimic one another: a shift, a tilt, ever finer waves."""
    waves = np.zeros((1 + axis.segments, 1 + axis.segments))
    waves[0, 0] = data.scale
    each = np.arange(axis.segments)
    waves[1:, 1:] = np.cos(np.pi * np.outer(each, each + 0.5) / axis.segments)
    squares = CurveLoss(Axis(None, Bounds(), axis.knots), waves, data.scale)
    gram = data.blocks.sum(partial(_gram, axis, squares))
    return CurveLoss(axis, _orthogonal(gram) @ waves, data.scale)


def _gram(axis: Axis, squares: CurveLoss, block: Block) -> Floats:
    """The products of the features are the curvature of a plain squared error."""
    _, weights = _informative(
        axis.logistic, block.replace(raw_scores=[axis.read(block.extra("position"))])
    )
    size = len(squares.basis)
    sums = squares(block.replace(raw_weights=weights), np.zeros((size, len(block.cells))))
    return sums.curvature.sum(axis=1)[pair(*np.indices((size, size)))]


def _orthogonal(gram: Floats) -> Floats:
    """Gram and Schmidt. Few distinct scores leave fewer independent features than segments."""
    kept: list[Floats] = []
    for plain in np.eye(len(gram)):
        rest = plain - sum((k @ gram @ plain) / (k @ gram @ k) * k for k in kept)
        if rest @ gram @ rest > 1e-6 * (plain @ gram @ plain):
            kept.append(rest)
    return np.array(kept)
