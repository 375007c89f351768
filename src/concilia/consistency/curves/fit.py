"""Fit the calibration curves: where they may bend, and how far each group bends them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from concilia.consistency.curves.loss import CurveLoss, arrange
from concilia.engine.block import Block
from concilia.engine.kernels import Floats, floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps import (
    Curves,
)
from concilia.model.steps.curves import Axis, GroupCurve
from concilia.solvers.ridge import pair
from concilia.solvers.shrinkage import fit_shrunk
from concilia.stats.bounds import Bounds
from concilia.stats.families import Family
from concilia.stats.links import from_link
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_FEWEST_SEGMENTS, _MOST_SEGMENTS = 4, 8
# Small errors of calibration are the rule in real models, so little evidence is asked for them.
_STRICTNESS = 0.4


def fit_curves(data: Dataset) -> Curves:
    axis = _learn_axis(data)
    data = replace(data, blocks=data.blocks.map(partial(arrange, axis)).stored())
    loss = _loss_of(data, axis)
    rising = partial(loss.rising, np.diff(axis.edges))
    amounts = fit_shrunk(data, loss, len(loss.basis), strictness=_STRICTNESS, minimised=rising)
    shapes, shares = np.einsum("kg,ks->gs", amounts, loss.basis), data.group_shares
    curves = tuple(
        GroupCurve(group, float(shares[group]), tuple(shapes[group].tolist()))
        for group in np.flatnonzero(shapes.any(axis=1)).tolist()
    )
    return Curves(source=0, axis=axis, curves=curves)


def _learn_axis(data: Dataset) -> Axis:
    """Knots are quantiles of the scores: more for more rows, and closer together in the tails."""
    family, rows = data.family, data.labels.effective_rows
    # A score of well under one event among all the rows cannot be told from zero.
    limit = 1 + math.log(rows)
    low = -math.inf if family.domain.lower is None else math.log(family.scale) - limit
    high = math.inf if family.domain.upper is None else limit
    axis = Axis(family.link, compressed_beyond=Bounds.between(low, high))
    segments = min(max(round(0.6 * rows**0.25), _FEWEST_SEGMENTS), _MOST_SEGMENTS)
    even = np.arange(1, segments) / segments
    levels = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    span = Span(float(data.score_ranges.low[0]), float(data.score_ranges.high[0]))
    scores = quantiles(data.blocks, partial(_informative, family), levels, span)
    knots, ends = np.unique(axis.place(scores)), axis.place(np.array([span.low, span.high]))
    return structs.replace(axis, knots=tuple(knots.tolist()), span=Bounds.between(*ends))


def _informative(family: Family, block: Block) -> tuple[Floats, Floats]:
    """The scores, weighted by what they can tell: scores that are sure and right need no knots."""
    scores = block.score(0)
    return scores, block.weights() * family.information(scores, block.labels())


def _loss_of(data: Dataset, axis: Axis) -> CurveLoss:
    """The loss in features that do not mimic one another: a shift, a tilt, ever finer waves."""
    waves = np.zeros((1 + axis.segments, 1 + axis.segments))
    waves[0, 0] = data.family.unit
    each = np.arange(axis.segments)
    waves[1:, 1:] = np.cos(np.pi * np.outer(each, each + 0.5) / axis.segments)
    gram = data.blocks.sum(partial(_gram, CurveLoss(axis, waves, data.family)))
    return CurveLoss(axis, _orthogonal(gram) @ waves, data.family)


def _gram(loss: CurveLoss, block: Block) -> Floats:
    """The products of the features, which are the curvature if each row has that of its weight."""
    scores, size = from_link(loss.axis.link, block.extra("position")), len(loss.basis)
    weights = floats(block.weights() * loss.family.information(scores, block.labels()))
    curvature = loss.by_cell(block, size, weights, weights)[1]
    return curvature.sum(axis=1)[pair(*np.indices((size, size)))]


def _orthogonal(gram: Floats) -> Floats:
    """Gram and Schmidt. Few distinct scores leave fewer independent features than segments."""
    kept: list[Floats] = []
    for plain in np.eye(len(gram)):
        rest = plain - sum((k @ gram @ plain) / (k @ gram @ k) * k for k in kept)
        if rest @ gram @ rest > 1e-6 * (plain @ gram @ plain):
            kept.append(rest)
    return np.array(kept)
