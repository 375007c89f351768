"""`CateReconciler`: one estimate of each person's treatment effect, from several."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec import structs

from concilia.consistency.means.regression import GroupShifts, shrunk_correction
from concilia.effects import trial
from concilia.effects.difference import reconcile_by_differences
from concilia.effects.scores import Overlap, effect_scores
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import (
    check_choice,
    check_epsilon,
    check_number,
    check_seed,
    check_whole,
)
from concilia.inputs.table import Table, bind
from concilia.model.estimator import Estimator, Model, Step
from concilia.reconcile.consensus.fit import Settlement, correction_table, fit_consensus
from concilia.reconcile.pairwise import records
from concilia.reconcile.pairwise.match import Rules
from concilia.reconcile.pairwise.sequential import Tournament, lower_brier, play
from concilia.stats.estimates import Estimate

METHODS = "consensus", "pairwise", "difference_in_means"
_EPSILON = 0.04  # Of the outcome's scale, as in section 6 of the paper.


class ReconciledEffects(Model, frozen=True):
    overlap: Overlap
    average_effect: Estimate
    epsilon: float
    settlement: Settlement | None = None  # Exactly one of this and the next.
    tournament: Tournament | None = None
    correction: GroupShifts | None = None  # Of the tournament's survivor.

    def __post_init__(self) -> None:
        if (self.settlement is None) == (self.tournament is None):
            raise ValueError("there must be either a blend or a tournament")
        if self.reconciled.inputs not in (self.inputs, structs.replace(self.inputs, grouping=None)):
            raise ValueError("the parts were fitted on different inputs")
        if self.correction is not None:
            self.correction.check(self.inputs.grouping)

    @property
    def reconciled(self) -> Model:
        model = self.settlement or self.tournament
        assert model is not None
        return model

    def fill(self, block: Block, out: Floats) -> None:
        self.reconciled.fill(block, out)
        if self.correction is not None:
            out[0] = self.correction.apply(out[0], block)

    def steps(self, row: Block) -> Iterator[Step]:
        steps = list(self.reconciled.steps(row))
        yield from steps
        if self.correction is not None and self.inputs.grouping is not None:
            yield from self.correction.steps(steps[-1].value, row, self.inputs.grouping)


class CateReconciler(Estimator[ReconciledEffects]):
    """Reconcile estimates of conditional average treatment effects, safely under confounding.

    No label says what a person's effect is, so the reconcilers run on doubly robust scores,
    ψ = μ1 − μ0 + T(y − μ1)/e − (1 − T)(y − μ0)/(1 − e). Their mean on any group is its true effect
    if all confounders are observed and either the propensity e or the outcome models μ are right.

    Parameters
    ----------
    method : "consensus", "pairwise" (Algorithm 1 on the scores, as in Lemma 5.1 of Behzad et al.,
        2025), or "difference_in_means" (their Algorithm 2, which is sound only when everyone has
        the same chance of treatment; given no nuisance values, `average_effect_` assumes that too).
    alpha, epsilon : as for `Reconciler`, but ε is 0.04 of the outcome's scale by default.
    propensity_model, outcome_model : scikit-learn estimators, given the covariates as a matrix of
        numbers. By default, the best mix of a constant, a linear model and boosted trees.
    folds : of the cross-fitting.
    trim : rows with a propensity under `trim` or over 1 − `trim` are left out. With unequal arms,
        each limit is scaled by twice its arm's share.
    depth : how many group columns an intersection may combine.
    treated, pos_label : the treated arm and the positive outcome, if not 1, true or yes.
    random_state : the seed of the folds, and of nuisance models that have none.

    >>> rng = np.random.default_rng(0)
    >>> x, treatment = rng.normal(size=4000), rng.random(4000) < 0.5
    >>> y = treatment * x + rng.normal(size=4000)
    >>> model = CateReconciler().fit({"a": x, "b": -x}, y, treatment, propensity=0.5)
    >>> model.weights_["weight"].round(1).to_list()
    [1.0, 0.0]
    """

    model_type = ReconciledEffects

    def __init__(
        self,
        method: str = "consensus",
        *,
        alpha: float = 0.05,
        epsilon: float | None = None,
        propensity_model: Any = None,
        outcome_model: Any = None,
        folds: int = 2,
        trim: float = 0.01,
        depth: int = 2,
        treated: Any = None,
        pos_label: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.epsilon = epsilon
        self.propensity_model = propensity_model
        self.outcome_model = outcome_model
        self.folds = folds
        self.trim = trim
        self.depth = depth
        self.treated = treated
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(
        self,
        P: Any,
        y: Any = None,
        treatment: Any = None,
        covariates: Any = None,
        *,
        propensity: Any = None,
        mu0: Any = None,
        mu1: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn from the estimates `P` on rows that no estimator trained on.

        Give `covariates`, a known `propensity` (a number or a column), your own out-of-sample
        predictions `mu0` and `mu1` of the outcome without and with treatment, or a mix. What is
        not given is cross-fitted on the covariates.
        """
        known = isinstance(propensity, Real)
        extras = {"treatment": treatment, "mu0": mu0, "mu1": mu1}
        extras["propensity"] = None if known else propensity
        others = {"sample_weight": sample_weight, "groups": groups, "covariates": covariates}
        table = bind(P, y, extras=extras, **others)
        return self.fit_prepared(self.prepare(table, propensity if known else None))

    def prepare(self, table: Table, propensity: Any) -> Table:
        """The first half of `fit`: the checked table, with every nuisance value as a column."""
        method = check_choice("method", self.method, METHODS)
        given = {*table.roles.extras, *["propensity"] * (propensity is not None)}
        if "treatment" not in given:
            raise InputError("The `treatment` of each row is needed.")
        if ("mu0" in given) != ("mu1" in given):
            raise InputError("Give both `mu0` and `mu1`, or neither.")
        unadjusted = table.covariates is None and given == {"treatment"}
        if unadjusted and method != "difference_in_means":
            raise InputError(
                "Say how the treatment was assigned: give `covariates` to adjust for, a known "
                "`propensity` (in a randomised trial, the chance of treatment), or your own `mu0` "
                "and `mu1`."
            )
        fitting = trial.CrossFitting(
            table.covariates,
            self.propensity_model,
            self.outcome_model,
            check_whole("folds", self.folds, 2),
            check_seed(self.random_state),
        )
        table = trial.decoded(table, self.pos_label, self.treated)
        if unadjusted:
            table = trial.with_extras(table, {"propensity": trial.treated_share(table)})
        elif propensity is not None:
            table = trial.with_known_propensity(table, check_number("propensity", propensity, 0, 1))
        return trial.with_nuisances(table, fitting)

    def fit_prepared(self, table: Table) -> Self:
        """The second half of `fit`, on a table from `prepare` or on a part of one."""
        trim = check_number("trim", self.trim, 0, 0.25, ends="[]")
        scores = effect_scores(table, 0 if self.method == "difference_in_means" else trim)
        depth = table.depth_for(self.depth)
        data = check(scores.table, target="effect", bounds=(None, None), depth=depth)
        epsilon = check_epsilon(self.epsilon, scores.scale, _EPSILON)
        result = partial(
            ReconciledEffects, data.inputs, scores.overlap, scores.average_effect, epsilon
        )
        if self.method == "consensus":
            self._model = result(settlement=fit_consensus(data))
            return self
        rules = Rules.of(replace(data, scale=scores.scale), self.alpha, epsilon)
        entrants = range(len(data.inputs.models))
        ungrouped = replace(data, inputs=structs.replace(data.inputs, grouping=None))
        if self.method == "pairwise":
            tournament = play(ungrouped, rules, entrants, lower_brier)
        else:
            tournament = play(ungrouped, rules, entrants, lambda _: None, reconcile_by_differences)
        correction = _correct_groups(data, tournament) if depth else None
        self._model = result(tournament=tournament, correction=correction)
        return self

    @property
    def overlap_(self) -> Overlap:
        """The range of the propensities, what was trimmed, and each arm's effective size."""
        return self.model_.overlap

    @property
    def average_effect_(self) -> Estimate:
        """The doubly robust average effect on the rows kept, as `value`, `low` and `high` (95%)."""
        return self.model_.average_effect

    @property
    def weights_(self) -> pl.DataFrame:
        """As for `Consensus`, where `brier` is the mean squared distance to the scores."""
        return self._settlement.weights()

    @property
    def patches_(self) -> pl.DataFrame:
        return self._settlement.patches()

    @property
    def corrections_(self) -> pl.DataFrame:
        """The final correction of the groups' mean effects: each `group`, `share` and `shift`."""
        model = self.model_
        return correction_table(
            model.correction or getattr(model.settlement, "correction", None), model.inputs
        )

    @property
    def transcript_(self) -> pl.DataFrame:
        """As for `Reconciler`. It has no rows for the method "consensus"."""
        tournament = self.model_.tournament
        return records.transcript(tournament.named_matches() if tournament else ())

    @property
    def certificate_(self) -> pl.DataFrame:
        """That of the reconciler used. Algorithm 2 promises only the final disagreement."""
        tournament = self.model_.tournament
        if tournament is None:
            return self._settlement.certificate()
        claims = records.certificate(tournament.named_matches())
        averaged = tournament.bouts[0].survivor is None
        return claims.filter(claim=records.FINAL_DISAGREEMENT) if averaged else claims

    @property
    def _settlement(self) -> Settlement:
        if self.model_.settlement is None:
            raise AttributeError('Only the method "consensus" has weights and their patches.')
        return self.model_.settlement


def _correct_groups(data: Dataset, tournament: Tournament) -> GroupShifts:
    """Last, because reconciling does not keep a group's mean right."""

    def survivor(block: Block) -> tuple[Block, None]:
        scores = np.empty((1, block.rows))
        tournament.fill(block, scores)
        return block.replace(raw_scores=scores), None

    return shrunk_correction(replace(data, blocks=data.blocks.filter(survivor)[0]))
