"""A fitted consensus as the tables that users read."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from concilia.model.certificate import Claim
from concilia.model.fitted import Model
from concilia.model.steps import Blend, Patches
from concilia.model.steps.patches import rival_name
from concilia.reconcile.consensus.fit import ConsensusRecord

_PATCHES = {"rows": str, "towards": str, "fraction": float, "shift": float, "share": float}


def blend_of(model: Model[Any]) -> Blend:
    return model.steps_of(Blend)[0]


def weights(model: Model[Any], record: ConsensusRecord) -> pl.DataFrame:
    columns = model.inputs.models, blend_of(model).weights, record.input_losses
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
    slack = 1e-9 * min(record.input_losses) + 1e-24 * record.mean_label**2
    for name, loss in zip(model.inputs.models, record.input_losses, strict=True):
        yield Claim("Brier score at most", record.loss, loss, record.loss <= loss + slack, name)
    for left in record.challenges_left:
        claim = f"z of the strongest challenge left, of {left.tried:,} tried, at most"
        rival = rival_name(left.rival, model.inputs)
        yield Claim(claim, left.z, left.threshold, left.z <= left.threshold, rival)
