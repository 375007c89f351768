"""scikit-learn meta-estimators, for those who hold models and features and not predictions."""

from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, assert_all_finite, column_or_1d, get_tags
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted

from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import check
from concilia.inputs.table import bind
from concilia.reconcile.consensus.estimator import Consensus
from concilia.reconcile.pairwise.reconciler import Reconciler

_SETTINGS = ("estimators", "reconciler", "family", "cv", "n_jobs")


class _Reconciled(BaseEstimator):  # type: ignore[misc]
    """What the two share. A subclass says how labels are read and how a member is scored."""

    _method: str  # Of the members, that gives their scores.

    def __init__(
        self, estimators: Any, *, reconciler: Any = None, cv: Any = 5, n_jobs: int | None = None
    ) -> None:
        self.estimators = estimators
        self.reconciler = reconciler
        self.cv = cv
        self.n_jobs = n_jobs

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, cv_groups: Any, exposure: Any = None
    ) -> Self:
        members = self._checked_members()
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        labels, reconciler = self._labels_and_reconciler(y, exposure is not None)
        weights = member_weights = None if sample_weight is None else np.asarray(sample_weight)
        if exposure is not None:
            y, member_weights = _rates_and_weights(labels, weights, exposure)
        fitted = Bunch(
            **{n: clone(m).fit(X, y, **_weighted(m, member_weights)) for n, m in members}
        )
        unseen = self._unseen_scores(fitted, X, y, member_weights, cv_groups)
        self.reconciler_ = reconciler.fit(unseen, labels, sample_weight=weights, exposure=exposure)
        self.named_estimators_, self.estimators_ = fitted, list(fitted.values())
        return self

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return self.estimators_[0].n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        check_is_fitted(self)
        return self.estimators_[0].feature_names_in_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member as NAME and its settings as NAME__SETTING."""
        params = super().get_params(deep)
        for name, member in self._members() if deep else ():
            params[name] = member
            params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        self.estimators = params.pop("estimators", self.estimators)
        if any(name in params for name, _ in self._members()):
            self.estimators = [(name, params.pop(name, old)) for name, old in self._members()]
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "reconciler_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = [get_tags(member).input_tags for _, member in self._members()]
        tags.input_tags.allow_nan = all(inputs.allow_nan for inputs in accepted)
        tags.input_tags.sparse = all(inputs.sparse for inputs in accepted)
        return tags

    def _members(self) -> list[tuple[str, Any]]:
        """The well-formed members. Settings may hold anything until `fit` checks them."""
        given = self.estimators if isinstance(self.estimators, list | tuple) else ()
        named = [
            item if isinstance(item, list | tuple) else (f"model_{place}", item)
            for place, item in enumerate(given)
        ]
        return [(n[0], n[1]) for n in named if len(n) == 2 and hasattr(n[1], "get_params")]

    def _checked_members(self) -> list[tuple[str, Any]]:
        members = self._members()
        if len(members) < 2 or len(members) != len(self.estimators):
            raise InputError("estimators must list two or more estimators or (name, estimator).")
        names = [name for name, _ in members]
        for name, member in members:
            if not isinstance(name, str) or "__" in name or [*names, *_SETTINGS].count(name) > 1:
                raise InputError(
                    f"The name {name!r} cannot be used: names are text, differ from each other "
                    f"and from {', '.join(_SETTINGS)}, and hold no double underscore."
                )
            if not hasattr(member, self._method):
                hint = " Wrap it in CalibratedClassifierCV." if is_classifier(member) else ""
                raise InputError(f"The estimator {name!r} has no {self._method}.{hint}")
        return members

    def _unseen_scores(
        self, fitted: Bunch, X: Any, y: Any, weights: Any, cv_groups: Any
    ) -> dict[str, Floats]:
        """A frozen member's own scores; for any other, those of clones fitted on other folds."""
        scores, folds = {}, None
        for name, member in fitted.items():
            if isinstance(member, FrozenEstimator):
                predictions = getattr(member, self._method)(X)
            else:
                folds = folds or list(
                    check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, cv_groups)
                )
                predictions = cross_val_predict(
                    _Probabilities(member, self.classes_) if is_classifier(self) else member,
                    X,
                    y,
                    cv=folds,
                    n_jobs=self.n_jobs,
                    params=_weighted(member, weights),
                )
            scores[name] = self._score(name, member, predictions)
        return scores

    def _reconciled(self, X: Any) -> Floats:
        check_is_fitted(self)
        scores = {
            name: self._score(name, member, getattr(member, self._method)(X))
            for name, member in self.named_estimators_.items()
        }
        return self.reconciler_.predict(scores)

    def _new_reconciler(self) -> Any:
        if not isinstance(self.reconciler, Consensus | Reconciler | None):
            raise InputError("reconciler must be a Consensus or a Reconciler.")
        return Consensus() if self.reconciler is None else clone(self.reconciler)

    def _labels_and_reconciler(self, y: Any, exposed: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def _score(self, name: str, member: Any, predictions: Any) -> Floats:
        raise NotImplementedError


def _rates_and_weights(totals: Floats, weights: Any, exposure: Any) -> tuple[Floats, Floats]:
    """Checked as for any fit, before a member sees them."""
    table = bind(np.zeros(len(totals)), totals, sample_weight=weights, exposure=exposure)
    blocks = check(table, family="gaussian").blocks.sum(lambda block: [block])
    rates, weights = np.hstack([(block.labels(), block.weights()) for block in blocks])
    return rates, weights


class _Probabilities(BaseEstimator):  # type: ignore[misc]
    """A classifier whose `predict` gives its probability of each of the `classes`.

    Asked for `predict_proba`, `cross_val_predict` recodes the labels as 0 and 1. A setting that
    names a class, such as `class_weight`, would then mean another class, or none.
    """

    def __init__(self, member: Any, classes: Any) -> None:
        self.member = member
        self.classes = classes

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.member.fit(X, y, **params)  # It is a clone of this fold's own.
        return self

    def predict(self, X: Any) -> Floats:
        # A fold may lack a class.
        return self.member.predict_proba(X) @ np.equal.outer(self.member.classes_, self.classes)

    def get_metadata_routing(self) -> Any:
        return self.member.get_metadata_routing()

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.member)


