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

from concilia.data.block import Block
from concilia.data.dataset import Dataset
from concilia.data.kernels import Floats, floats
from concilia.reconcile.blend_sums import products
from concilia.reconcile.contest_patches import (
    Challenge,
    Patch,
    PatchedBlend,
    Rival,
    challenge_sums,
    moved_weights,
)

_GAP_SIZES = np.array([0.0, 1.5])  # In root mean squares of the rival's gap to the blend.
# The chance that a round patches a blend that is right. Real-valued labels may have heavy tails,
# which make a false patch dearer.
_FALSE_PATCH_BINARY, _FALSE_PATCH_REAL = 0.05, 0.01
_LEAST_GAIN = 1e-3  # Of the Brier score, on the challenge's group: less is not worth a patch.
_SHORTLIST = 12
_MOST_ROUNDS = 20
_ROUNDING = 1e-7  # Gaps and errors below this share of the scale count as none.


class Standing(Struct, frozen=True):
    """What is left of one rival's challenges when the contest ends."""

    rival: Rival
    tried: int
    z: float  # Of the one that comes closest to its hurdle.
    hurdle: float


@dataclass(frozen=True)
class _Scores:
    """Of each challenge, as (rivals, regions) arrays in units of the Brier score."""

    gain: Floats  # What patching it alone would gain.
    noise: Floats  # What a challenge with nothing to it gains, on average.
    hurdle: Floats  # What it must gain. Infinite for one that moves no row.
    brier: float  # Before any of them.

    def shortlist(self, accepted: list[int]) -> list[int]:
        strengths = _rounded((self.gain / self.hurdle).ravel())
        strengths[accepted] = 0
        passing = np.flatnonzero(strengths > 1)
        return passing[np.argsort(-strengths[passing], kind="stable")][:_SHORTLIST].tolist()


@dataclass(frozen=True)
class _Field:
    """Every challenge, numbered by rival and then by region, as `challenge_sums` lays them out."""

    rivals: list[Rival]
    sizes: Floats  # (rivals, sizes of gap). Infinite for a rival that does not play.
    group_shares: Floats

    @classmethod
    def of(cls, data: Dataset, distances: Floats) -> "_Field":
        sizes = np.outer([*distances, 0], _GAP_SIZES)
        sizes[:-1][distances <= _ROUNDING * data.scale] = np.inf
        sizes[-1, 1:] = np.inf  # A shift's gap has one size.
        shares = data.group_weights / data.weight if data.inputs.grouping else np.ones(1)
        return cls([*range(len(data.inputs.models)), "mean", "shift"], sizes, shares)

    def challenge(self, number: int) -> Challenge:
        groups = len(self.group_shares)
        rival, region = divmod(number, groups + 2 * len(_GAP_SIZES))
        if region < groups:
            return Challenge(self.rivals[rival], region)
        size, below = divmod(region - groups, 2)
        return Challenge(self.rivals[rival], 0, -1 if below else 1, float(self.sizes[rival, size]))

    def score(self, data: Dataset, fit: PatchedBlend) -> _Scores:
        sums, loss = data.blocks.sum(partial(challenge_sums, fit, self.sizes))
        score, curvature, variance = np.moveaxis(sums / data.weight, 2, 0)
        shares = np.append(self.group_shares, np.ones(2 * len(_GAP_SIZES)))
        units = np.append(np.full(len(self.rivals) - 1, data.scale), 1.0)[:, None]
        live = (curvature > shares * (_ROUNDING * units) ** 2) & np.isfinite(self.sizes[:, :1])
        live[-1, len(self.group_shares) :] = False
        curvature = np.where(live, curvature, np.inf)
        # The sandwich variance, but never below that of the average row: a few rows whose errors
        # happen to be alike would otherwise pass for strong evidence.
        brier, tiny = loss / data.weight, (_ROUNDING * data.scale) ** 2
        average = max(variance[-1, 0], tiny * data.weight / data.labels.effective_rows)
        noise = np.maximum(variance / curvature, average) / data.weight
        chance = _FALSE_PATCH_BINARY if data.probabilities else _FALSE_PATCH_REAL
        z = NormalDist().inv_cdf(1 - chance / 2 / np.count_nonzero(live))
        hurdle = np.maximum(z**2 * noise, shares * max(_LEAST_GAIN * brier, tiny))
        return _Scores(
            _favoured(score) / curvature, noise, np.where(live, hurdle, np.inf), float(brier)
        )

    def standings(self, scores: _Scores) -> tuple[Standing, ...]:
        standings = []
        columns = self.rivals, scores.gain, scores.noise, scores.hurdle
        for rival, gain, noise, hurdle in zip(*columns, strict=True):
            if tried := int(np.isfinite(hurdle).sum()):
                top = np.argmax(np.where(np.isfinite(hurdle), _rounded(gain / hurdle), -1))
                z_values = np.sqrt([gain[top], hurdle[top]] / noise[top])
                standings.append(Standing(rival, tried, *z_values.tolist()))
        return tuple(standings)


