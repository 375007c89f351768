"""What the four calibrators share: they always have groups, if only everyone."""

from typing import TypeVar

from concilia.groups.grouping import Grouping
from concilia.model.estimator import Estimator, Model


class GroupModel(Model, frozen=True):
    @property
    def grouping(self) -> Grouping:
        assert self.inputs.grouping is not None
        return self.inputs.grouping


Fitted = TypeVar("Fitted", bound=GroupModel)


class GroupCalibrator(Estimator[Fitted]):
    @property
    def groups_(self) -> tuple[str, ...]:
        """The names of all the groups, corrected or not."""
        return self.model_.grouping.names
