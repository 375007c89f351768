"""Algorithm 1 (Reconcile) on one pair of models, as passes over the rows that still disagree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.inputs.settings import check_epsilon, check_number
from concilia.model.steps.pair import Match, Round, patch_table
from concilia.model.steps.pair_loops import PairSums, PatchTable
from concilia.reconcile.pairwise.disputes import DisputeFilter, Disputes
from concilia.stats.bounds import Bounds
from concilia.stats.ties import GAP_SLACK, TIE, first_largest

Sums = TypeVar("Sums")

# The side and the model to patch, in the order that breaks ties.
_OPTIONS: tuple[tuple[Literal[0, 1], Literal[0, 1]], ...] = ((0, 0), (0, 1), (1, 0), (1, 1))
_MOST_PENDING = 24  # PatchTable that a pass replays before they are written down.


@dataclass(frozen=True)
class Rules:
    alpha: float
    epsilon: float
    scale: float
    bounds: Bounds
    weight: float  # Of all the rows.

    @classmethod
    def of(cls, data: Dataset, alpha: float, epsilon: float | None) -> "Rules":
        alpha = check_number("alpha", alpha, 0, 1, ends="(]")
        epsilon = check_epsilon(epsilon, data.scale)
        if epsilon < 1e-100 * data.scale:  # The grid of shifts would overflow.
            raise _too_small(epsilon)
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


class DisputedRows:
    """A pair's rows while the patches add up.

    Rows on which the models agree never change again, so they are dropped from time to time.
    In between, each pass replays the latest patches, which is cheaper than writing them down.
    """

    sums: PairSums

    def __init__(self, blocks: Blocks, rules: Rules, disputes: Disputes | None = None) -> None:
        self.rules = rules
        self._dropped_loss = np.zeros(2)
        keep = DisputeFilter(rules.epsilon, copy_only_if_smaller=blocks.resident)
        self._store(disputes or Disputes(*blocks.filter(keep)))

    def apply(self, round_: Round) -> None:
        self._pending.append(round_)
        thinned = 3 * self.disagreement <= self._share_stored
        far_from_done = self.disagreement > 3 * self.rules.alpha
        if (thinned and far_from_done) or len(self._pending) >= _MOST_PENDING:
            keep = DisputeFilter(self.rules.epsilon, copy_only_if_smaller=False)
            self._store(Disputes(*self._patched().filter(keep)))
        else:
            self.sums = self._blocks.sum(self._patches().sums)

    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        """Run a kernel on the patched rows, which include all that still disagree."""
        return self._patched().sum(kernel)

    @property
    def disagreement(self) -> float:
        return float(sum(self.sums.weight.tolist()) / self.rules.weight)

    @property
    def brier(self) -> tuple[float, float]:
        first, second = (self._dropped_loss + self.sums.loss).tolist()
        return first / self.rules.weight, second / self.rules.weight

    def _patches(self) -> PatchTable:
        return patch_table(self._pending, self.rules.epsilon, self.rules.bounds)

    def _patched(self) -> Blocks:
        if not self._pending:
            return self._blocks
        return self._blocks.map(partial(_with_patches, self._patches()))

    def _store(self, disputes: Disputes) -> None:
        self._blocks, (self.sums, dropped_loss) = disputes
        self._dropped_loss = self._dropped_loss + dropped_loss
        self._share_stored = self.disagreement
        self._pending: list[Round] = []


def mean_residuals(disputed: DisputedRows) -> Floats:
    """The mean of label minus score, by side and model; zero on an empty side."""
    return disputed.sums.residual / [[weight or 1.0] for weight in disputed.sums.weight.tolist()]


def reconcile_pair(
    blocks: Blocks,
    rules: Rules,
    errors_of: Callable[[DisputedRows], Floats] = mean_residuals,
    disputes: Disputes | None = None,
) -> Match:
    """Patch the blocks' two models until they disagree on a share of less than α.

    `errors_of` says by how much each model falls short on each side.
    """
    disputed = DisputedRows(blocks, rules, disputes)
    del disputes  # So that the first rows stored are freed once fewer take their place.
    before = disputed.brier, disputed.disagreement
    rounds = []
    while disputed.disagreement >= rules.alpha * (1 - TIE):
        errors, shares = (
            errors_of(disputed).tolist(),
            (disputed.sums.weight / rules.weight).tolist(),
        )
        violations = [shares[side] * errors[side][model] ** 2 for side, model in _OPTIONS]
        above, patched = _OPTIONS[first_largest(violations)]
        choice = above, shares[above], patched, rules.round(errors[above][patched])
        residuals = disputed.sums.residual.tolist()
        disputed.apply(Round(*choice, brier=(0, 0), disagreement=0))
        if disputed.sums.residual.tolist() == residuals:
            raise _too_small(rules.epsilon)
        rounds.append(Round(*choice, disputed.brier, disputed.disagreement))
    return Match(rules.alpha, rules.epsilon, rules.bounds, *before, tuple(rounds))


def _too_small(epsilon: float) -> InputError:
    return InputError(f"epsilon = {epsilon:g} is too small for the scores' precision.")


def _with_patches(patches: PatchTable, block: Block) -> Block:
    return block.replace(raw_scores=patches.apply(block.score(0), block.score(1)))
