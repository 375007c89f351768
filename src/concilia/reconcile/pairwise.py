"""Algorithm 1 (Reconcile) on one pair of models, as passes over the rows that still disagree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from concilia.data.block import Block
from concilia.data.blocks import Blocks
from concilia.data.dataset import Dataset
from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats, kernel, summing_kernel
from concilia.data.settings import GAP_SLACK, check_epsilon, check_number
from concilia.errors import InputError
from concilia.reconcile.patches import Match, Round, as_patches, patch

Sums = TypeVar("Sums")

# Without this much slack, the order of summing would decide exact ties.
TIE = 1e-9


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

    def round(self, error: float) -> float:
        """To the nearest multiple of s/m, halves away from zero.

        Departure: the paper's grid has no negative points, and so can loop for ever.
        """
        points = math.ceil(2 * self.scale / (math.sqrt(self.alpha) * self.epsilon) * (1 - TIE))
        steps = math.floor(abs(error) * points / self.scale * (1 + TIE) + 0.5)
        return math.copysign(steps * self.scale / points, error)


class Standing(NamedTuple):
    """Weighted sums over a pair's rows."""

    disagreeing_rows: int
    weight: Floats  # By side.
    residual: Floats  # Of label minus score, by side and model.
    agreed_loss: Floats  # By model.
    disputed_loss: Floats


class Duel:
    """A pair's rows while the patches add up.

    Rows on which the models agree never change again, so they are dropped from time to time.
    In between, each pass replays the latest patches, which is cheaper than writing them down.
    """

    def __init__(self, blocks: Blocks, rows: int, rules: Rules) -> None:
        self.rules = rules
        self._blocks, self._rows = blocks, rows
        self._pending: list[Round] = []
        self._dropped_loss = np.zeros(2)
        self._measure(drop=not blocks.resident)

    def apply(self, round_: Round) -> None:
        self._pending.append(round_)
        # Waiting until few rows are left keeps the copy smaller than the caller's own columns.
        few_left = 4 * self.standing.disagreeing_rows <= self._rows
        self._measure(drop=few_left or len(self._pending) >= 24)

    def sum(self, kernel: Callable[[Block], Sums]) -> Sums:
        """Run a kernel on the patched rows, which include all that still disagree."""
        return self._patched().sum(kernel)

    @property
    def disagreement(self) -> float:
        return float(self.standing.weight.sum() / self.rules.weight)

    def _patched(self) -> Blocks:
        if not self._pending:
            return self._blocks
        return self._blocks.map(partial(_with_patches, as_patches(self._pending), self.rules))

    def _measure(self, drop: bool) -> None:
        gap = self.rules.epsilon * GAP_SLACK
        if drop:
            self._blocks, self.standing = self._patched().filter(partial(_keep_disputed, gap))
            self._rows, self._pending = self.standing.disagreeing_rows, []
        else:
            self.standing = self.sum(partial(_standing, gap))
        agreed = self._dropped_loss + self.standing.agreed_loss
        first, second = ((agreed + self.standing.disputed_loss) / self.rules.weight).tolist()
        self.brier = first, second
        if drop:
            self._dropped_loss = agreed


def mean_residuals(duel: Duel) -> Floats:
    """The mean of label minus score, by side and model; zero on an empty side."""
    weight = duel.standing.weight[:, np.newaxis]
    return np.divide(duel.standing.residual, weight, out=np.zeros((2, 2)), where=weight > 0)


def reconcile_pair(
    blocks: Blocks, rows: int, rules: Rules, errors_of: Callable[[Duel], Floats] = mean_residuals
) -> Match:
    """Patch the blocks' two models until they disagree on a share of less than α.

    `errors_of` says by how much each model falls short on each side.
    """
    duel = Duel(blocks, rows, rules)
    before = duel.brier, duel.disagreement
    rounds = []
    while duel.disagreement >= rules.alpha * (1 - TIE):
        errors, shares = errors_of(duel), duel.standing.weight / rules.weight
        violations = (shares[:, np.newaxis] * errors**2).ravel()
        worst = int(np.argmax(violations >= violations.max() * (1 - TIE)))
        above, patched = cast(tuple[Literal[0, 1], Literal[0, 1]], divmod(worst, 2))
        choice = above, float(shares[above]), patched, rules.round(errors[above, patched])
        last = duel.brier, duel.standing.residual
        duel.apply(Round(*choice, brier=(0, 0), disagreement=0))
        if duel.brier == last[0] and np.array_equal(duel.standing.residual, last[1]):
            raise InputError(f"epsilon = {rules.epsilon:g} is too small for the scores' precision.")
        rounds.append(Round(*choice, duel.brier, duel.disagreement))
    return Match(rules.alpha, rules.epsilon, rules.bounds, *before, tuple(rounds))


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


def _with_patches(patches: Floats, rules: Rules, block: Block) -> Block:
    scores = patch(block.score(0), block.score(1), patches, rules.epsilon, rules.bounds)
    return block.replace(raw_scores=scores)


def _standing(gap: float, block: Block) -> Standing:
    sums = _add_up(block.score(0), block.score(1), block.labels(), block.weights(), gap)
    return Standing(int(sums[0]), sums[1:3], sums[3:7].reshape(2, 2), sums[7:9], sums[9:])


def _keep_disputed(gap: float, block: Block) -> tuple[Block, Standing]:
    block = block.replace(raw_scores=[block.score(0), block.score(1)])
    return block.take(_disputed_rows(block.score(0), block.score(1), gap)), _standing(gap, block)


@summing_kernel
def _add_up(first: Floats, second: Floats, labels: Floats, weights: Floats, gap: float) -> Floats:
    count = above = below = 0.0
    above_first = above_second = below_first = below_second = 0.0
    agreed_first = agreed_second = disputed_first = disputed_second = 0.0
    for row in range(len(first)):
        difference = first[row] - second[row]
        error_first, error_second = labels[row] - first[row], labels[row] - second[row]
        weight = weights[row]
        weight_above = weight if difference > gap else 0.0
        weight_below = weight if difference < -gap else 0.0
        disputed = abs(difference) > gap
        weight_disputed = weight if disputed else 0.0
        weight_agreed = 0.0 if disputed else weight
        count += 1.0 if disputed else 0.0
        above += weight_above
        below += weight_below
        above_first += weight_above * error_first
        above_second += weight_above * error_second
        below_first += weight_below * error_first
        below_second += weight_below * error_second
        agreed_first += weight_agreed * error_first**2
        agreed_second += weight_agreed * error_second**2
        disputed_first += weight_disputed * error_first**2
        disputed_second += weight_disputed * error_second**2
    sums = np.empty(11)
    sums[0], sums[1], sums[2] = count, above, below
    sums[3], sums[4], sums[5], sums[6] = above_first, above_second, below_first, below_second
    sums[7], sums[8], sums[9], sums[10] = (
        agreed_first,
        agreed_second,
        disputed_first,
        disputed_second,
    )
    return sums


@kernel
def _disputed_rows(first: Floats, second: Floats, gap: float) -> NDArray[np.int64]:
    rows = np.empty(len(first), np.int64)
    count = 0
    for row in range(len(first)):
        rows[count] = row  # Written either way, so that there is no branch to mispredict.
        count += abs(first[row] - second[row]) > gap
    return rows[:count]
