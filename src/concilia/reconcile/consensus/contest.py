"""The contest: every input challenges the blend, and the significant challenges become patches.

A round is two passes. The first scores every challenge against the current residuals. The second
takes the products of the strongest few and of the patches so far, which are then chosen and
fitted together, so that overlapping challenges are not paid twice.

Departures from Algorithm 1. A patch closes a fraction of the gap where Algorithm 1 adds a
constant: it is continuous in the scores, and gains more on new rows. And the contest ends when
the labels have no more to say, where Algorithm 1 ends when the gaps are small.
"""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps.patches import Challenge, Patch, Rival
from concilia.reconcile.consensus.contest_sums import challenge_sums, gap_products
from concilia.reconcile.consensus.patched_blend import PatchedBlend
from concilia.stats.ties import rounded

# In root mean squares of the rival's gap to the blend. The mean label tries them all, which
# calibrates the blend. The models try only the first two: more gained nothing on new rows.
_GAP_SIZES = np.array([0.0, 1.5, 0.5, 1.0, 2.5])
# The chance that a round patches a blend that is right. Real-valued labels may have heavy tails,
# which make a false patch dearer.
_FALSE_PATCH_BINARY, _FALSE_PATCH_REAL = 0.05, 0.01
_LEAST_GAIN = 1e-3  # Of the Brier score, on the challenge's group: less is not worth a patch.
_AMPLE_ROWS = 2_000
_SHORTLIST = 12
_MOST_ROUNDS = 20
_ROUNDING = 1e-7  # Gaps and errors below this share of the scale count as none.


class ChallengesLeft(Struct, frozen=True):
    """What is left of one rival's challenges when the contest ends."""

    rival: Rival
    tried: int
    z: float  # Of the one that comes closest to its threshold.
    threshold: float


@dataclass(frozen=True)
class _Scores:
    """Of each challenge, as (rivals, regions) arrays in units of the Brier score."""

    gain: Floats  # What patching it alone would gain.
    noise: Floats  # What a challenge with nothing to it gains, on average.
    threshold: Floats  # What it must gain. Infinite for one that moves no row.
    brier: float  # Before any of them.

    def shortlist(self) -> list[int]:
        surplus = _rounded((self.gain - self.threshold).ravel() / (self.brier or 1.0))
        passing = np.flatnonzero(surplus > 0)
        return passing[np.argsort(-surplus[passing], kind="stable")][:_SHORTLIST].tolist()


@dataclass(frozen=True)
class _Challenges:
    """Every challenge, numbered by rival and then by region.

    The regions are the groups, the two sides of each size of gap, and the outside of each group.
    """

    rivals: list[Rival]
    sizes: Floats  # (rivals, sizes of gap). Infinite where none is tried.
    group_shares: Floats

    @classmethod
    def of(cls, data: Dataset, distances: Floats) -> "_Challenges":
        sizes = np.outer([*distances, 0], _GAP_SIZES)
        sizes[:-1][distances <= _ROUNDING * data.scale] = np.inf
        sizes[:-2, 2:] = sizes[-1, 1:] = np.inf  # A shift's gap has just one size.
        return cls([*range(len(data.inputs.models)), "mean", "shift"], sizes, data.group_shares)

    def challenge(self, number: int) -> Challenge:
        groups, sides = len(self.group_shares), 2 * len(_GAP_SIZES)
        rival, region = divmod(number, 2 * groups + sides)
        if region < groups:
            return Challenge(self.rivals[rival], region)
        if region >= groups + sides:
            return Challenge(self.rivals[rival], region - groups - sides, outside=True)
        size, below = divmod(region - groups, 2)
        return Challenge(self.rivals[rival], 0, -1 if below else 1, float(self.sizes[rival, size]))

    def score(self, data: Dataset, fit: PatchedBlend) -> _Scores:
        look = partial(challenge_sums, fit, self.sizes, data.probabilities, data.scale)
        sums, totals = data.blocks.sum(look)
        groups, tiny = len(self.group_shares), (_ROUNDING * data.scale) ** 2
        sums = np.hstack([sums, sums[:, :1] - sums[:, :groups]]) / data.weight
        score, curvature, variance = np.moveaxis(sums, 2, 0)
        brier, average = totals / data.weight
        live = self._live(curvature, tiny, fit)
        curvature = np.where(live, curvature, np.inf)
        # Never below the noise of the average row: a few rows whose errors happen to be alike
        # would otherwise pass for strong evidence.
        average = max(average, tiny * data.weight / data.labels.effective_rows)
        noise = np.maximum(variance / curvature * data.scale**2, average) / data.weight
        z = self._critical_values(data, live)
        shares = np.concatenate([self.group_shares, np.ones(live.shape[1] - groups)])
        threshold = np.maximum(z**2 * noise, shares * max(_LEAST_GAIN * brier, tiny))
        gain = _gains(score, curvature)
        return _Scores(gain, noise, np.where(live, threshold, np.inf), float(brier))

    def _live(self, curvature: Floats, tiny: float, fit: PatchedBlend) -> NDArray[np.bool_]:
        """The challenges that move some row. A group's outside opens once the group is patched."""
        groups = len(self.group_shares)
        live = (curvature > 1e-12 * curvature[:, :1]) & np.isfinite(self.sizes[:, :1])
        live[:-1] &= curvature[:-1, :1] > tiny
        live[-1, groups:-groups] = False
        live[:, -groups:] &= np.isin(
            range(groups), [p.challenge.group for p in fit.patches.patches]
        )
        return live

    def _critical_values(self, data: Dataset, live: NDArray[np.bool_]) -> Floats:
        """The z that a challenge must reach, by region."""
        groups = len(self.group_shares)
        chance = _FALSE_PATCH_BINARY if data.probabilities else _FALSE_PATCH_REAL
        # A false patch costs about z²/n of the Brier score, which a small sample can ill afford
        # unless a group stands to gain.
        strictness = min(1, data.labels.effective_rows / _AMPLE_ROWS)
        z = np.full(live.shape[1], _critical_z(chance * strictness, live))
        z[1:groups] = _critical_z(chance, live)
        # The blend was a compromise with each patched group, so the rest is due a second look:
        # a few challenges that were not found by searching.
        z[-groups:] = _critical_z(chance, live[:, -groups:])
        return z

    def left(self, scores: _Scores) -> tuple[ChallengesLeft, ...]:
        left = []
        columns = self.rivals, scores.gain, scores.noise, scores.threshold
        for rival, gain, noise, threshold in zip(*columns, strict=True):
            if tried := int(np.isfinite(threshold).sum()):
                top = np.argmax(np.where(np.isfinite(threshold), _rounded(gain / threshold), -1))
                z_values = np.sqrt([gain[top], threshold[top]] / noise[top])
                left.append(ChallengesLeft(rival, tried, *z_values.tolist()))
        return tuple(left)


