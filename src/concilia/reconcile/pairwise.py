"""Algorithm 1 (Reconcile) on one pair of models, as passes over the rows that still disagree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from concilia.data.block import Block
from concilia.data.blocks import Blocks
from concilia.data.compaction import Compactor, kept_row_bytes
from concilia.data.dataset import Dataset
from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats
from concilia.data.settings import GAP_SLACK, TIE, check_epsilon, check_number
from concilia.data.survey import Survey
from concilia.errors import InputError
from concilia.reconcile.pair_loops import Patches, Standing, find_disputed
from concilia.reconcile.patches import Match, Round, as_patches

Sums = TypeVar("Sums")

# The side and the model to patch, in the order that breaks ties.
_OPTIONS: tuple[tuple[Literal[0, 1], Literal[0, 1]], ...] = ((0, 0), (0, 1), (1, 0), (1, 1))


@dataclass(frozen=True)
class Rules:
    alpha: float
    epsilon: float
    scale: float
    bounds: Bounds
    weight: float  # Of all the rows.

    @classmethod
    def of(cls, data: Dataset, alpha: float, epsilon: float | None) -> "Rules":
        alpha = check_number("alpha", alpha, 0, 1 + TIE)
        epsilon = check_epsilon(epsilon, data.scale)
        return cls(alpha, epsilon, data.scale, data.inputs.bounds, data.weight)

    @property
    def gap(self) -> float:
        return self.epsilon * GAP_SLACK

    def round(self, error: float) -> float:
        """To the nearest multiple of s/m, and from half-way to the even one.

        Departure: the paper's grid has no negative points, and so can loop for ever.
        """
        points = math.ceil(2 * self.scale / (math.sqrt(self.alpha) * self.epsilon) * (1 - TIE))
        steps = error * points / self.scale
        half_way = math.floor(steps) + 0.5
        if math.isclose(steps, half_way, rel_tol=TIE):
            steps = half_way
        return round(steps) * self.scale / points


Opening = tuple[Blocks, tuple[Standing, Floats]]  # The rows kept, and the dropped loss.


class Duel:
    """A pair's rows while the patches add up.

    Rows on which the models agree never change again, so they are dropped from time to time.
    In between, each pass replays the latest patches, which is cheaper than writing them down.
    """

    standing: Standing

    def __init__(self, blocks: Blocks, rules: Rules, opening: Opening | None = None) -> None:
        self.rules = rules
        self._pending: list[Round] = []
        opening = opening or blocks.filter(_Dropper(rules.epsilon, blocks.resident))
        self._blocks, (self.standing, self._dropped_loss) = opening
        self._share_stored = self.disagreement

    def apply(self, round_: Round) -> None:
        self._pending.append(round_)
        thinned = 3 * self.disagreement <= self._share_stored
        if (thinned and self.disagreement > 3 * self.rules.alpha) or len(self._pending) >= 24:
            self._drop_agreed()
        else:
            self.standing = self._blocks.sum(self._patches().standing)

    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        """Run a kernel on the patched rows, which include all that still disagree."""
        return self._patched().sum(kernel)

    @property
    def disagreement(self) -> float:
        return float(sum(self.standing.weight.tolist()) / self.rules.weight)

    @property
    def brier(self) -> tuple[float, float]:
        first, second = (self._dropped_loss + self.standing.loss).tolist()
        return first / self.rules.weight, second / self.rules.weight

    def _patches(self) -> Patches:
        return as_patches(self._pending, self.rules.epsilon, self.rules.bounds)

    def _patched(self) -> Blocks:
        return self._blocks.map(partial(_with_patches, self._patches()))

    def _drop_agreed(self) -> None:
        keep = _Dropper(self.rules.epsilon, sparing=False)
        self._blocks, (self.standing, dropped_loss) = self._patched().filter(keep)
        self._dropped_loss = self._dropped_loss + dropped_loss
        self._pending, self._share_stored = [], self.disagreement


def mean_residuals(duel: Duel) -> Floats:
    """The mean of label minus score, by side and model; zero on an empty side."""
    return duel.standing.residual / [[weight or 1.0] for weight in duel.standing.weight.tolist()]


def reconcile_pair(
    blocks: Blocks,
    rules: Rules,
    errors_of: Callable[[Duel], Floats] = mean_residuals,
    opening: Opening | None = None,
) -> Match:
    """Patch the blocks' two models until they disagree on a share of less than α.

    `errors_of` says by how much each model falls short on each side.
    """
    duel = Duel(blocks, rules, opening)
    del opening  # So that the first rows stored are freed when the duel thins them.
    before = duel.brier, duel.disagreement
    rounds = []
    while duel.disagreement >= rules.alpha * (1 - TIE):
        errors, shares = errors_of(duel).tolist(), (duel.standing.weight / rules.weight).tolist()
        violations = [shares[side] * errors[side][model] ** 2 for side, model in _OPTIONS]
        worst = max(violations) * (1 - TIE)
        above, patched = next(o for o, v in zip(_OPTIONS, violations, strict=True) if v >= worst)
        choice = above, shares[above], patched, rules.round(errors[above][patched])
        residuals = duel.standing.residual.tolist()
        duel.apply(Round(*choice, brier=(0, 0), disagreement=0))
        if duel.standing.residual.tolist() == residuals:
            raise InputError(f"epsilon = {rules.epsilon:g} is too small for the scores' precision.")
        rounds.append(Round(*choice, duel.brier, duel.disagreement))
    return Match(rules.alpha, rules.epsilon, rules.bounds, *before, tuple(rounds))


class HeadStart:
    """The first pass of the first two models' match, as a rider on the checks of the input.

    Without an `epsilon` it guesses that of probabilities, and gives up on seeing other labels.
    """

    def __init__(self, epsilon: Any, resident: bool) -> None:
        self._guessed = epsilon is None
        self._epsilon = check_epsilon(epsilon, scale=1.0)
        self._keep = _Dropper(self._epsilon, resident)

    def __call__(self, block: Block, in_floats: Block, seen: Survey | None) -> tuple[Block, Any]:
        pair = pair_of(0, 1, block)
        if seen is None or (
            self._guessed and seen.ranges[: len(block.raw_scores) + 1].outside(0, 1)
        ):
            return pair.take(np.empty(0, np.intp)), (None, block.rows)
        kept, sums = self._keep(pair, pair_of(0, 1, in_floats))
        return kept, (sums, 0)

    def opening(self, data: Dataset, rules: Rules) -> Opening | None:
        assert data.ridden is not None
        blocks, (sums, rows_missed) = data.ridden
        return (blocks, sums) if rules.epsilon == self._epsilon and not rows_missed else None


def pair_of(first: int, second: int, block: Block) -> Block:
    """The block with only two of its models, and no groups."""
    return Block(
        start=block.start,
        rows=block.rows,
        raw_scores=[block.raw_scores[first], block.raw_scores[second]],
        raw_labels=block.raw_labels,
        raw_weights=block.raw_weights,
        raw_extras=block.raw_extras,
    )


def _with_patches(patches: Patches, block: Block) -> Block:
    return block.replace(raw_scores=patches.apply(block.score(0), block.score(1)))


class _Dropper:
    """A `filter` kernel that keeps the rows in dispute, and sums the loss of those that it drops.

    If `sparing`, a block is copied only if the copy is well under its own size.
    """

    def __init__(self, epsilon: float, sparing: bool) -> None:
        self._unpatched = as_patches([], epsilon, Bounds())
        self._compactor = Compactor()
        self._largest_share = 0.55 if sparing else math.inf

    def __call__(
        self, block: Block, in_floats: Block | None = None
    ) -> tuple[Block, tuple[Standing, Floats]]:
        in_floats = in_floats or block.in_floats()
        disputed, loss = find_disputed(in_floats, self._unpatched.limits[0])
        if len(disputed) * kept_row_bytes(block) <= self._largest_share * (block.nbytes or 1):
            block = in_floats = self._compactor.keep(block, in_floats, disputed)
        standing = self._unpatched.standing(in_floats)
        return block, (standing, np.maximum(loss - standing.loss, 0))
