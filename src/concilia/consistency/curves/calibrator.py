"""`Multicalibrator`: predictions that are calibrated within every overlapping group."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs

from concilia.consistency.calibrator import MeanCalibrator
from concilia.consistency.curves.fit import fit_curves
from concilia.consistency.tables import in_its_unit
from concilia.inputs.dataset import check
from concilia.inputs.table import Table
from concilia.model.fitted import Model
from concilia.model.steps import Curves
from concilia.model.steps.curves import Axis
from concilia.model.steps.limits import clip_to
from concilia.solvers.scores import as_probabilities, off_the_ends
from concilia.stats.bounds import Bounds
from concilia.stats.links import from_link


class Multicalibrator(MeanCalibrator[None]):
    """Calibrate a model within every group at once, keeping the order of like people.

    The aim is multicalibration: E[y | prediction = v, g] = v for every value v and group g. A
    row's score passes through a rising curve, piecewise linear on the family's scale: the log-odds,
    the logarithm or the score itself. Each of the row's groups adds to the curve's level and
    to its slopes, segment by segment, as far as the labels give evidence for it. People
    who share all their groups share a curve, and so keep their order.

    Parameters
    ----------
    depth : how many group columns an intersection may combine.
    family : "binomial", "poisson" or "gaussian". By default it is chosen from the data.
    bounds : (low, high), the label's range, to clip the predictions to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.

    >>> f = [0.2, 0.8] * 1000  # Right for men, and too sure of itself for women.
    >>> y = ([0, 1] * 3 + [1, 0] * 2) * 100 + ([0, 1] * 4 + [1, 0]) * 100
    >>> model = Multicalibrator().fit(f, y, groups={"sex": ["F"] * 1000 + ["M"] * 1000})
    >>> model.predict([0.8, 0.8], groups={"sex": ["F", "M"]}).round(1).tolist()
    [0.6, 0.8]
    """

    def __init__(
        self,
        *,
        depth: int = 2,
        family: str = "auto",
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
    ) -> None:
        self.depth = depth
        self.family = family
        self.bounds = bounds
        self.pos_label = pos_label

    def _fit_model(self, table: Table) -> Model[None]:
        data = check(
            table,
            models=(1, 1),
            family=self.family,
            bounds=self.bounds,
            pos_label=self.pos_label,
            depth=self.depth,
            raw_scores=True,
        )
        prepared = as_probabilities(data)
        curves = fit_curves(prepared.data)
        if not curves.curves:  # The scores then pass as they are, unless they lie at an end.
            prepared = off_the_ends(prepared)
            curves = structs.replace(
                curves, axis=structs.replace(curves.axis, compressed_beyond=Bounds(), span=Bounds())
            )
        return Model(data.inputs, (*prepared.steps, curves, *clip_to(data.family.clip)), None)

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight, and what it does to the curve.

        The `shift` is on the family's scale; for counts and amounts it is shown as a `factor`. Each
        further column is a range of scores, and holds what is added there to the slope of 1.
        """
        (step,), names = self.model_.steps_of(Curves), self.groups_
        rows = [(names[curve.group], curve.share, *curve.shape) for curve in step.curves]
        numbers = dict.fromkeys(["share", "shift", *_slope_names(step.axis)], float)
        return in_its_unit(pl.DataFrame(rows, {"group": str, **numbers}, orient="row"), self.model_)


def _slope_names(axis: Axis) -> list[str]:
    scores = from_link(axis.link, np.array(axis.knots))
    digits = next(
        (d for d in range(2, 17) if len({f"{s:.{d}g}" for s in scores}) == len(scores)), 17
    )
    ends = [f"{float(f'{score:.{digits}g}'):.{digits + 6}g}" for score in scores]
    middle = [f"slope {low} to {high}" for low, high in pairwise(ends)]
    return [f"slope up to {ends[0]}", *middle, f"slope over {ends[-1]}"]
