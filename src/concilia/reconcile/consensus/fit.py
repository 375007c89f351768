"""The fitted consensus, as plain data, and its fit on checked rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from concilia.consistency.means.regression import GroupShifts, shrunk_correction
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.inputs.schema import Inputs
from concilia.model.estimator import Model, Step
from concilia.reconcile.consensus.blend import Errors, solve_blend
from concilia.reconcile.consensus.contest import Standing, contest
from concilia.reconcile.consensus.contest_patches import Challenge, PatchedBlend, Rival

_DOUBT = 0.1
_MOST_GROUP_CHALLENGES = 1_000_000

_PATCHES = {"rows": str, "towards": str, "fraction": float, "shift": float, "share": float}
_CERTIFICATE = {"model": str, "claim": str, "measured": float, "bound": float, "holds": bool}


class Settlement(Model, frozen=True):
    """The blend, its patches and, with groups, the correction of their means."""

    patched: PatchedBlend
    correction: GroupShifts | None
    briers: tuple[float, ...]  # Of each input, on the fitting rows.
    brier: float
    standings: tuple[Standing, ...]

    def __post_init__(self) -> None:
        models = len(self.inputs.models)
        challenges = [patch.challenge for patch in self.patched.patches]
        rivals = [c.rival for c in challenges] + [s.rival for s in self.standings]
        if not len(self.patched.blend.weights) == len(self.briers) == models:
            raise ValueError("the weights do not match the models")
        if not all(isinstance(rival, str) or 0 <= rival < models for rival in rivals):
            raise ValueError("the patches do not match the models")
        if not all(0 <= challenge.group < len(self.groups) for challenge in challenges):
            raise ValueError("the patches do not match the groups")
        if self.correction is not None:
            self.correction.check(self.inputs.grouping)

    @property
    def groups(self) -> tuple[str, ...]:
        return self.inputs.grouping.names if self.inputs.grouping else ("everyone",)

    def fill(self, block: Block, out: Floats) -> None:
        scores = self.patched.apply(block)
        out[0] = scores if self.correction is None else self.correction.apply(scores, block)

    def steps(self, row: Block) -> Iterator[Step]:
        fit, value = self.patched, 0.0
        for model, weight in enumerate(fit.blend.weights):
            if weight:
                value += weight * row.score(model)[0]
                yield Step(f"{weight:.3g} × score of {self.inputs.models[model]}", value)
        if fit.blend.intercept or not any(fit.blend.weights):
            yield Step("intercept", value := value + fit.blend.intercept)
        blended, patched = fit.blended(row), fit.apply(row)[0]
        yield from self._clip(value, blended[0])
        value = blended[0]
        gaps = fit.gaps(row, blended, [patch.challenge for patch in fit.patches])[:, 0]
        for patch, gap in zip(fit.patches, gaps, strict=True):
            if gap:
                rival, value = patch.challenge.rival, value + patch.amount * gap
                way = "towards" if patch.amount > 0 else "away from"
                move = "shift" if rival == "shift" else f"{way} {self._name(rival)}"
                yield Step(f"{self._rows(patch.challenge)}: {move}", value)
        yield from self._clip(value, patched)
        if self.correction is not None and self.inputs.grouping is not None:
            yield from self.correction.steps(patched, row, self.inputs.grouping)

    def weights(self) -> pl.DataFrame:
        columns = self.inputs.models, self.patched.blend.weights, self.briers
        return pl.DataFrame(columns, {"model": str, "weight": float, "brier": float}, orient="col")

    def patches(self) -> pl.DataFrame:
        rows = []
        for patch in self.patched.patches:
            rival, amount = patch.challenge.rival, patch.amount
            move = (None, None, amount) if rival == "shift" else (self._name(rival), amount, None)
            rows.append((self._rows(patch.challenge), *move, patch.share, patch.z))
        return pl.DataFrame(rows, _PATCHES | {"z": float}, orient="row")

    def corrections(self) -> pl.DataFrame:
        return correction_table(self.correction, self.inputs)

    def certificate(self) -> pl.DataFrame:
        slack = 1e-9 * min(self.briers) + 1e-24 * self.patched.mean_label**2
        rows = [
            (name, "Brier score at most", self.brier, brier, self.brier <= brier + slack)
            for name, brier in zip(self.inputs.models, self.briers, strict=True)
        ]
        for left in self.standings:
            claim = f"z of the strongest challenge left, of {left.tried:,} tried, at most"
            rows.append((self._name(left.rival), claim, left.z, left.hurdle, left.z <= left.hurdle))
        return pl.DataFrame(rows, _CERTIFICATE, orient="row")

    def _clip(self, value: float, clipped: float) -> Iterator[Step]:
        if not math.isclose(value, clipped, rel_tol=1e-12):
            verb = "keep inside" if self.patched.doubt else "clip to"
            yield Step(f"{verb} {self.patched.bounds}", clipped)

    def _name(self, rival: Rival) -> str:
        if isinstance(rival, int):
            return self.inputs.models[rival]
        return "the mean label" if rival == "mean" else "a shift"

    def _rows(self, challenge: Challenge) -> str:
        if not challenge.side:
            return "all but " * challenge.outside + self.groups[challenge.group]
        side = "above" if challenge.side > 0 else "below"
        size = f" by over {challenge.beyond:.3g}" if challenge.beyond else ""
        return f"{self._name(challenge.rival)} {side} the blend{size}"


def correction_table(correction: GroupShifts | None, inputs: Inputs) -> pl.DataFrame:
    if correction is None or inputs.grouping is None:
        return pl.DataFrame(schema={"group": str, "share": float, "shift": float})
    return correction.table(inputs.grouping)


def fit_consensus(data: Dataset) -> Settlement:
    """Blend, contest and, if `data` has group columns, correct the groups' means."""
    models, groups = len(data.inputs.models), len(data.group_weights)
    if models * groups > _MOST_GROUP_CHALLENGES:
        raise InputError(
            f"{models:,} models in {groups:,} groups make more than {_MOST_GROUP_CHALLENGES:,} "
            "challenges. Use fewer models or group columns, or a lower depth."
        )
    errors = Errors.of(data)
    terms = solve_blend(errors, data.probabilities)
    doubt = _DOUBT * data.probabilities
    blend = PatchedBlend(errors.as_blend(terms), data.inputs.bounds, data.labels.mean, doubt=doubt)
    patched, standings, brier = contest(data, blend, errors.distances(terms))
    correction = None
    if data.inputs.attributes:
        # Last, because any later patch could undo the groups' consistency.
        scored, _ = data.blocks.filter(partial(_scored, patched))
        correction = shrunk_correction(replace(data, blocks=scored))
        brier = float(scored.sum(partial(_loss, correction)) / data.weight)
    briers = tuple((errors.briers * data.scale**2).tolist())
    return Settlement(data.inputs, patched, correction, briers, brier, standings)


def _scored(patched: PatchedBlend, block: Block) -> tuple[Block, None]:
    return block.replace(raw_scores=[patched.apply(block)]), None


def _loss(correction: GroupShifts, block: Block) -> float:
    errors = correction.apply(block.score(0), block) - block.labels()
    return np.sum(errors * errors * block.weights())
