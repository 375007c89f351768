"""`Consensus`: the recommended way from many models to one answer."""

from typing import Any, Self

import polars as pl

from concilia.inputs.dataset import check
from concilia.inputs.table import bind
from concilia.model.estimator import Estimator
from concilia.reconcile.consensus.fit import Settlement, fit_consensus


class Consensus(Estimator[Settlement]):
    """Blend the models, then let each of them challenge the blend where it disagrees.

    The blend b = clip(intercept + Σ weight·f), with weights of at least zero, is stacking
    (Breiman, 1996), shrunk towards the average of the best models as far as the labels leave
    doubt. In the contest, which follows Algorithm 1 of Behzad et al. (2025), a model that is
    significantly right where it is far from b, or within a group, moves the prediction by a
    fraction of its gap f − b. With `groups` the fit ends on the shrunk group-mean correction.
    On the fitting rows the Brier score is at most that of every input; `certificate_` shows it.
    Labels may be binary or real-valued.

    Parameters
    ----------
    depth : how many group columns an intersection may combine.
    bounds : (low, high) to clip real-valued predictions to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.

    >>> P = {"a": [0.9, 0.6, 0.4, 0.1], "b": [0.6, 0.9, 0.1, 0.4]}
    >>> model = Consensus().fit(P, [1, 1, 0, 0])
    >>> model.weights_["weight"].round(2).to_list()
    [0.5, 0.5]
    """

    model_type = Settlement

    def __init__(
        self, *, depth: int = 2, bounds: tuple[float, float] | None = None, pos_label: Any = None
    ) -> None:
        self.depth = depth
        self.bounds = bounds
        self.pos_label = pos_label

    def fit(self, P: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the predictions `P`, one column a model, on rows that no model trained on."""
        table = bind(P, y, sample_weight=sample_weight, groups=groups)
        data = check(
            table,
            models=(2, None),
            bounds=self.bounds,
            pos_label=self.pos_label,
            depth=table.depth_for(self.depth),
        )
        self._model = fit_consensus(data)
        return self

    @property
    def weights_(self) -> pl.DataFrame:
        """Each `model`, its `weight` in the blend, and its own `brier` score in the fit."""
        return self.model_.weights()

    @property
    def intercept_(self) -> float:
        return self.model_.patched.blend.intercept

    @property
    def patches_(self) -> pl.DataFrame:
        """The challenges that won.

        On the `rows` named, which are a `share` of the weight, the prediction moves `towards` a
        model by a `fraction` of its gap to the blend (of the part beyond the size named, if one
        is), or else by a `shift`. `z` is the evidence, in standard errors.
        """
        return self.model_.patches()

    @property
    def corrections_(self) -> pl.DataFrame:
        """The final group-mean correction: each corrected `group`, its `share` and its `shift`."""
        return self.model_.corrections()

    @property
    def certificate_(self) -> pl.DataFrame:
        """On the fitting rows: no input is better, and none has a significant challenge left."""
        return self.model_.certificate()