def contest(
    data: Dataset, fit: PatchedBlend, distances: Floats
) -> tuple[PatchedBlend, tuple[Standing, ...], float]:
    """The patched blend, the challenges that are left, and its Brier score.

    `distances` are the root mean squared gaps to the blend of each model and of the mean label.
    """
    field = _Field.of(data, distances)
    scores = field.score(data, fit)
    accepted: list[int] = []
    for _ in range(_MOST_ROUNDS):
        if not (shortlist := scores.shortlist(accepted)):
            break
        winners, patches = _play_round(
            data, fit, field, scores, accepted + shortlist, len(accepted)
        )
        if winners == accepted:
            break
        accepted, fit = winners, structs.replace(fit, patches=patches)
        scores = field.score(data, fit)
    return fit, field.standings(scores), scores.brier


def _play_round(
    data: Dataset, fit: PatchedBlend, field: _Field, scores: _Scores, numbers: list[int], held: int
) -> tuple[list[int], tuple[Patch, ...]]:
    """Choose among some challenges, of which the first `held` are patches already, and fit them."""
    challenges = [field.challenge(number) for number in numbers]
    sums, moved = data.blocks.sum(partial(_gap_products, fit, challenges, _ROUNDING * data.scale))
    gram, score = sums[:-2, :-2] / data.weight, sums[-2, :-2] / data.weight
    chosen = _stepwise(gram, score, scores.hurdle.flat[numbers], held)
    gram, score, noise = gram[np.ix_(chosen, chosen)], score[chosen], scores.noise.flat[numbers]
    inverse = np.linalg.inv(gram)
    exact = inverse @ score
    z = np.abs(exact) / np.sqrt(inverse.diagonal() * noise[chosen])
    # A prior as wide as each estimate: a patch on its own keeps z² / (z² + 1) of its amount.
    amounts = np.linalg.solve(gram + np.diag(noise[chosen] / exact**2), score)
    columns = amounts.tolist(), (moved[chosen] / data.weight).tolist(), z.tolist()
    patches = tuple(map(Patch, (challenges[place] for place in chosen), *columns))
    return [numbers[place] for place in chosen], patches


def _gap_products(
    fit: PatchedBlend, challenges: list[Challenge], rounding: float, block: Block
) -> tuple[Floats, Floats]:
    blended, weights = fit.blended(block), block.weights()
    gaps = floats(fit.gaps(block, blended, challenges))
    sums = products(gaps, np.zeros(block.rows), block.labels() - blended, weights).pairs
    least = np.array([0.0 if c.rival == "shift" else rounding for c in challenges])
    return sums, moved_weights(gaps, weights, least)


def _stepwise(gram: Floats, score: Floats, hurdles: Floats, held: int) -> list[int]:
    """Add and drop challenges, one at a time, while that lowers loss + Σ hurdles of the chosen."""
    chosen = list(range(held))
    while True:
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
        amounts, overlap = inverse @ score[chosen], gram[chosen]
        worth = _rounded(amounts**2 / inverse.diagonal() / hurdles[chosen])
        fresh = gram.diagonal() - np.sum(overlap * (inverse @ overlap), axis=0)
        fresh[fresh <= 1e-5 * gram.diagonal()] = np.inf  # All but a combination of the chosen.
        promise = _rounded(_favoured(score - amounts @ overlap) / fresh / hurdles)
        if worth.min(initial=1) < 0.999:  # The margin keeps rounding from undoing a step for ever.
            del chosen[int(np.argmin(worth))]
        elif promise.max() > 1:
            chosen.append(int(np.argmax(promise)))
        else:
            return chosen


def _favoured(scores: Floats) -> Floats:
    """The squares. Moving towards one model may equal moving away from another: prefer towards."""
    return scores**2 * np.where(scores > 0, 1, 1 - 1e-4)


def _rounded(strengths: Floats) -> Floats:
    """To six digits, so that position and not the order of summing decides between equals."""
    mantissas, exponents = np.frexp(strengths)
    return np.ldexp(np.round(mantissas, 6), exponents)
