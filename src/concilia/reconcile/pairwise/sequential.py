"""`Reconciler`: Algorithm 1 for two models, and sequential Reconcile (section 4.3) for more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import check_choice, check_seed
from concilia.inputs.table import bind
from concilia.model.estimator import Estimator, Model, Step
from concilia.model.replay import replay
from concilia.reconcile.pairwise import records
from concilia.reconcile.pairwise.disputes import HeadStart, pair_of
from concilia.reconcile.pairwise.match import Rules, reconcile_pair
from concilia.reconcile.pairwise.patches import Match
from concilia.stats.ties import TIE

Survivor = Literal[0, 1] | None  # The first model, the second, or for None their mean.
Pick = Callable[[Match], Survivor]


class Bout(Struct, frozen=True):
    """The survivor so far (first) against the next model (second)."""

    challenger: int
    match: Match
    survivor: Survivor

    def advance(self, champion: Floats, block: Block, out: Floats) -> bool:
        """Write the survivor's scores, and say whether both entered within the bounds."""
        patches, old = self.match.patches, (champion, block.score(self.challenger))
        if self.survivor is not None:
            return patches.write(*old, {self.survivor: out})
        pair = np.empty((2, block.rows))
        in_bounds = patches.write(*old, {0: pair[0], 1: pair[1]})
        out[:] = self.surviving(pair)
        return in_bounds

    def surviving(self, pair: Floats) -> Floats:
        return pair.mean(axis=0) if self.survivor is None else pair[self.survivor]


class Tournament(Model, frozen=True):
    opener: int
    bouts: tuple[Bout, ...]

    wary: ClassVar[bool] = True

    def __post_init__(self) -> None:
        entrants = sorted([self.opener, *(bout.challenger for bout in self.bouts)])
        if not self.bouts or entrants != list(range(len(self.inputs.models))):
            raise ValueError("the matches do not take in each model once")

    def holders(self) -> list[int]:
        """The model whose patched scores stand before each bout, and after the last."""
        holders = [self.opener]
        for bout in self.bouts:
            holders.append(bout.challenger if bout.survivor else holders[-1])
        return holders

    def named_matches(self) -> list[records.NamedMatch]:
        names = self.inputs.models
        return [
            ((names[holder], names[bout.challenger]), bout.match)
            for holder, bout in zip(self.holders(), self.bouts, strict=False)
        ]

    def fill(self, block: Block, out: Floats) -> bool:
        champion, in_bounds = block.score(self.opener), True
        for bout in self.bouts:
            in_bounds &= bout.advance(champion, block, out[0])
            champion = out[0]
        return in_bounds

    def fill_pair(self, block: Block, out: Floats) -> bool:
        """Both models of a single match, in the order of the input."""
        (bout,) = self.bouts
        old = block.score(self.opener), block.score(bout.challenger)
        return bout.match.patches.write(*old, {0: out[self.opener], 1: out[bout.challenger]})

    def steps(self, row: Block) -> Iterator[Step]:
        # Earlier matches matter to the survivor only through the opponent that they left it.
        survivor = self.holders()[-1]
        yield Step(f"score of {self.inputs.models[survivor]}", row.score(survivor)[0])
        champion = row.score(self.opener)
        stages = zip(self.bouts, self.named_matches(), self.holders()[1:], strict=True)
        for number, (bout, (names, match), holder) in enumerate(stages, 1):
            path = bout.surviving(match.path(champion[0], row.score(bout.challenger)[0]).T)
            champion = path[-1:]
            if bout.survivor is None:
                yield Step(f"match {number}: average with {names[1]}", path[0])
            if holder == survivor:
                yield from (Step(*move) for move in records.moves(number, names, match, path))


