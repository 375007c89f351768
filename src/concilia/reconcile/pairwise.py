"""Algorithm 1 (Reconcile) on one pair of models, as passes over the rows that still disagree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from concilia.data.block import Block
from concilia.data.blocks import Blocks
from concilia.data.compaction import Compactor
from concilia.data.dataset import Dataset
from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats, summing_kernel
from concilia.data.settings import GAP_SLACK, TIE, check_epsilon, check_number
from concilia.data.survey import Survey
from concilia.errors import InputError
from concilia.reconcile.patches import Match, Round, as_patches, patch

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


class Standing(NamedTuple):
    """Sums over a pair's rows, all weighted but the counts."""

    rows: int
    disputed_rows: int
    weight: Floats  # By side.
    residual: Floats  # Of label minus score, by side and model.
    loss: Floats  # By model.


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
        opening = opening or blocks.filter(_dropping(rules.gap, blocks.resident))
        self._blocks, (self.standing, self._dropped_loss) = opening

    def apply(self, round_: Round) -> None:
        self._pending.append(round_)
        thinned = 3 * self.standing.disputed_rows <= self.standing.rows
        if (thinned and self.disagreement > 3 * self.rules.alpha) or len(self._pending) >= 24:
            self._drop_agreed()
        else:
            self.standing = self.sum(partial(_standing, self.rules.gap))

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

    def _patched(self) -> Blocks:
        if not self._pending:
            return self._blocks
        return self._blocks.map(partial(_with_patches, as_patches(self._pending), self.rules))

    def _drop_agreed(self) -> None:
        keep = _dropping(self.rules.gap, sparing=False)
        self._blocks, (self.standing, dropped_loss) = self._patched().filter(keep)
        self._dropped_loss = self._dropped_loss + dropped_loss
        self._pending = []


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
        self._keep = _dropping(self._epsilon * GAP_SLACK, resident)

    def __call__(self, block: Block, seen: Survey | None) -> tuple[Block, Any]:
        pair = pair_of(0, 1, block)
        if seen is None or (
            self._guessed and seen.ranges[: len(block.raw_scores) + 1].outside(0, 1)
        ):
            return pair.take(np.empty(0, np.intp)), (None, block.rows)
        kept, sums = self._keep(pair)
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


def _with_patches(patches: Floats, rules: Rules, block: Block) -> Block:
    scores = patch(block.score(0), block.score(1), patches, rules.epsilon, rules.bounds)
    return block.replace(raw_scores=scores)


def _standing(gap: float, block: Block) -> Standing:
    sums = _add_up(block.score(0), block.score(1), block.labels(), block.weights(), gap)
    return Standing(block.rows, int(sums[0]), sums[1:3], sums[3:7].reshape(2, 2), sums[7:])


def _dropping(
    gap: float, sparing: bool
) -> Callable[[Block], tuple[Block, tuple[Standing, Floats]]]:
    """If `sparing`, a block is copied only if that takes well under its own size."""
    return partial(_keep_disputed, gap, Compactor(), 0.55 if sparing else math.inf)


def _keep_disputed(
    gap: float, compactor: Compactor, largest_copy: float, block: Block
) -> tuple[Block, tuple[Standing, Floats]]:
    pair, labels = [block.score(0), block.score(1)], block.labels()
    disputed = np.empty(block.rows, np.bool_)
    count, *loss = _mark_disputed(pair[0], pair[1], labels, block.weights(), gap, disputed)
    kept = converted = block.replace(raw_scores=pair, raw_labels=labels)
    if 8 * count * len(block.numeric_pieces()) <= largest_copy * (block.nbytes or 1):
        block = kept = compactor.keep(converted, disputed, int(count))
    standing = _standing(gap, kept)
    return block, (standing, np.maximum(loss - standing.loss, 0))


@summing_kernel
def _add_up(first: Floats, second: Floats, labels: Floats, weights: Floats, gap: float) -> Floats:
    count = above = below = loss_first = loss_second = 0.0
    above_first = above_second = below_first = below_second = 0.0
    for row in range(len(first)):
        difference = first[row] - second[row]
        error_first, error_second = labels[row] - first[row], labels[row] - second[row]
        weight = weights[row]
        weight_above = weight if difference > gap else 0.0
        weight_below = weight if difference < -gap else 0.0
        count += 1.0 if abs(difference) > gap else 0.0
        above += weight_above
        below += weight_below
        above_first += weight_above * error_first
        above_second += weight_above * error_second
        below_first += weight_below * error_first
        below_second += weight_below * error_second
        loss_first += weight * error_first**2
        loss_second += weight * error_second**2
    sums = np.empty(9)
    sums[0], sums[1], sums[2], sums[7], sums[8] = count, above, below, loss_first, loss_second
    sums[3], sums[4], sums[5], sums[6] = above_first, above_second, below_first, below_second
    return sums


@summing_kernel
def _mark_disputed(
    first: Floats,
    second: Floats,
    labels: Floats,
    weights: Floats,
    gap: float,
    disputed: NDArray[np.bool_],
) -> tuple[float, float, float]:
    count = loss_first = loss_second = 0.0
    for row in range(len(first)):
        apart = abs(first[row] - second[row]) > gap
        disputed[row] = apart
        count += 1.0 if apart else 0.0
        loss_first += weights[row] * (labels[row] - first[row]) ** 2
        loss_second += weights[row] * (labels[row] - second[row]) ** 2
    return count, loss_first, loss_second
