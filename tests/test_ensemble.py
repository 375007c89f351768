import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import concilia as cc

WEIGHTS_ARE_NOT_COUNTS = (
    "Repeating a row changes the folds, and adds evidence that a survey weight does not add."
)
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": WEIGHTS_ARE_NOT_COUNTS,
    "check_sample_weight_equivalence_on_sparse_data": WEIGHTS_ARE_NOT_COUNTS,
}


def classifiers():
    return [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier(random_state=0))]


def regressors():
    return [("linear", Ridge()), ("tree", DecisionTreeRegressor(random_state=0))]


@pytest.fixture
def rows():
    return make_classification(300, 6, flip_y=0.2, random_state=0)


@pytest.mark.parametrize(
    "model",
    [cc.ReconciledClassifier(classifiers(), cv=2), cc.ReconciledRegressor(regressors(), cv=2)],
    ids=["classifier", "regressor"],
)
def test_estimator_checks(model):
    results = check_estimator(model, expected_failed_checks=CANNOT_APPLY, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize("classes", [(1, 2), ("no", "yes"), (-1, 0), (False, True)])
def test_a_class_weight_means_the_same_class_in_the_folds(rows, classes):
    def probabilities(negative, positive):
        weighted = LogisticRegression(class_weight={negative: 1, positive: 9})
        model = cc.ReconciledClassifier([make_pipeline(StandardScaler(), weighted), GaussianNB()])
        return model.fit(X, np.where(y, positive, negative)).predict_proba(X)

    X, y = rows
    np.testing.assert_allclose(probabilities(*classes), probabilities(0, 1))


def test_members_are_judged_out_of_fold(rows):
    X, y = rows
    model = cc.ReconciledClassifier(classifiers()).fit(X, y)
    unseen = {
        name: cross_val_predict(member, X, y, method="predict_proba")[:, 1]
        for name, member in classifiers()
    }
    seen = {name: member.fit(X, y).predict_proba(X)[:, 1] for name, member in classifiers()}
    expected = cc.Consensus().fit(unseen, y).predict(seen)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected)
    linear, tree = model.reconciler_.weights_["weight"]
    assert linear > tree  # The tree is perfect on the rows that it trained on.


def test_frozen_members_are_used_as_they_are(rows):
    X, y = rows
    fitted = {name: member.fit(X[:150], y[:150]) for name, member in classifiers()}
    scores = {name: member.predict_proba(X[150:])[:, 1] for name, member in fitted.items()}
    frozen = [(name, FrozenEstimator(member)) for name, member in fitted.items()]
    model = cc.ReconciledClassifier(frozen, cv=1000).fit(X[150:], y[150:])
    expected = cc.Consensus().fit(scores, y[150:]).predict(scores)
    np.testing.assert_allclose(model.predict_proba(X[150:])[:, 1], expected)


def test_frozen_and_unfitted_members_mix_and_take_weights(rows):
    X, y = rows
    weights = np.where(y[150:], 4.0, 1.0)
    frozen = FrozenEstimator(GaussianNB().fit(X[:150], y[:150]))
    model = cc.ReconciledClassifier([frozen, LogisticRegression()])
    plain = model.fit(X[150:], y[150:]).predict_proba(X)[:, 1].mean()
    assert (
        model.fit(X[150:], y[150:], sample_weight=weights).predict_proba(X)[:, 1].mean()
        > plain + 0.1
    )


def test_grid_search_through_a_pipeline(rows):
    X, y = rows
    pipeline = make_pipeline(StandardScaler(), cc.ReconciledClassifier(classifiers(), cv=3))
    grid = {
        "reconciledclassifier__linear__C": [1e-9, 1.0],
        "reconciledclassifier__tree": [GaussianNB()],
        "reconciledclassifier__reconciler": [cc.Consensus(), cc.Reconciler()],
    }
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_brier_score", error_score="raise")
    best = search.fit(X, y).best_estimator_[-1]
    assert len(set(search.cv_results_["mean_test_score"])) == 4
    assert search.best_params_["reconciledclassifier__linear__C"] == best.named_estimators_.linear.C
    assert isinstance(best.named_estimators_.tree, GaussianNB)


