"""`CateReconciler`: one estimate of each person's treatment effect, from several."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import polars as pl
from msgspec import Struct, structs

from concilia.consistency.means.regression import at_positions, shrunk_shifts
from concilia.consistency.tables import shift_table
from concilia.effects import trial
from concilia.effects.difference import reconcile_by_differences
from concilia.effects.scores import DOUBLY_ROBUST_LOSS, Overlap, effect_scores
from concilia.errors import InputError
from concilia.inputs.dataset import check
from concilia.inputs.settings import (
    check_choice,
    check_epsilon,
    check_number,
    check_seed,
    check_whole,
)
from concilia.inputs.table import Table, bind
from concilia.model.certificate import certificate
from concilia.model.estimator import Estimator, fit_table
from concilia.model.fitted import Model
from concilia.model.steps import AnyStep, PairPatches
from concilia.model.steps.base import predictions
from concilia.reconcile.consensus import tables
from concilia.reconcile.consensus.fit import ConsensusRecord, fit_consensus
from concilia.reconcile.pairwise import records
from concilia.reconcile.pairwise.match import Rules
from concilia.reconcile.pairwise.sequential import lower_brier, reconcile_in_turn
from concilia.stats.estimates import Estimate

METHODS = "consensus", "pairwise", "difference_in_means"
_EPSILON = 0.04  # Of the outcome's scale, as in section 6 of the paper.


class EffectsRecord(Struct, frozen=True):
    overlap: Overlap
    average_effect: Estimate
    epsilon: float
    consensus: ConsensusRecord | None = None  # For that method only.


class CateReconciler(Estimator[EffectsRecord]):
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

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x, treatment = rng.normal(size=4000), rng.random(4000) < 0.5
    >>> y = treatment * x + rng.normal(size=4000)
    >>> model = CateReconciler().fit({"a": x, "b": -x}, y, treatment, propensity=0.5)
    >>> model.weights_["weight"].round(1).to_list()
    [1.0, 0.0]
    """

    record_type = EffectsRecord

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
        table = bind(P, y, extras=extras, observed=["treatment"], **others)
        return fit_table(self, prepare(self, table, propensity if known else None))

    def _fit_model(self, table: Table) -> Model[EffectsRecord]:
        """On a table from `prepare`, or on a part of one."""
        trim = check_number("trim", self.trim, 0, 0.25, ends="[]")
        scores = effect_scores(table, 0 if self.method == "difference_in_means" else trim)
        data = check(scores.table, target="difference", bounds=(None, None), depth=self.depth)
        epsilon = check_epsilon(self.epsilon, scores.scale, _EPSILON)
        # To the last digit, the constant that a consensus falls back on.
        average = structs.replace(scores.average_effect, value=data.labels.mean)
        record = partial(EffectsRecord, scores.overlap, average, epsilon)
        if self.method == "consensus":
            consensus = fit_consensus(data)
            return Model(
                data.inputs,
                consensus.steps,
                record(structs.replace(consensus.record, loss_name=DOUBLY_ROBUST_LOSS.name)),
            )
        rules = Rules.of(replace(data, scale=scores.scale), self.alpha, epsilon)
        models = range(len(data.inputs.models))
        steps: tuple[AnyStep, ...]
        if self.method == "pairwise":
            steps = reconcile_in_turn(data, rules, models, lower_brier)
        else:
            steps = reconcile_in_turn(
                data, rules, models, lambda _: "mean", reconcile_by_differences
            )
        if data.inputs.attributes:  # Last, because reconciling does not keep a group's mean right.
            steps += (shrunk_shifts(at_positions(data, partial(predictions, steps))),)
        return Model(data.inputs, steps, record())

    @property
    def overlap_(self) -> Overlap:
        """The range of the propensities, what was trimmed, and each arm's effective size."""
        return self.model_.record.overlap

    @property
    def average_effect_(self) -> Estimate:
        """The doubly robust average effect on the rows kept, as `value`, `low` and `high` (95%)."""
        return self.model_.record.average_effect

    @property
    def weights_(self) -> pl.DataFrame:
        """As for `Consensus`, where `brier` is the mean squared distance to the scores."""
        return tables.weights(self.model_, self._consensus)

    @property
    def patches_(self) -> pl.DataFrame:
        return tables.patches(self.model_)

    @property
    def corrections_(self) -> pl.DataFrame:
        """The final correction of the groups' mean effects: each `group`, `share` and `shift`."""
        return shift_table(self.model_)

    @property
    def transcript_(self) -> pl.DataFrame:
        """As for `Reconciler`. It has no rows for the method "consensus"."""
        return records.transcript(self.model_.steps_of(PairPatches))

    @property
    def certificate_(self) -> pl.DataFrame:
        """That of the reconciler used. Algorithm 2 promises only the final disagreement."""
        if self.model_.record.consensus is None:
            return certificate(records.claims(self.model_.steps_of(PairPatches)))
        return certificate(tables.claims(self.model_, self._consensus))

    @property
    def _consensus(self) -> ConsensusRecord:
        if self.model_.record.consensus is None:
            raise AttributeError('Only the method "consensus" has weights.')
        return self.model_.record.consensus


def prepare(estimator: CateReconciler, table: Table, propensity: float | None) -> Table:
    """The checked table with every nuisance value as a column, which is what the fit takes."""
    method = check_choice("method", estimator.method, METHODS)
    given = set(table.roles.extras)
    if propensity is not None:
        given.add("propensity")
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
        estimator.propensity_model,
        estimator.outcome_model,
        check_whole("folds", estimator.folds, 2),
        check_seed(estimator.random_state),
    )
    table = trial.decoded(table, estimator.pos_label, estimator.treated)
    if unadjusted:
        table = trial.with_extras(table, {"propensity": trial.treated_share(table)})
    elif propensity is not None:
        table = trial.with_known_propensity(table, check_number("propensity", propensity, 0, 1))
    return trial.with_nuisances(table, fitting)
