"""The contest: every input challenges the blend, and the significant challenges become patches.

A round scores every challenge against the current residuals, in one pass. The next takes the
products of the strongest few and of the patches so far, which are then chosen and fitted together,
so that overlapping challenges are not paid twice. Gaps are on the link's scale.

Departures from Algorithm 1. A patch closes a fraction of the gap where Algorithm 1 adds a
constant: it is continuous in the scores, and gains more on new rows. And the contest ends when
the labels have no more to say, where Algorithm 1 ends when the gaps are small.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps.patches import Patch
from concilia.reconcile.consensus.challenges import (
    DIGITS,
    LEAST_GAIN,
    ROUNDING,
    Challenges,
    ChallengesLeft,
    Gains,
    gains_of,
)
from concilia.reconcile.consensus.contest_sums import GapSums, PatchedBlend, gap_sums
from concilia.solvers.newton import Expansion, dense_expansion, minimise
from concilia.stats.bounds import Bounds
from concilia.stats.ties import rounded

_MOST_ROUNDS = 20


class Contested(NamedTuple):
    fit: PatchedBlend
    left: tuple[ChallengesLeft, ...]
    clipped_loss: float


def contest(data: Dataset, fit: PatchedBlend, every: Challenges, least_loss: float) -> Contested:
    gains = every.gains(data, fit, least_loss)
    if gains.shortlist():
        data = data.for_many_passes()
    accepted: list[int] = []
    for _ in range(_MOST_ROUNDS):
        if not (shortlist := gains.shortlist()):
            break
        held, before = accepted, gains.deviance
        accepted, patches = _play_round(data, fit, every, gains, held, shortlist)
        fit = fit._replace(patches=structs.replace(fit.patches, patches=patches))
        gains = every.gains(data, fit, least_loss)
        if accepted == held and gains.deviance > before * (1 - LEAST_GAIN):
            break
    return Contested(fit, every.left(gains), gains.clipped_loss)


def _play_round(
    data: Dataset,
    fit: PatchedBlend,
    every: Challenges,
    gains: Gains,
    held: list[int],
    new: list[int],
) -> tuple[list[int], tuple[Patch, ...]]:
    """Choose among the challenges that are `held` as patches and the `new` ones, and fit them."""
    numbers, unit = np.array(list(dict.fromkeys(held + new))), data.family.unit
    challenges = [every.challenge(number) for number in numbers.tolist()]
    # A shift's amount is in the label's units. Solving in the family's keeps all of one size.
    units = np.array([unit if challenge.rival == "shift" else 1.0 for challenge in challenges])

    def sums_at(places: list[int], amounts: Floats) -> GapSums:
        some, sizes = [challenges[place] for place in places], units[places] / unit
        sums = data.blocks.sum(
            partial(gap_sums, fit, some, amounts * units[places], ROUNDING * unit)
        )
        return sums._replace(
            scores=sums.scores * sizes, products=sums.products * sizes * sizes[:, None]
        )

    so_far = np.zeros(len(numbers))
    so_far[: len(held)] = [patch.amount for patch in fit.patches.patches] / units[: len(held)]
    sums = sums_at(list(range(len(numbers))), so_far)
    score = sums.scores + sums.products @ so_far  # As if there were no patch yet.
    chosen = _stepwise(sums.products, score, gains.threshold.flat[numbers], len(held))
    if not chosen:
        return [], ()
    gram, noise = sums.products[np.ix_(chosen, chosen)], gains.noise.flat[numbers[chosen]]
    inverse = np.linalg.inv(gram)
    exact = inverse @ score[chosen]
    z = np.abs(exact) / np.sqrt(inverse.diagonal() * noise)

    def expand_at(amounts: Floats) -> Expansion:
        return dense_expansion(*sums_at(chosen, amounts)[:3])

    none_dropped = set(range(len(held))) <= set(chosen)
    here = dense_expansion(sums.loss, sums.scores[chosen], gram) if none_dropped else None
    # A prior as wide as each estimate: a patch on its own keeps z² / (z² + 1) of its amount.
    negligible = max(noise.min() / 4, LEAST_GAIN * gains.deviance)
    amounts = (
        minimise(expand_at, so_far[chosen], noise / exact**2, negligible, here) * units[chosen]
    )
    patches = tuple(
        Patch(
            challenges[place],
            float(amount),
            float(sums.moved[place] / data.weight),
            float(evidence),
            Bounds.between(min(sums.ranges.low[place], 0), max(sums.ranges.high[place], 0)),
        )
        for place, amount, evidence in zip(chosen, amounts, z, strict=True)
    )
    return numbers[chosen].tolist(), patches


def _stepwise(gram: Floats, score: Floats, thresholds: Floats, held: int) -> list[int]:
    """Add and drop challenges, one by one, while that lowers loss + Σ thresholds of the chosen."""
    chosen = list(range(held))
    while True:
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
        amounts, overlap = inverse @ score[chosen], gram[chosen]
        worth = rounded(amounts / inverse.diagonal() * amounts / thresholds[chosen], DIGITS)
        fresh = gram.diagonal() - np.sum(overlap * (inverse @ overlap), axis=0)
        fresh[fresh <= 1e-5 * gram.diagonal()] = np.inf  # All but a combination of the chosen.
        surplus = rounded(
            (gains_of(score - amounts @ overlap, fresh) - thresholds) / thresholds.min(), DIGITS
        )
        if worth.min(initial=1) < 0.999:  # The margin keeps rounding from undoing a step for ever.
            del chosen[int(np.argmin(worth))]
        elif surplus.max() > 0:
            chosen.append(int(np.argmax(surplus)))
        else:
            return chosen
