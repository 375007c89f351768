"""The fit of a consensus on checked rows: the blend, the contest, and the groups' means."""

from functools import partial

import numpy as np
from msgspec import Struct

from concilia.consistency.means.regression import correct_after
from concilia.engine.block import Block
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.inputs.table import PREDICTION
from concilia.model.fitted import Model
from concilia.model.steps import AnyStep, Patches
from concilia.model.steps.base import run
from concilia.reconcile.consensus.blend import Errors, solve_blend
from concilia.reconcile.consensus.contest import ChallengesLeft, contest
from concilia.reconcile.consensus.patched_blend import PatchedBlend

_MOST_GROUP_CHALLENGES = 1_000_000


class ConsensusRecord(Struct, frozen=True):
    """Figures on the fitting rows."""

    input_losses: tuple[float, ...]
    loss: float
    mean_label: float
    challenges_left: tuple[ChallengesLeft, ...]


def fit_consensus(data: Dataset) -> Model[ConsensusRecord]:
    models, groups = len(data.inputs.models), len(data.group_weights)
    if models * groups > _MOST_GROUP_CHALLENGES:
        raise InputError(
            f"{models:,} models in {groups:,} groups make more than {_MOST_GROUP_CHALLENGES:,} "
            "challenges. Use fewer models or group columns, or a lower depth."
        )
    errors = Errors.of(data)
    terms = solve_blend(errors, data.probabilities)
    unpatched = Patches(mean_label=data.labels.mean, patches=())
    blend = PatchedBlend(errors.as_blend(terms), unpatched, data.inputs.bounds, data.probabilities)
    patched, left, loss = contest(data, blend, errors.distances(terms))
    steps = *patched.blend_steps, *patched.patch_steps
    if data.inputs.attributes:
        # Last, because any later patch could undo the groups' consistency.
        correction, scored = correct_after(steps, data)
        loss = float(scored.sum(partial(_loss, correction)) / data.weight)
        steps += correction
    losses = tuple((errors.briers * data.scale**2).tolist())
    return Model(data.inputs, steps, ConsensusRecord(losses, loss, data.labels.mean, left))


def _loss(correction: tuple[AnyStep, ...], block: Block) -> float:
    corrected = run(correction, block, {PREDICTION: block.score(0).copy()}).read(PREDICTION)
    return np.sum(np.square(corrected - block.labels()) * block.weights())