def test_frames_with_text_reach_the_members_untouched(rows):
    X, y = rows
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(y, "a", "b")}, index=np.arange(300) + 7)
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    members = [(name, make_pipeline(encode, member)) for name, member in classifiers()]
    labels = pd.Series(np.where(y, "good", "bad"), index=frame.index)
    model = cc.ReconciledClassifier(members).fit(frame, labels)
    assert model.score(frame, labels) == 1
    assert model.feature_names_in_.tolist() == ["size", "kind"]


def test_regressor_reads_whole_numbers_as_quantities():
    X, y = make_regression(200, 3, noise=5, random_state=0)
    folds = KFold(3, shuffle=True, random_state=0)
    model = cc.ReconciledRegressor([LinearRegression(), Ridge(50)], cv=folds)
    assert model.fit(X, np.where(y > 0, 7, 3)).score(X, np.where(y > 0, 7, 3)) > 0.5


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([LogisticRegression()], "two or more"),
        ([LogisticRegression(), GaussianNB(), "tree"], "two or more"),
        ([("a", LogisticRegression()), ("a", GaussianNB())], "'a' cannot be used"),
        ([("cv", LogisticRegression()), ("a", GaussianNB())], "'cv' cannot be used"),
        ([LogisticRegression(), ("svm", LinearSVC())], "'svm' has no predict_proba. Wrap"),
    ],
)
def test_bad_members_are_named(rows, members, message):
    with pytest.raises(cc.InputError, match=message):
        cc.ReconciledClassifier(members).fit(*rows)


def test_a_frozen_member_must_know_the_same_classes(rows):
    X, y = rows
    other = FrozenEstimator(GaussianNB().fit(X, y + 1))
    with pytest.raises(cc.InputError, match=r"'old' has the classes \[1, 2\]"):
        cc.ReconciledClassifier([("old", other), GaussianNB()]).fit(X, y)


def test_weights_reach_a_pipeline_and_groups_reach_the_splitter():
    X, y = make_classification(200, random_state=0)
    members = [make_pipeline(StandardScaler(), LogisticRegression(C=C)) for C in (0.01, 1)]
    weights, people = 1 + 9 * y, np.arange(200) // 4
    model = cc.ReconciledClassifier(members, cv=GroupKFold(2))
    model.fit(X, y, sample_weight=weights, cv_groups=people)
    alone = members[1].fit(X, y, logisticregression__sample_weight=weights)
    assert np.array_equal(model.estimators_[1].predict_proba(X), alone.predict_proba(X))


def test_the_regressor_takes_a_family_and_an_exposure():
    random = np.random.default_rng(0)
    X, years = random.normal(size=(3000, 2)), random.uniform(0.1, 2, 3000)
    rates = np.exp(X[:, 0] - 2)
    claims, members = random.poisson(rates * years), [PoissonRegressor(alpha=1e-4), Ridge()]
    model = cc.ReconciledRegressor(members).fit(X, claims, exposure=years)
    assert model.reconciler_.family_ == "poisson"
    assert model.predict(X).min() > 0
    assert np.median(model.predict(X) / rates) == pytest.approx(1, abs=0.1)
    model = cc.ReconciledRegressor(members, family="gaussian").fit(X, claims)
    assert (model.reconciler_.family_, model.predict(X).min() >= 0) == ("gaussian", True)


def test_an_exposure_that_cannot_be_used_is_refused_by_name():
    X, y, years = np.arange(40.0)[:, None], np.arange(40) % 3, np.ones(40)
    model = cc.ReconciledRegressor([LinearRegression(), KNeighborsRegressor()])
    with pytest.raises(cc.InputError, match="KNeighborsRegressor takes no weights"):
        model.fit(X, y, exposure=years)
    with pytest.raises(cc.InputError, match="a value for each row"):
        model.fit(X, y, exposure="years")
    assert model.fit(X, y).family_ == "poisson"
