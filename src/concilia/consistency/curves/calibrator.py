"""`Multicalibrator`: predictions that are calibrated within every overlapping group."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import Struct, structs

from concilia.consistency.calibrator import GroupCalibrator, GroupModel
from concilia.consistency.curves.axis import Axis
from concilia.consistency.curves.loss import CurveLoss, arrange
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.table import bind
from concilia.model.estimator import Step
from concilia.solvers.ridge import pair
from concilia.solvers.shrinkage import fit_shrunk
from concilia.stats.bounds import Bounds
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_FEWEST_SEGMENTS, _MOST_SEGMENTS = 4, 8
# Small errors of calibration are the rule in real models, so little evidence is asked for them.
_CAUTION = 0.4


class Reshaping(Struct, frozen=True):
    group: int
    share: float  # The group's, of the weight of the fitting rows.
    shape: tuple[float, ...]  # A shift, and a change to each segment's slope.


class GroupCurves(GroupModel, frozen=True):
    axis: Axis
    reshapings: tuple[Reshaping, ...]

    def __post_init__(self) -> None:
        groups = range(len(self.inputs.grouping.names) if self.inputs.grouping else 0)
        size = 1 + self.axis.segments
        if not groups or any(
            r.group not in groups or len(r.shape) != size for r in self.reshapings
        ):
            raise ValueError("the curves do not match the groups and the knots")

    @cached_property
    def shapes(self) -> Floats:
        """(1 + segments, groups)"""
        shapes = np.zeros((1 + self.axis.segments, len(self.grouping.names)))
        for reshaping in self.reshapings:
            shapes[:, reshaping.group] = reshaping.shape
        return shapes

    def fill(self, block: Block, out: Floats) -> None:
        out[0] = self._calibrate(block, self.shapes)

    def steps(self, row: Block) -> Iterator[Step]:
        yield Step(f"score of {self.inputs.models[0]}", row.score(0)[0])
        shapes = np.zeros_like(self.shapes)
        if abs(self.axis.place(row.score(0))[0]) > (self.axis.reach or math.inf):
            yield Step("temper a near-certain score", self._calibrate(row, shapes)[0])
        groups = set(row.cells.members()[:, row.cell[0]].tolist())
        for reshaping in self.reshapings:
            if reshaping.group in groups:
                shapes[:, reshaping.group] = reshaping.shape
                yield Step(self.grouping.names[reshaping.group], self._calibrate(row, shapes)[0])

    def _calibrate(self, block: Block, shapes: Floats) -> Floats:
        positions = self.axis.place(block.score(0))
        return self.axis.read(self.axis.bend(positions, block.cell, block.cells.effects(shapes)))


class Multicalibrator(GroupCalibrator[GroupCurves]):
    """Calibrate a model within every group at once, keeping the order of like people.

    The aim is multicalibration: E[y | prediction = v, g] = v for every value v and group g. A
    row's score passes through a rising curve, piecewise linear in the log-odds (or, for
    real-valued labels, in the score). Each of the row's groups adds to the curve's level and
    to its slopes, segment by segment, as far as the labels give evidence for it. People
    who share all their groups share a curve, and so keep their order.

    Parameters
    ----------
    depth : how many group columns an intersection may combine.
    bounds : (low, high) to clip real-valued scores to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.

    >>> f = [0.2, 0.8] * 1000  # Right for men, and too sure of itself for women.
    >>> y = ([0, 1] * 3 + [1, 0] * 2) * 100 + ([0, 1] * 4 + [1, 0]) * 100
    >>> model = Multicalibrator().fit(f, y, groups={"sex": ["F"] * 1000 + ["M"] * 1000})
    >>> model.predict([0.8, 0.8], groups={"sex": ["F", "M"]}).round(1).tolist()
    [0.6, 0.8]
    """

    model_type = GroupCurves

    def __init__(
        self, *, depth: int = 2, bounds: tuple[float, float] | None = None, pos_label: Any = None
    ) -> None:
        self.depth = depth
        self.bounds = bounds
        self.pos_label = pos_label

    def fit(self, f: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the curves from one model's scores `f`, the labels `y` and the group columns."""
        table = bind(f, y, sample_weight=sample_weight, groups=groups)
        data = check(
            table, models=(1, 1), bounds=self.bounds, pos_label=self.pos_label, depth=self.depth
        )
        self._model = fit_curves(data)
        return self

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight, and what it does to the curve.

        The `shift` is in log-odds for probabilities, and otherwise in the label's units. Each
        further column is a range of scores, and holds what is added there to the slope of 1.
        """
        model = self.model_
        rows = [(model.grouping.names[r.group], r.share, *r.shape) for r in model.reshapings]
        numbers = dict.fromkeys(["share", "shift", *_slope_names(model.axis)], float)
        return pl.DataFrame(rows, {"group": str, **numbers}, orient="row")


def fit_curves(data: Dataset) -> GroupCurves:
    axis = _learn_axis(data)
    arranged, _ = data.blocks.filter(lambda block: (arrange(axis, block), None))
    data = replace(data, blocks=arranged)
    loss = _loss_of(data, axis)
    low, high = axis.place(np.concatenate([data.score_ranges.low, data.score_ranges.high]))
    rising = partial(loss.rising, np.diff([low, *axis.knots, high]))
    amounts = fit_shrunk(
        data, loss, len(loss.basis), known_noise=axis.logistic, caution=_CAUTION, minimised=rising
    )
    shapes = np.einsum("kg,ks->gs", amounts, loss.basis)
    shares = data.group_weights / data.weight
    reshapings = [
        Reshaping(group, float(shares[group]), tuple(shapes[group].tolist()))
        for group in np.flatnonzero(shapes.any(axis=1)).tolist()
    ]
    return GroupCurves(data.inputs, axis, tuple(reshapings))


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
    _, weights = _informative(axis.logistic, block.replace(raw_scores=[axis.read(block.score(0))]))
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


def _slope_names(axis: Axis) -> list[str]:
    scores = axis.read(np.array(axis.knots))
    digits = next(
        (d for d in range(2, 17) if len({f"{s:.{d}g}" for s in scores}) == len(scores)), 17
    )
    ends = [f"{float(f'{score:.{digits}g}'):.{digits + 6}g}" for score in scores]
    middle = [f"slope {low} to {high}" for low, high in pairwise(ends)]
    return [f"slope up to {ends[0]}", *middle, f"slope over {ends[-1]}"]
