"""What every estimator shares: scikit-learn's conventions around a fitted model of plain data."""

import inspect
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import polars as pl

from concilia.errors import InputError, NotFittedError
from concilia.inputs.settings import check_whole
from concilia.inputs.table import Table, bind
from concilia.model import replay, storage
from concilia.model.fitted import Model, Record
from concilia.model.small_groups import without_unused_small_groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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


class Estimator(Result, Generic[Record]):
    """Follows scikit-learn's protocol without importing it, which takes over a second."""

    record_type: ClassVar[Any] = None  # That of `model_.record`, to check it when a file is loaded.
    _model: Model[Record]  # Set by `fit` and by `load`; every fitted attribute is a view of it.

    def _fit_model(self, table: Table) -> Model[Record]:
        """The fit itself. A subclass's `fit` only turns its arguments into the table."""
        raise NotImplementedError

    @property
    def model_(self) -> Model[Record]:
        """The fitted result, as plain data."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._model

    @property
    def models_(self) -> tuple[str, ...]:
        """The names of the input columns."""
        return self.model_.inputs.models

    @property
    def family_(self) -> str:
        """The family that the labels were taken for: "binomial", "poisson" or "gaussian"."""
        return self.model_.inputs.family

    def predict(self, P: Any, groups: Any = None) -> Any:
        """Replay the fit on new rows: an array, or a lazy result for a LazyFrame or Dask input."""
        return replay.predict(self.model_, bind(P, groups=groups, like=self.model_.inputs))

    def to_expr(self, columns: Mapping[str, str] | None = None) -> pl.Expr:
        """`predict` as a polars expression, which stays with its row through joins and sorts.

        It is named "prediction", and is a struct if there are several outputs. It reads the columns
        that the fit did; `columns` maps any of those names to others.
        """
        return replay.expression(self.model_, columns or {})

    def explain(self, P: Any, groups: Any = None, *, row: int = 0) -> pl.DataFrame:
        """Each step from one row's input scores to its prediction. The changes add up to it."""
        table = bind(P, groups=groups, like=self.model_.inputs)
        return replay.explain(self.model_, table, check_whole("row", row))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as JSON, which `concilia.load` opens."""
        storage.save(saved_form(self), path)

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


Fittable = TypeVar("Fittable", bound=Estimator[Any])


def fit_table(estimator: Fittable, table: Table) -> Fittable:
    """`fit`, for the package's own callers, which hold a table already."""
    estimator._model = estimator._fit_model(table)
    return estimator


def with_model(estimator: Fittable, model: Model[Any]) -> Fittable:
    """Make the estimator a fitted one, with a model that was fitted or loaded elsewhere."""
    estimator._model = model
    return estimator


def saved_form(estimator: Estimator[Any]) -> storage.Saved:
    # A user's subclass is saved as the class of ours that it extends.
    kind = next(kind for kind in type(estimator).__mro__ if kind.__module__.startswith("concilia."))
    model = without_unused_small_groups(estimator.model_)
    return storage.Saved(kind.__name__, estimator.get_params(deep=False), model)
