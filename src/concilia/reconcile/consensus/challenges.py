"""Every challenge to the blend: what patching it alone would gain, and what it must gain."""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps.patches import Challenge, Rival
from concilia.reconcile.consensus.contest_sums import PatchedBlend, challenge_sums
from concilia.reconcile.consensus.errors import Mask
from concilia.stats.noise import noise_of_sum
from concilia.stats.ties import rounded

# In root mean squares of the rival's gap to the blend. The mean label tries them all, which
# calibrates the blend. The models try only the first two: more gained nothing on new rows.
_GAP_SIZES = np.array([0.0, 1.5, 0.5, 1.0, 2.5])
# The chance that a round patches a blend that is right: one that may be a true model as it was
# given, and one that the labels have already changed.
FALSE_PATCH_OF_AN_INPUT, FALSE_PATCH_OF_A_FIT = 0.02, 0.1
_AMPLE_ROWS = 2_000
_SHORTLIST = 12
LEAST_GAIN = 1e-3  # Of the deviance, on the challenge's group: less is not worth a patch.
ROUNDING = 1e-7  # Gaps and errors below this share of the family's unit count as none.
DIGITS = 6  # To which gains count as equal, since solving for them loses some.


class ChallengesLeft(Struct, frozen=True):
    """What is left of one rival's challenges when the contest ends."""

    rival: Rival
    tried: int
    z: float  # Of the one that comes closest to its threshold.
    threshold: float


@dataclass(frozen=True)
class Gains:
    """Of each challenge, as (rivals, regions) arrays in units of the deviance."""

    gain: Floats  # What patching it alone would gain.
    noise: Floats  # What a challenge with nothing to it gains, on average.
    threshold: Floats  # What it must gain. Infinite for one that moves no row.
    deviance: float  # Before any of them.
    clipped_loss: float

    def shortlist(self) -> list[int]:
        surplus = rounded((self.gain - self.threshold).ravel() / (self.deviance or 1.0), DIGITS)
        passing = np.flatnonzero(surplus > 0)
        return passing[np.argsort(-surplus[passing], kind="stable")][:_SHORTLIST].tolist()


@dataclass(frozen=True)
class Challenges:
    """Every challenge, numbered by rival and then by region.

    The regions are the groups, the two sides of each size of gap, and the outside of each group.
    """

    rivals: list[Rival]
    sizes: Floats  # (rivals, sizes of gap). Infinite where none is tried.
    false_patch: float
    group_shares: Floats

    @classmethod
    def of(cls, data: Dataset, distances: Floats, false_patch: float) -> "Challenges":
        sizes = np.outer([*distances, 0], _GAP_SIZES)
        sizes[:-1][distances <= ROUNDING * data.family.unit] = np.inf
        sizes[:-2, 2:] = sizes[-1, 1:] = np.inf  # A shift's gap has just one size.
        rivals: list[Rival] = [*range(len(data.inputs.models)), "mean", "shift"]
        return cls(rivals, sizes, false_patch, data.group_shares)

    def challenge(self, number: int) -> Challenge:
        groups, sides = len(self.group_shares), 2 * len(_GAP_SIZES)
        rival, region = divmod(number, 2 * groups + sides)
        if region < groups:
            return Challenge(self.rivals[rival], region)
        if region >= groups + sides:
            return Challenge(self.rivals[rival], region - groups - sides, outside=True)
        size, below = divmod(region - groups, 2)
        return Challenge(self.rivals[rival], 0, -1 if below else 1, float(self.sizes[rival, size]))

    def gains(self, data: Dataset, fit: PatchedBlend, least_loss: float) -> Gains:
        found = data.blocks.sum(partial(challenge_sums, fit, self.sizes))
        groups, sums = len(self.group_shares), found.by_challenge
        sums = np.hstack([sums, sums[:, :1] - sums[:, :groups]])
        sums[:-1] /= data.family.unit ** np.array([1.0, 2, 2, 2])  # A shift's gap has no unit.
        score, curvature, observed, expected = np.moveaxis(sums, 2, 0)
        live = self._live(curvature, fit)
        curvature, tiny = np.where(live, curvature, np.inf), ROUNDING**2 * data.weight
        factors = found.dispersion.factors(score, shifts=-1, right_tailed=data.family.right_tailed)
        noise = noise_of_sum(observed, factors * expected) / curvature
        noise = np.maximum(noise, tiny / data.labels.effective_rows)
        deviance = max(2 * (found.loss - least_loss), 0.0)
        shares = np.concatenate([self.group_shares, np.ones(live.shape[1] - groups)])
        least = shares * max(LEAST_GAIN * deviance, tiny)
        threshold = np.maximum(self._critical_values(data, live) ** 2 * noise, least)
        gain = gains_of(score, curvature)
        return Gains(gain, noise, np.where(live, threshold, np.inf), deviance, found.clipped_loss)

    def _live(self, curvature: Floats, fit: PatchedBlend) -> Mask:
        """The challenges that move some row. A group's outside opens once the group is patched."""
        groups = len(self.group_shares)
        live = (curvature > 1e-12 * curvature[:, :1]) & np.isfinite(self.sizes[:, :1])
        live[:-1] &= curvature[:-1, :1] > ROUNDING**2 * curvature[-1, 0]
        live[-1, groups:-groups] = False
        live[:, -groups:] &= np.isin(
            range(groups), [p.challenge.group for p in fit.patches.patches]
        )
        return live

    def _critical_values(self, data: Dataset, live: Mask) -> Floats:
        """The z that a challenge must reach, by region."""
        groups = len(self.group_shares)
        # A false patch costs about z²/n of the loss, which a small sample can ill afford unless a
        # group stands to gain.
        affordable = min(1, data.labels.effective_rows / _AMPLE_ROWS)
        z = np.full(live.shape[1], _critical_z(FALSE_PATCH_OF_AN_INPUT * affordable, live))
        # The few large groups get as much of the allowance as the many intersections.
        orders = data.grouping.order_of_group
        for order in range(1, orders.max() + 1):
            places = np.flatnonzero(orders == order)
            z[places] = _critical_z(self.false_patch / orders.max(), live[:, places])
        # The blend was a compromise with each patched group, so the rows outside it are tested
        # again. Those few challenges were not found by searching, and so need less evidence.
        z[-groups:] = _critical_z(self.false_patch, live[:, -groups:])
        return z

    def left(self, gains: Gains) -> tuple[ChallengesLeft, ...]:
        left = []
        columns = self.rivals, gains.gain, gains.noise, gains.threshold
        for rival, gain, noise, threshold in zip(*columns, strict=True):
            if tried := int(np.isfinite(threshold).sum()):
                nearness = rounded(gain / threshold, DIGITS)
                top = np.argmax(np.where(np.isfinite(threshold), nearness, -1))
                z_values = np.sqrt([gain[top], threshold[top]] / noise[top])
                left.append(ChallengesLeft(rival, tried, *z_values.tolist()))
        return tuple(left)


def _critical_z(chance: float, tried: Mask) -> float:
    """Two-sided, with Bonferroni's allowance for the number tried."""
    return NormalDist().inv_cdf(1 - chance / 2 / max(1, int(tried.sum())))


def gains_of(scores: Floats, curvatures: Floats) -> Floats:
    """score²/curvature. Where towards one model equals away from another, towards wins."""
    return scores / curvatures * scores * np.where(scores > 0, 1, 1 - 1e-4)
