"""A fitted consensus as the tables that users read."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from concilia.model.certificate import Claim
from concilia.model.fitted import Model
from concilia.model.steps import Blend, LogPool, Patches
from concilia.model.steps.patches import rival_name
from concilia.reconcile.consensus.fit import ConsensusRecord

_PATCHES = {"rows": str, "towards": str, "fraction": float, "shift": float, "share": float}


def weights_and_intercept(model: Model[Any]) -> tuple[list[float], float]:
    """Each model's weight. In a log pool that is its own, plus its part of the linear blend's."""
    blend, pools = model.steps_of(Blend)[0], model.steps_of(LogPool)
    if not pools:
        return list(blend.weights), blend.intercept
    *own, of_the_blend = pools[0].weights
    both = zip(own, blend.weights, strict=True)
    return [weight + of_the_blend * part for weight, part in both], pools[0].intercept


def weights(model: Model[Any], record: ConsensusRecord) -> pl.DataFrame:
    columns = model.inputs.models, weights_and_intercept(model)[0], record.input_briers
    return pl.DataFrame(columns, {"model": str, "weight": float, "brier": float}, orient="col")


def patches(model: Model[Any]) -> pl.DataFrame:
    rows = []
    for patch in (patch for step in model.steps_of(Patches) for patch in step.patches):
        rival, amount = patch.challenge.rival, patch.amount
        towards = rival_name(rival, model.inputs)
        move = (None, None, amount) if rival == "shift" else (towards, amount, None)
        rows.append((patch.challenge.describe_rows(model.inputs), *move, patch.share, patch.z))
    return pl.DataFrame(rows, _PATCHES | {"z": float}, orient="row")


def claims(model: Model[Any], record: ConsensusRecord) -> Iterator[Claim]:
    for name, loss in zip(model.inputs.models, record.input_losses, strict=True):
        bound = loss + record.slack
        yield Claim(f"{record.loss_name} at most", record.loss, bound, record.loss <= bound, name)
    for left in record.challenges_left:
        claim = f"z of the strongest challenge left, of {left.tried:,} tried, at most"
        rival = rival_name(left.rival, model.inputs)
        yield Claim(claim, left.z, left.threshold, left.z <= left.threshold, rival)
