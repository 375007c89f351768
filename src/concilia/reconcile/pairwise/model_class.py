"""`ClassReconciler`: from a set of models to a set that agrees (section 4.4)."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import check_choice, check_seed
from concilia.inputs.table import MOST_MODELS, bind
from concilia.model.estimator import Estimator, Model, Step
from concilia.reconcile.pairwise import records
from concilia.reconcile.pairwise.disputes import pair_of
from concilia.reconcile.pairwise.match import Rules, reconcile_pair
from concilia.reconcile.pairwise.patches import Match
from concilia.reconcile.pairwise.sequential import either, play

MOST_MODELS_FOR_ALL_PAIRS = 50


class Pairing(Struct, frozen=True):
    """A match and which of its two models join the new set.

    Models are numbered through the inputs and then through the members of the new set.
    """

    first: int
    second: int
    match: Match
    kept: tuple[Literal[0, 1], ...]


class ReconciledSet(Model, frozen=True):
    pairings: tuple[Pairing, ...]

    def __post_init__(self) -> None:
        known = len(self.inputs.models)
        for pairing in self.pairings:
            if not (0 <= pairing.first < known and 0 <= pairing.second < known):
                raise ValueError("a match names a model that does not exist")
            if len(set(pairing.kept)) < len(pairing.kept):
                raise ValueError("a match keeps a model twice")
            known += len(pairing.kept)

    def named_matches(self) -> list[records.NamedMatch]:
        names, matches = list(self.inputs.models), []
        for pairing in self.pairings:
            pair = names[pairing.first], names[pairing.second]
            matches.append((pair, pairing.match))
            names += [pair[kept] for kept in pairing.kept]
        return matches

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(
            f"{names[kept]} after {names[1 - kept]}"
            for (names, _), pairing in zip(self.named_matches(), self.pairings, strict=True)
            for kept in pairing.kept
        )

    def fill(self, block: Block, out: Floats) -> None:
        models, member = [*block.scores(), *out], 0
        for pairing in self.pairings:
            outs: dict[int, Floats] = {
                kept: out[member + place] for place, kept in enumerate(pairing.kept)
            }
            pairing.match.patches.write(models[pairing.first], models[pairing.second], outs)
            member += len(pairing.kept)

    def steps(self, row: Block) -> Iterator[Step]:
        out = np.empty((len(self.outputs), 1))
        self.fill(row, out)
        values, outputs = [*row.scores()[:, 0], *out[:, 0]], iter(self.outputs)
        for number, (names, match) in enumerate(self.named_matches()):
            pairing = self.pairings[number]
            path = match.path(values[pairing.first], values[pairing.second])
            for kept, output in zip(pairing.kept, outputs, strict=False):
                yield Step(f"score of {names[kept]}", path[0, kept], output)
                for description, value in records.moves(number + 1, names, match, path[:, kept]):
                    yield Step(description, value, output)


class ClassReconciler(Estimator[ReconciledSet]):
    """Replace k models by a set with less multiplicity, by running Algorithm 1 on pairs of them.

    The `strategy` is one of section 4.4 of Behzad et al. (2025):

    - "a": reconcile every pair and keep both models, k(k − 1) in all.
    - "b": reconcile every pair and keep the first model, k(k − 1)/2 in all.
    - "c": k models drawn at random from those of "a".
    - "d": sequential Reconcile in a random order, keeping each random survivor, k − 1 in all.

    The other settings are those of `Reconciler`.

    >>> P = {"a": [0.9, 0.9, 0.2], "b": [0.4, 0.4, 0.3], "c": [0.8, 0.1, 0.1]}
    >>> ClassReconciler("b").fit(P, [1, 1, 0]).members_
    ('a after b', 'a after c', 'b after c')
    """

    model_type = ReconciledSet

    def __init__(
        self,
        strategy: str = "d",
        *,
        alpha: float = 0.05,
        epsilon: float | None = None,
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.strategy = strategy
        self.alpha = alpha
        self.epsilon = epsilon
        self.bounds = bounds
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, P: Any, y: Any = None, sample_weight: Any = None) -> Self:
        strategy = check_choice("strategy", self.strategy, ("a", "b", "c", "d"))
        random = np.random.default_rng(check_seed(self.random_state))
        most = MOST_MODELS if strategy == "d" else MOST_MODELS_FOR_ALL_PAIRS
        table = bind(P, y, sample_weight=sample_weight)
        data = check(table, models=(2, most), bounds=self.bounds, pos_label=self.pos_label)
        rules = Rules.of(data, self.alpha, self.epsilon)
        if strategy == "d":
            pairings = _chain(data, rules, random)
        else:
            pairings = _pairs(data, rules, _members(strategy, len(data.inputs.models), random))
        self._model = ReconciledSet(data.inputs, tuple(pairings))
        return self

    def transform(self, P: Any) -> Any:
        """The new set's scores, as (rows, members)."""
        scores = self.predict(P)
        return scores.reshape(len(scores), -1) if isinstance(scores, np.ndarray) else scores

    def fit_transform(self, P: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(P, y, sample_weight).transform(P)

    @property
    def members_(self) -> tuple[str, ...]:
        """The name of each column of `transform`: the model, and the one that it last met."""
        return self.model_.outputs

    @property
    def transcript_(self) -> pl.DataFrame:
        return records.transcript(self.model_.named_matches())

    @property
    def certificate_(self) -> pl.DataFrame:
        return records.certificate(self.model_.named_matches())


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


def _pairs(data: Dataset, rules: Rules, members: Members) -> Iterator[Pairing]:
    for pair, kept in members.items():
        yield Pairing(*pair, reconcile_pair(data.blocks.map(partial(pair_of, *pair)), rules), kept)


def _chain(data: Dataset, rules: Rules, random: np.random.Generator) -> Iterator[Pairing]:
    models = len(data.inputs.models)
    tournament = play(data, rules, random.permutation(models).tolist(), partial(either, random))
    for number, bout in enumerate(tournament.bouts):
        champion = models + number - 1 if number else tournament.opener
        yield Pairing(champion, bout.challenger, bout.match, (bout.survivor or 0,))