class Reconciler(Estimator[Tournament]):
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
    bounds : (low, high) to clip real-valued scores to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.
    random_state : the seed of the random order and survivor.

    >>> P = {"a": [0.9, 0.9, 0.2, 0.2], "b": [0.4, 0.4, 0.3, 0.3]}
    >>> Reconciler().fit(P, [1, 1, 0, 1]).transform(P).round(2).tolist()
    [[0.9, 1.0], [0.9, 1.0], [0.2, 0.3], [0.2, 0.3]]
    """

    model_type = Tournament

    def __init__(
        self,
        alpha: float = 0.05,
        epsilon: float | None = None,
        *,
        order: str = "given",
        survivor: str = "best",
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.epsilon = epsilon
        self.order = order
        self.survivor = survivor
        self.bounds = bounds
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, P: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the patches from the predictions `P`, one column a model, and the labels `y`."""
        order = check_choice("order", self.order, ("given", "best_first", "random"))
        survivor = check_choice("survivor", self.survivor, ("best", "random"))
        random = np.random.default_rng(check_seed(self.random_state))
        table = bind(P, y, sample_weight=sample_weight)
        rider = HeadStart(self.epsilon, table.blocks.resident) if order == "given" else None
        labels = {"bounds": self.bounds, "pos_label": self.pos_label}
        data = check(table, models=(2, None), rider=rider, **labels)
        rules = Rules.of(data, self.alpha, self.epsilon)
        found = [rider.disputes(data, rules.epsilon)] if rider else []
        data = replace(data, ridden=None)

        def reconcile(blocks: Blocks, rules: Rules) -> Match:
            return reconcile_pair(blocks, rules, disputes=found.pop() if found else None)

        entrants = list(range(len(data.inputs.models)))
        if order == "random":
            random.shuffle(entrants)
        elif order == "best_first":
            losses = [float(f"{loss:.9g}") for loss in brier_scores(data)]
            entrants.sort(key=losses.__getitem__)
        pick = lower_brier if survivor == "best" else partial(either, random)
        self._model = play(data, rules, entrants, pick, reconcile)
        return self

    def transform(self, P: Any) -> Any:
        """Both models after their patches, as (rows, 2). Only for a fit on two models."""
        model = self.model_
        if len(model.bouts) > 1:
            raise InputError(
                "transform needs a fit on two models. With more, use predict for the survivor "
                "or ClassReconciler for a reconciled set."
            )
        table = bind(P, like=model.inputs)
        return replay(table, model.inputs, model.fill_pair, self.models_, wary=True)

    def fit_transform(self, P: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(P, y, sample_weight).transform(P)

    @property
    def survivor_(self) -> str:
        """The name of the model whose patched scores `predict` returns."""
        return self.models_[self.model_.holders()[-1]]

    @property
    def epsilon_(self) -> float:
        return self.model_.bouts[0].match.epsilon

    @property
    def transcript_(self) -> pl.DataFrame:
        """One row for each round of each match, with the standing after it."""
        return records.transcript(self.model_.named_matches())

    @property
    def certificate_(self) -> pl.DataFrame:
        """For each match, the claims of Theorem 3.1 beside the values on the fitting rows."""
        return records.certificate(self.model_.named_matches())


def play(
    data: Dataset,
    rules: Rules,
    entrants: Sequence[int],
    pick: Pick,
    reconcile: Callable[..., Match] = reconcile_pair,
) -> Tournament:
    """Sequential Reconcile: each entrant in turn meets the survivor so far."""
    opener, *challengers = entrants
    blocks, bouts = data.blocks, []
    for challenger in challengers:
        match = reconcile(blocks.map(partial(pair_of, opener, challenger)), rules)
        bouts.append(Bout(challenger, match, pick(match)))
        if len(bouts) < len(challengers):
            blocks = blocks.map(partial(_with_survivor, opener, bouts[-1]))
            # Outside memory, storing the survivor rewrites every column, so it is done seldom.
            if blocks.resident or len(bouts) % 8 == 0:
                blocks = blocks.stored()
    return Tournament(data.inputs, opener, tuple(bouts))


def lower_brier(match: Match) -> Literal[0, 1]:
    first, second = match.last.brier
    return 1 if second < first * (1 - TIE) else 0


def either(random: np.random.Generator, match: Match) -> Literal[0, 1]:
    return 1 if random.integers(2) else 0


def brier_scores(data: Dataset) -> Floats:
    """Each model's weighted mean squared error."""
    losses = data.blocks.sum(lambda b: np.square(b.scores() - b.labels()) @ b.weights())
    return losses / data.weight


def _with_survivor(column: int, bout: Bout, block: Block) -> Block:
    scores = list(block.raw_scores)
    scores[column] = np.empty(block.rows)
    bout.advance(block.score(column), block, scores[column])
    return block.replace(raw_scores=scores)
