"""What every estimator shares: scikit-learn's conventions around a fitted model of plain data."""

import inspect
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import InputError, NotFittedError
from concilia.inputs.schema import Inputs
from concilia.inputs.settings import check_whole
from concilia.inputs.table import bind
from concilia.model.replay import compute, judge_new_rows, prepare, replay

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Step(NamedTuple):
    """One step on the way to a prediction, and the value after it."""

    description: str
    value: float
    output: str = "prediction"


class Model(Struct, frozen=True, dict=True):
    """A fitted result: tuples of numbers and names, saved as they are.

    Kernels do not check indexes, so `__post_init__` must refuse fields that do not fit together.
    """

    inputs: Inputs

    wary: ClassVar[bool] = False  # Whether `fill` checks the scores itself: see `Fill`.

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("prediction",)

    def fill(self, block: Block, out: Floats) -> bool | None:
        """Write each of the `outputs` for the block's rows into a row of `out`."""
        raise NotImplementedError

    def steps(self, row: Block) -> Iterator[Step]:
        """For a block of one row: from an input score to each output, by the code of `fill`."""
        raise NotImplementedError


Fitted = TypeVar("Fitted", bound=Model)


class Result:
    """Prints, plots and shows in a notebook. The report package is imported only then."""

    def plot(self) -> "Figure":
        """The pictures that the report shows for this result, as a matplotlib figure."""
        from concilia.report.display import plot

        return plot(self)

    def __str__(self) -> str:
        from concilia.report.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from concilia.report.display import as_html

        return as_html(self)


class Estimator(Result, Generic[Fitted]):
    """Follows scikit-learn's protocol without importing it, which takes over a second."""

    model_type: ClassVar[type[Model]]
    _model: Fitted  # Set by `fit` and by `load`; every fitted attribute is a view of it.

    @property
    def model_(self) -> Fitted:
        """The fitted result, as plain data."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._model

    @property
    def models_(self) -> tuple[str, ...]:
        """The names of the input columns."""
        return self.model_.inputs.models

    def predict(self, P: Any, groups: Any = None) -> Any:
        """Replay the fit on new rows: an array, or a lazy result for a LazyFrame or Dask input."""
        model = self.model_
        table = bind(P, groups=groups, like=model.inputs)
        return replay(table, model.inputs, model.fill, model.outputs, wary=model.wary)

    def explain(self, P: Any, groups: Any = None, *, row: int = 0) -> pl.DataFrame:
        """Each step from one row's input scores to its prediction. The changes add up to it."""
        model, row = self.model_, check_whole("row", row)
        table = bind(P, groups=groups, like=model.inputs)
        judge_new_rows(table, model.inputs)
        found = table.blocks.sum(
            lambda b: [b.take(np.array([row - b.start]))] if 0 <= row - b.start < b.rows else []
        )
        if not found:
            raise InputError(f"The input has no row {row}, counting from 0.")
        steps = list(model.steps(prepare(table.roles, model.inputs, found[0])[0]))
        exact = compute(table.roles, model.inputs, model.fill, len(model.outputs), found[0])
        by_output = [[step for step in steps if step.output == name] for name in model.outputs]
        for own, (value,) in zip(by_output, exact, strict=True):
            last, bounds = own[-1], model.inputs.bounds
            if not bounds.low <= last.value <= bounds.high:
                own.append(Step(f"clip to {bounds}", value, last.output))
            elif np.isclose(last.value, value, rtol=1e-9):  # Added in another order than by `fill`.
                own[-1] = last._replace(value=value)
        steps = [step for own in by_output for step in own]
        frame = pl.DataFrame(steps, ["step", "value", "output"], orient="row")
        change = pl.col("value") - pl.col("value").shift(fill_value=0.0).over("output")
        columns = ["output"] * (frame["output"].n_unique() > 1)
        return frame.select(*columns, "step", change.alias("change"), "value")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as JSON, which `concilia.load` opens."""
        from concilia.model.storage import save

        save(self, path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        inner = {n: value for n, value in params.items() if deep and hasattr(value, "get_params")}
        return params | {f"{n}__{k}": v for n in inner for k, v in inner[n].get_params().items()}

    def set_params(self, **params: Any) -> Self:
        for key in sorted(params):  # An inner model comes before its own settings.
            if key not in self.get_params():
                raise InputError(f"{type(self).__name__} has no setting {key!r}.")
            name, _, inner = key.partition("__")
            if inner:
                getattr(self, name).set_params(**{inner: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        changed = [
            f"{name}={getattr(self, name)!r}"
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if repr(getattr(self, name)) != repr(parameter.default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))