def contest(
    data: Dataset, fit: PatchedBlend, distances: Floats
) -> tuple[PatchedBlend, tuple[ChallengesLeft, ...], float]:
    """The patched blend, the challenges that are left, and its Brier score.

    `distances` are the root mean squared gaps to the blend of each model and of the mean label.
    """
    every = _Challenges.of(data, distances)
    scores = every.score(data, fit)
    accepted: list[int] = []
    for _ in range(_MOST_ROUNDS):
        if not (shortlist := scores.shortlist()):
            break
        held, before = accepted, scores.brier
        accepted, patches = _play_round(data, fit, every, scores, held, shortlist)
        fit = fit._replace(patches=structs.replace(fit.patches, patches=patches))
        scores = every.score(data, fit)
        if accepted == held and scores.brier > before * (1 - _LEAST_GAIN):
            break
    return fit, every.left(scores), scores.brier


def _play_round(
    data: Dataset,
    fit: PatchedBlend,
    every: _Challenges,
    scores: _Scores,
    held: list[int],
    new: list[int],
) -> tuple[list[int], tuple[Patch, ...]]:
    """Choose among the challenges that are `held` as patches and the `new` ones, and fit them."""
    numbers = list(dict.fromkeys(held + new))
    challenges = [every.challenge(number) for number in numbers]
    sums, moved = data.blocks.sum(partial(gap_products, fit, challenges, _ROUNDING * data.scale))
    gram, score = sums[:-2, :-2] / data.weight, sums[-2, :-2] / data.weight
    chosen = _stepwise(gram, score, scores.threshold.flat[numbers], len(held))
    gram, score, noise = gram[np.ix_(chosen, chosen)], score[chosen], scores.noise.flat[numbers]
    inverse = np.linalg.inv(gram)
    exact = inverse @ score
    z = np.abs(exact) / np.sqrt(inverse.diagonal() * noise[chosen])
    # A prior as wide as each estimate: a patch on its own keeps z² / (z² + 1) of its amount.
    amounts = np.linalg.solve(gram + np.diag(noise[chosen] / exact**2), score)
    columns = amounts.tolist(), (moved[chosen] / data.weight).tolist(), z.tolist()
    patches = tuple(map(Patch, (challenges[place] for place in chosen), *columns))
    return [numbers[place] for place in chosen], patches


def _stepwise(gram: Floats, score: Floats, thresholds: Floats, held: int) -> list[int]:
    """Add and drop challenges, one by one, while that lowers loss + Σ thresholds of the chosen."""
    chosen = list(range(held))
    while True:
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
        amounts, overlap = inverse @ score[chosen], gram[chosen]
        worth = _rounded(amounts / inverse.diagonal() * amounts / thresholds[chosen])
        fresh = gram.diagonal() - np.sum(overlap * (inverse @ overlap), axis=0)
        fresh[fresh <= 1e-5 * gram.diagonal()] = np.inf  # All but a combination of the chosen.
        surplus = _rounded(
            (_gains(score - amounts @ overlap, fresh) - thresholds) / thresholds.min()
        )
        if worth.min(initial=1) < 0.999:  # The margin keeps rounding from undoing a step for ever.
            del chosen[int(np.argmin(worth))]
        elif surplus.max() > 0:
            chosen.append(int(np.argmax(surplus)))
        else:
            return chosen


def _critical_z(chance: float, tried: NDArray[np.bool_]) -> float:
    """Two-sided, with Bonferroni's allowance for the number tried."""
    return NormalDist().inv_cdf(1 - chance / 2 / max(1, int(tried.sum())))


def _gains(scores: Floats, curvatures: Floats) -> Floats:
    """score²/curvature. Where towards one model equals away from another, towards wins."""
    return scores / curvatures * scores * np.where(scores > 0, 1, 1 - 1e-4)


def _rounded(strengths: Floats) -> Floats:
    """To six digits, so that position and not the order of summing decides between equals."""
    return rounded(strengths, 6)
