"""`ClassReconciler`: from a set of models to a set that agrees (section 4.4)."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any, Literal

import numpy as np
from msgspec import structs

from concilia.inputs.dataset import Dataset
from concilia.inputs.settings import check_choice, check_seed
from concilia.inputs.table import MOST_MODELS, Table
from concilia.model.fitted import Model
from concilia.model.steps import PairPatches
from concilia.reconcile.pairwise.disputes import pair_of
from concilia.reconcile.pairwise.match import Rules, reconcile_pair
from concilia.reconcile.pairwise.reconciler import MatchEstimator
from concilia.reconcile.pairwise.sequential import either, reconcile_in_turn

MOST_MODELS_FOR_ALL_PAIRS = 50


class ClassReconciler(MatchEstimator):
    """Replace k models by a set with less multiplicity, by running Algorithm 1 on pairs of them.

    The `strategy` is one of section 4.4 of Behzad et al. (2025):

    - "a": reconcile every pair and keep both models, k(k − 1) in all.
    - "b": reconcile every pair and keep the first model, k(k − 1)/2 in all.
    - "c": k models drawn at random from those of "a".
    - "d": sequential Reconcile in a random order, keeping each random survivor, k − 1 in all.

    The other settings are those of `Reconciler`. `predict` and `transform` both give the new
    set's scores, as (rows, members).

    >>> P = {"a": [0.9, 0.9, 0.2], "b": [0.4, 0.4, 0.3], "c": [0.8, 0.1, 0.1]}
    >>> ClassReconciler("b").fit(P, [1, 1, 0]).members_
    ('a after b', 'a after c', 'b after c')
    """

    def __init__(
        self,
        strategy: str = "d",
        *,
        alpha: float = 0.05,
        epsilon: float | None = None,
        family: str = "auto",
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.strategy = strategy
        self.alpha = alpha
        self.epsilon = epsilon
        self.family = family
        self.bounds = bounds
        self.pos_label = pos_label
        self.random_state = random_state

    def _fit_model(self, table: Table) -> Model[None]:
        strategy = check_choice("strategy", self.strategy, ("a", "b", "c", "d"))
        random = np.random.default_rng(check_seed(self.random_state))
        most = MOST_MODELS if strategy == "d" else MOST_MODELS_FOR_ALL_PAIRS
        data, _ = self._checked(table, models=(2, most))
        rules = Rules.of(data, self.alpha, self.epsilon)
        if strategy == "d":
            steps = tuple(_chain(data, rules, random))
        else:
            steps = tuple(_pairs(data, rules, _members(strategy, len(data.inputs.models), random)))
        return Model(data.inputs, steps, None, tuple(name for s in steps for name in s.writes))

    def transform(self, P: Any) -> Any:
        return self.predict(P)

    @property
    def members_(self) -> tuple[str, ...]:
        """The name of each column of `transform`: the model, and the one that it last met."""
        return self.model_.outputs


Members = dict[tuple[int, int], tuple[Literal[0, 1], ...]]


def _members(strategy: str, models: int, random: np.random.Generator) -> Members:
    """For each pair that has to be reconciled, which of its two models are kept."""
    pairs = list(combinations(range(models), 2))
    if strategy != "c":
        return dict.fromkeys(pairs, (0, 1) if strategy == "a" else (0,))
    # Drawing first spares the matches whose models would all be thrown away.
    members: Members = {}
    for drawn in sorted(random.choice(2 * len(pairs), models, replace=False)):
        pair = pairs[drawn // 2]
        members[pair] = (*members.get(pair, ()), 1 if drawn % 2 else 0)
    return members


def _pairs(data: Dataset, rules: Rules, members: Members) -> Iterator[PairPatches]:
    for number, ((first, second), kept) in enumerate(members.items(), 1):
        match = reconcile_pair(data.blocks.map(partial(pair_of, first, second)), rules)
        names = data.inputs.models[first], data.inputs.models[second]
        step = PairPatches(number=number, names=names, first=first, second=second, match=match)
        yield _as_members(step, first=0 in kept, second=1 in kept)


def _chain(data: Dataset, rules: Rules, random: np.random.Generator) -> Iterator[PairPatches]:
    order = random.permutation(len(data.inputs.models)).tolist()
    survivor = order[0]
    for step in reconcile_in_turn(data, rules, order, partial(either, random)):
        step = structs.replace(step, first=survivor)
        step = _as_members(step, step.first_into is not None, step.second_into is not None)
        (survivor,) = step.writes
        yield step


def _as_members(step: PairPatches, first: bool, second: bool) -> PairPatches:
    """The step, writing the chosen ones of its two models as members of the new set."""
    one, other = step.names
    return structs.replace(
        step,
        first_into=f"{one} after {other}" if first else None,
        second_into=f"{other} after {one}" if second else None,
    )
