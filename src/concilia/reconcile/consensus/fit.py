"""The fit of a consensus on checked rows: the blend, the contest, and the groups' means."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from concilia.consistency.means.regression import at_positions, shifted_terms, shrunk_shifts
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.model.fitted import Model
from concilia.model.steps import AnyStep, LogPool, Patches, Shifts
from concilia.model.steps.limits import clip_to
from concilia.model.steps.shifts import total_by_cell
from concilia.reconcile.consensus.challenges import (
    FALSE_PATCH_OF_A_FIT,
    FALSE_PATCH_OF_AN_INPUT,
    Challenges,
    ChallengesLeft,
)
from concilia.reconcile.consensus.contest import contest
from concilia.reconcile.consensus.contest_sums import PatchedBlend
from concilia.reconcile.consensus.errors import Weights
from concilia.reconcile.consensus.linear_blend import LinearBlend
from concilia.reconcile.consensus.log_pool import fit_log_pool, typical_label
from concilia.reconcile.selection import brier_scores
from concilia.solvers.scores import as_probabilities, off_the_ends
from concilia.stats.bounds import Bounds
from concilia.stats.families import Family
from concilia.stats.links import link_of, to_link

_MOST_GROUP_CHALLENGES = 1_000_000


class ConsensusRecord(Struct, frozen=True):
    """Figures on the fitting rows."""

    loss_name: str
    loss: float
    input_losses: tuple[float, ...]
    slack: float  # By how much the loss may exceed an input's.
    input_briers: tuple[float, ...]
    mean_label: float
    challenges_left: tuple[ChallengesLeft, ...]


class _Blended(NamedTuple):
    steps: tuple[AnyStep, ...]
    data: Dataset  # Its scores are the columns of `weights`, on the link's scale.
    weights: Weights
    may_be_true: bool  # Whether the labels have not yet shown the best inputs to be wrong.
    distances: Floats  # The root mean squared gaps to the blend of each model, and of the mean.
    input_losses: Floats  # As they are reported.
    input_briers: Floats | None  # If the blend found them on its way.
    least_loss: float = 0.0
    slack: float = 0.0


def fit_consensus(data: Dataset) -> Model[ConsensusRecord]:
    models, groups = len(data.inputs.models), len(data.group_weights)
    if models * groups > _MOST_GROUP_CHALLENGES:
        raise InputError(
            f"{models:,} models in {groups:,} groups make more than {_MOST_GROUP_CHALLENGES:,} "
            "challenges. Use fewer models or group columns, or a lower depth."
        )
    family, mean_label = data.family, typical_label(data)
    given = as_probabilities(data)
    steps, data = off_the_ends(given)
    blended = _blend_linearly(data) if family.link == "identity" else _blend_on_the_link(data)
    unpatched = Patches(mean_label=link_of(family.link, mean_label), patches=())
    start = PatchedBlend(family, blended.weights.as_step(), unpatched)
    false_patch = FALSE_PATCH_OF_AN_INPUT if blended.may_be_true else FALSE_PATCH_OF_A_FIT
    challenges = Challenges.of(blended.data, blended.distances, false_patch)
    fit, left, loss = contest(blended.data, start, challenges, blended.least_loss)
    steps += blended.steps
    if fit.patches.patches:
        steps += (structs.replace(fit.patches, link=family.link, mean_label=mean_label),)
    if data.inputs.attributes:
        # Last, because any later patch could undo the groups' consistency.
        patched = at_positions(blended.data, fit.positions)
        if (shifts := shrunk_shifts(patched)).shifts:
            loss = patched.blocks.sum(partial(_loss_after, family, shifts))
            steps += (shifts,)
    briers = blended.input_briers if data is given.data else None
    rounding = 1e-8 * blended.input_losses.min() + family.reported(1e-14, 0.0)
    record = ConsensusRecord(
        loss_name=family.loss.name,
        loss=float(family.reported(loss, blended.least_loss) / data.weight),
        input_losses=tuple(blended.input_losses.tolist()),
        slack=float(blended.slack + rounding),
        input_briers=tuple((brier_scores(given.data) if briers is None else briers).tolist()),
        mean_label=data.labels.mean,
        challenges_left=left,
    )
    return Model(data.inputs, (*steps, *clip_to(family.clip)), record)


def _blend_linearly(data: Dataset) -> _Blended:
    linear = LinearBlend.of(data)
    # A difference, such as a treatment's effect, is often the same for everyone.
    terms, peers_agree, slack = (
        linear.stack_or_constant() if data.inputs.target == "difference" else linear.stack()
    )
    weights, squares = linear.errors.as_weights(terms), linear.errors.squares * data.scale**2
    spans = tuple(map(Bounds.between, data.score_ranges.low, data.score_ranges.high))
    step = structs.replace(weights.as_step(), spans=spans)
    return _Blended(
        (step,),
        data,
        weights,
        peers_agree,
        linear.errors.distances(terms),
        squares,
        squares,
        slack=slack * data.scale**2,
    )


def _blend_on_the_link(data: Dataset) -> _Blended:
    family, linear, ranges = data.family, LinearBlend.of(data), data.score_ranges
    mixture = linear.mixture()
    mean = linear.errors.mean_label + data.scale * mixture.terms @ linear.errors.products[-1]
    fit = fit_log_pool(data, mixture, float(np.clip(mean, ranges.low.min(), ranges.high.max())))
    steps: tuple[AnyStep, ...] = (mixture.as_pool(),)
    if fit.blend.intercept or fit.blend.weights[-1] != 1:
        spans = map(
            Bounds.between, *(to_link(family.link, ends) for ends in (ranges.low, ranges.high))
        )
        log_pool = LogPool(
            link=family.link,
            weights=tuple(fit.blend.weights.tolist()),
            intercept=float(fit.blend.intercept),
            spans=(*spans, Bounds.between(fit.pool_span.low, fit.pool_span.high)),
        )
        steps += (log_pool,)
    *to_models, _, to_centre = fit.errors.distances(fit.errors.as_terms(fit.blend))
    to_mean = math.hypot(
        to_centre, fit.errors.mean_label - link_of(family.link, typical_label(data))
    )
    losses = np.array([family.reported(loss, fit.least_loss) for loss in fit.input_losses])
    # The least-squares pass has the squared errors, unless it weighted the rows.
    briers = linear.errors.squares * data.scale**2 if data.probabilities else None
    distances = np.array([*to_models, to_mean if to_centre else 0.0])
    return _Blended(
        steps,
        fit.data,
        fit.blend,
        mixture.peers_agree and len(steps) == 1,
        distances,
        losses / data.weight,
        briers,
        fit.least_loss,
        family.reported(fit.slack, 0.0) / data.weight,
    )


def _loss_after(family: Family, shifts: Shifts, block: Block) -> float:
    return shifted_terms(family, total_by_cell(shifts.shifts, block.cells), block).clipped_loss
