"""The blend and its patches so far, as the steps that they will be saved as."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.table import PREDICTION
from concilia.model.steps import AnyStep, Blend, Clip, KeepInside, Patches
from concilia.model.steps.base import run
from concilia.model.steps.limits import clip_to
from concilia.model.steps.patches import Challenge
from concilia.stats.bounds import Bounds

_KEPT_DISTANCE = 0.1


class PatchedBlend(NamedTuple):
    blend: Blend
    patches: Patches
    bounds: Bounds
    probabilities: bool

    @property
    def blend_steps(self) -> tuple[AnyStep, ...]:
        if not self.probabilities:
            return self.blend, *clip_to(self.bounds)
        total, average = sum(self.blend.weights), self.blend
        if total:
            average = Blend(weights=tuple(weight / total for weight in self.blend.weights))
        average = structs.replace(average, into="average")
        return self.blend, average, KeepInside(reference="average", share=_KEPT_DISTANCE)

    @property
    def patch_steps(self) -> tuple[AnyStep, ...]:
        if not self.patches.patches:
            return ()
        limit = KeepInside(source="unlimited", reference=PREDICTION, share=_KEPT_DISTANCE)
        clip = Clip(source="unlimited", bounds=self.bounds)
        return structs.replace(
            self.patches, into="unlimited"
        ), limit if self.probabilities else clip

    def values(self, block: Block) -> tuple[Floats, Floats, Floats]:
        """The blend, the patched blend, and that within its limits."""
        blended = run(self.blend_steps, block).read(PREDICTION)
        if not self.patches.patches:
            return blended, blended, blended
        work = run(self.patch_steps, block, {PREDICTION: blended.copy()})
        return blended, work.read("unlimited"), work.read(PREDICTION)

    def gaps(self, block: Block, blended: Floats, challenges: list[Challenge]) -> Floats:
        gaps = np.zeros((len(challenges), block.rows))
        for challenge, gap in zip(challenges, gaps, strict=True):
            self.patches.add_gap(block, blended, challenge, 1.0, gap)
        return gaps
