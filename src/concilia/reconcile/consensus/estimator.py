"""`Consensus`: the recommended way from many models to one answer."""

from typing import Any, Self

import polars as pl

from concilia.consistency.tables import shift_table
from concilia.inputs.arguments import refusing_weights_as_groups
from concilia.inputs.dataset import check
from concilia.inputs.table import Table, bind
from concilia.model.certificate import certificate
from concilia.model.estimator import Estimator, fit_table
from concilia.model.fitted import Model
from concilia.reconcile.consensus import tables
from concilia.reconcile.consensus.fit import ConsensusRecord, fit_consensus


class Consensus(Estimator[ConsensusRecord]):
    """Blend the models, then let each of them challenge the blend where it disagrees.

    The blend is stacking (Breiman, 1996) with weights of at least zero, shrunk towards the average
    of the best models as far as the labels leave doubt. Probabilities, counts and amounts are
    blended by their family's loss, on the log-odds or the logarithm where the labels call for it.
    In the contest, which follows Algorithm 1 of Behzad et al. (2025), a model that is significantly
    right where it is far from the blend, or within a group, moves the prediction by a fraction of
    its gap. With `groups` the fit ends on the shrunk group-mean correction. On the fitting rows
    the loss is at most that of every input, or within the sampling noise of it where the average of
    models that nearly agree is kept; `certificate_` shows it.

    Parameters
    ----------
    depth : how many group columns an intersection may combine.
    family : "binomial", "poisson" or "gaussian". By default it is chosen from the data.
    bounds : (low, high), the label's range, to clip the predictions to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.

    >>> P = {"a": [0.9, 0.6, 0.4, 0.1], "b": [0.6, 0.9, 0.1, 0.4]}
    >>> model = Consensus().fit(P, [1, 1, 0, 0])
    >>> model.weights_["weight"].round(2).to_list()
    [0.5, 0.5]
    """

    record_type = ConsensusRecord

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

    @refusing_weights_as_groups
    def fit(
        self,
        P: Any,
        y: Any = None,
        groups: Any = None,
        *,
        sample_weight: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Learn from the predictions `P`, one column a model, on rows that no model trained on.

        With an `exposure`, `y` is a total over it, and scores and predictions are rates.
        """
        return fit_table(
            self, bind(P, y, sample_weight=sample_weight, exposure=exposure, groups=groups)
        )

    def _fit_model(self, table: Table) -> Model[ConsensusRecord]:
        labels = {"family": self.family, "bounds": self.bounds, "pos_label": self.pos_label}
        return fit_consensus(
            check(table, models=(2, None), depth=self.depth, raw_scores=True, **labels)
        )

    @property
    def weights_(self) -> pl.DataFrame:
        """Each `model`, its `weight` in the blend, and its own `brier` score in the fit."""
        return tables.weights(self.model_, self.model_.record)

    @property
    def intercept_(self) -> float:
        """The blend's constant, on the family's scale."""
        return tables.weights_and_intercept(self.model_)[1]

    @property
    def patches_(self) -> pl.DataFrame:
        """The challenges that won.

        On the `rows` named, which are a `share` of the weight, the prediction moves `towards` a
        model by a `fraction` of its gap to the blend (of the part beyond the size named, if one
        is), or else by a `shift`. `z` is the evidence, in standard errors. Gaps and shifts
        are on the family's scale.
        """
        return tables.patches(self.model_)

    @property
    def corrections_(self) -> pl.DataFrame:
        """The final correction: each `group`, its `share`, and its `shift` or `factor`."""
        return shift_table(self.model_)

    @property
    def certificate_(self) -> pl.DataFrame:
        """On the fitting rows: no input is better, and none has a significant challenge left."""
        return certificate(tables.claims(self.model_, self.model_.record))
