"""`Reconciler`: Algorithm 1 for two models, and sequential Reconcile (section 4.3) for more."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import structs

from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.refusals import check_roles
from concilia.inputs.settings import check_choice, check_seed
from concilia.inputs.table import EXPOSURE, Table, bind
from concilia.model import replay
from concilia.model.certificate import certificate
from concilia.model.estimator import Estimator, fit_table
from concilia.model.fitted import Model
from concilia.model.steps import PairPatches
from concilia.model.steps.pair import Match
from concilia.reconcile.pairwise import records
from concilia.reconcile.pairwise.disputes import FirstPass
from concilia.reconcile.pairwise.match import Rules, reconcile_pair
from concilia.reconcile.pairwise.sequential import either, lower_brier, reconcile_in_turn
from concilia.reconcile.selection import brier_scores
from concilia.stats.ties import smallest_first


class MatchEstimator(Estimator[None]):
    """What the estimators share whose steps are all matches of Algorithm 1."""

    family: Any
    bounds: Any
    pos_label: Any

    def fit(
        self, P: Any, y: Any = None, *, sample_weight: Any = None, exposure: Any = None
    ) -> Self:
        """Learn the patches from the predictions `P`, one column a model, and the labels `y`."""
        return fit_table(self, bind(P, y, sample_weight=sample_weight, exposure=exposure))

    def _checked(self, table: Table, **more: Any) -> tuple[Dataset, bool]:
        """The data with their scores clipped to the bounds, and whether any had to be."""
        labels = {"family": self.family, "bounds": self.bounds, "pos_label": self.pos_label}
        data = check(table, as_printed=True, **labels, **more)
        low, high = data.inputs.bounds.low, data.inputs.bounds.high
        if not data.score_ranges.outside(low, high):
            return data, False
        blocks = data.blocks.map(lambda b: b.replace(raw_scores=b.scores().clip(low, high)))
        return replace(data, blocks=blocks), True

    def transform(self, P: Any) -> Any:
        raise NotImplementedError

    def fit_transform(
        self, P: Any, y: Any = None, *, sample_weight: Any = None, exposure: Any = None
    ) -> Any:
        return self.fit(P, y, sample_weight=sample_weight, exposure=exposure).transform(P)

    @property
    def transcript_(self) -> pl.DataFrame:
        """One row for each round of each match, with the figures after it."""
        return records.transcript(self.model_.steps_of(PairPatches))

    @property
    def certificate_(self) -> pl.DataFrame:
        """For each match, the claims of Theorem 3.1 beside the values on the fitting rows."""
        return certificate(records.claims(self.model_.steps_of(PairPatches)))


class Reconciler(MatchEstimator):
    """Patch models where they disagree, until they agree on nearly everyone.

    While two models differ by more than `epsilon` on a share of at least `alpha`, the one that
    the labels show to be most wrong, on the rows where it is above or below the other, is shifted
    there by its mean error (Algorithm 1 of Behzad et al., 2025). With three or more models the
    survivor of each match meets the next model. On the fitting rows each patch lowers a Brier
    score by at least α·ε²/16; `certificate_` shows it.

    Parameters
    ----------
    alpha : the share of disagreement that may remain, in (0, 1].
    epsilon : the gap that counts, in the label's units. By default 0.2 for probabilities, and
        0.2 of the width of `bounds`, or of two standard deviations, for real-valued labels.
    order : "given", "best_first" (by Brier score) or "random": how the models enter.
    survivor : "best" (the lower Brier score after the match) or "random".
    family : "binomial", "poisson" or "gaussian". By default it is chosen from the data.
        The patches always add; the family only says where they are clipped.
    bounds : (low, high), the label's range, to clip the predictions to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.
    random_state : the seed of the random order and survivor.

    >>> P = {"a": [0.9, 0.9, 0.2, 0.2], "b": [0.4, 0.4, 0.3, 0.3]}
    >>> Reconciler().fit(P, [1, 1, 0, 1]).transform(P).round(2).tolist()
    [[0.9, 1.0], [0.9, 1.0], [0.2, 0.3], [0.2, 0.3]]
    """

    def __init__(
        self,
        alpha: float = 0.05,
        epsilon: float | None = None,
        *,
        order: str = "given",
        survivor: str = "best",
        family: str = "auto",
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.epsilon = epsilon
        self.order = order
        self.survivor = survivor
        self.family = family
        self.bounds = bounds
        self.pos_label = pos_label
        self.random_state = random_state

    def _fit_model(self, table: Table) -> Model[None]:
        order = check_choice("order", self.order, ("given", "best_first", "random"))
        survivor = check_choice("survivor", self.survivor, ("best", "random"))
        random = np.random.default_rng(check_seed(self.random_state))
        table = table.without_groups()
        check_roles(table, (2, None), labelled=True)
        # The fit is bound by reading, so where the first pair is known it shares the checks' pass.
        shared = order == "given" and EXPOSURE not in table.roles.extras
        first = FirstPass.of(table, self.pos_label, self.epsilon) if shared else None
        survey = first.survey if first else None
        data, clipped = self._checked(table, survey=survey)
        rules = Rules.of(data, self.alpha, self.epsilon)
        unused = [first.disputes_for(rules.epsilon, data.weight)] if first and not clipped else []
        del first  # The match then holds the only reference to the rows, and can free them.

        def reconcile(blocks: Blocks, rules: Rules) -> Match:
            return reconcile_pair(blocks, rules, disputes=unused.pop() if unused else None)

        models = list(range(len(data.inputs.models)))
        if order == "random":
            random.shuffle(models)
        elif order == "best_first":
            models = smallest_first(brier_scores(data)).tolist()
        pick = lower_brier if survivor == "best" else partial(either, random)
        return Model(data.inputs, reconcile_in_turn(data, rules, models, pick, reconcile), None)

    def transform(self, P: Any) -> Any:
        """Both models after their patches, as (rows, 2). Only for a fit on two models."""
        inputs, (step, *more) = self.model_.inputs, self.model_.steps_of(PairPatches)
        if more:
            raise InputError(
                "transform needs a fit on two models. With more, use predict for the survivor "
                "or ClassReconciler for a reconciled set."
            )
        both = structs.replace(step, first_into=step.names[0], second_into=step.names[1])
        return replay.predict(Model(inputs, (both,), None, inputs.models), bind(P, like=inputs))

    @property
    def survivor_(self) -> str:
        """The name of the model whose patched scores `predict` returns."""
        return self.model_.steps_of(PairPatches)[-1].survivor

    @property
    def epsilon_(self) -> float:
        return self.model_.steps_of(PairPatches)[0].match.epsilon
