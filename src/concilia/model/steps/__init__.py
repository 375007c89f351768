"""The kinds of step that a fitted model is made of. docs/format.md defines each one's fields."""

from concilia.model.steps.blend import Blend as Blend
from concilia.model.steps.blend import LogPool as LogPool
from concilia.model.steps.curves import Curves as Curves
from concilia.model.steps.interval import Interval as Interval
from concilia.model.steps.limits import Clip as Clip
from concilia.model.steps.limits import KeepInside as KeepInside
from concilia.model.steps.limits import Snap as Snap
from concilia.model.steps.pair import PairPatches as PairPatches
from concilia.model.steps.patches import Patches as Patches
from concilia.model.steps.scores import ClipScores as ClipScores
from concilia.model.steps.scores import ToProbabilities as ToProbabilities
from concilia.model.steps.shifts import Shifts as Shifts
from concilia.model.steps.shifts import ShiftsInTurn as ShiftsInTurn

AnyStep = (
    Blend
    | Clip
    | ClipScores
    | Curves
    | Interval
    | KeepInside
    | LogPool
    | PairPatches
    | Patches
    | Shifts
    | ShiftsInTurn
    | Snap
    | ToProbabilities
)