def _weighted(member: Any, weights: Any) -> dict[str, Any]:
    """The argument that gives a member its weights. A pipeline's go to its last step."""
    prefix = ""
    while isinstance(member, Pipeline):
        prefix, member = f"{prefix}{member.steps[-1][0]}__", member.steps[-1][1]
    if weights is None:
        return {}
    arguments = signature(member.fit).parameters
    if "sample_weight" not in arguments and all(
        a.kind != a.VAR_KEYWORD for a in arguments.values()
    ):
        raise InputError(
            f"{type(member).__name__} takes no weights, so it cannot be fitted with a "
            "`sample_weight` or an `exposure`. Fit it yourself, and wrap it in FrozenEstimator."
        )
    return {f"{prefix}sample_weight": weights}


class ReconciledClassifier(ClassifierMixin, _Reconciled):  # type: ignore[misc]
    """One probability from several binary classifiers, by `Consensus`.

    The reconciler learns from predictions for rows that the members did not train on. Members are
    cloned and predicted out of fold, then fitted on all rows. A member in a `FrozenEstimator` is
    used as it is, so give `fit` rows that it has not seen.

    Parameters
    ----------
    estimators : two or more classifiers with `predict_proba`, bare or as (name, classifier).
    reconciler : an unfitted `Consensus` (the default) or `Reconciler`. Fitted, it is `reconciler_`.
    cv : the folds, as for `cross_val_predict`.
    n_jobs : how many folds are fitted at once.

    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = [[row] for row in range(20)], ["no"] * 10 + ["yes"] * 10
    >>> model = ReconciledClassifier([("linear", LogisticRegression()), ("bayes", GaussianNB())])
    >>> model.fit(X, y).predict([[2], [17]]).tolist()
    ['no', 'yes']
    """

    _method = "predict_proba"

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, cv_groups: Any = None) -> Self:
        """Fit the reconciler on predictions for unseen rows, then each member on all rows.

        `cv_groups` goes to a splitter such as `GroupKFold`.
        """
        return self._fit(X, y, sample_weight, cv_groups)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, as (rows, 2)."""
        positive = self._reconciled(X)
        return np.column_stack([1 - positive, positive])

    def predict(self, X: Any) -> Any:
        """The more probable class."""
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _labels_and_reconciler(self, y: Any, exposed: bool) -> tuple[Any, Any]:
        check_classification_targets(y)
        classes = unique_labels(y)
        if len(classes) != 2:
            count = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
            raise InputError(f"Only binary classification is supported. The labels have {count}.")
        self.classes_ = classes
        return y == classes[1], self._new_reconciler().set_params(pos_label=None)

    def _score(self, name: str, member: Any, predictions: Any) -> Floats:
        if not np.array_equal(member.classes_, self.classes_):
            raise InputError(
                f"The estimator {name!r} has the classes {np.asarray(member.classes_).tolist()}, "
                f"but the labels have {self.classes_.tolist()}."
            )
        # A forest's average of ones can exceed one by a rounding error.
        return np.clip(predictions[:, 1], 0, 1)


class ReconciledRegressor(RegressorMixin, _Reconciled):  # type: ignore[misc]
    """One prediction from several regressors. It works as `ReconciledClassifier` does.

    `family` is the reconciler's: "binomial", "poisson", "gaussian", or chosen from the data.

    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = [[row] for row in range(20)], [3 * row for row in range(20)]
    >>> model = ReconciledRegressor([LinearRegression(), DummyRegressor()]).fit(X, y)
    >>> model.predict([[30]]).round(6).tolist()
    [90.0]
    """

    _method = "predict"

    def __init__(
        self,
        estimators: Any,
        *,
        reconciler: Any = None,
        family: str = "auto",
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(estimators, reconciler=reconciler, cv=cv, n_jobs=n_jobs)
        self.family = family

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        exposure: Any = None,
        cv_groups: Any = None,
    ) -> Self:
        """With an `exposure`, `y` is a total over it. The members then learn the rate, with the
        exposure as a weight, and `predict` gives rates.
        """
        if exposure is not None and not np.asarray(exposure).ndim:
            raise InputError(f"exposure must have a value for each row, and not be {exposure!r}.")
        return self._fit(
            X, y, sample_weight, cv_groups, None if exposure is None else np.asarray(exposure)
        )

    @property
    def family_(self) -> str:
        check_is_fitted(self)
        return self.reconciler_.family_

    def predict(self, X: Any) -> Floats:
        return self._reconciled(X)

    def _labels_and_reconciler(self, y: Any, exposed: bool) -> tuple[Any, Any]:
        reconciler = self._new_reconciler()
        y = y.astype(np.float64)
        if self.family != "auto":
            reconciler.set_params(family=self.family)
        # Bounds say that whole numbers are not classes, and that a member may predict any number.
        if reconciler.bounds is None:
            fractions = reconciler.family in ("auto", "binomial") and y.min() >= 0 and y.max() <= 1
            low = 0 if y.min() >= 0 else -np.inf
            reconciler.set_params(bounds=(low, 1 if fractions and not exposed else np.inf))
        return y, reconciler

    def _score(self, name: str, member: Any, predictions: Any) -> Floats:
        return column_or_1d(predictions)
