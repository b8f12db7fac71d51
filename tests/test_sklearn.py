"""The scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_wine
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import sdrx
from sdrx.inference.validation import cross_validate
from sdrx.sklearn import SDR

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.standard_normal((300, 4)), RNG.permutation(300), list("abcd"))
Y = X.a + X.b**2 + 0.2 * RNG.standard_normal(300)


# The checks' data sets are so small that some methods doubt them.
@pytest.mark.filterwarnings("ignore::sdrx.SDRWarning", "ignore:Skipping check")
@pytest.mark.parametrize(
    "estimator",
    [
        SDR(),
        *map(SDR, ["ols", "pca", "pcr", "pls", "save", "phd", "pfc", "spca", "opg", "mave", "cve"]),
        SDR("pfc", 1, {"link": "smooth"}),
        SDR("pca", options={"link": "linear", "missing": "drop_samples"}),
        SDR("pls", classes=True),
        SDR("sir", options={"link": "smooth"}, classes=True),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_a_grid_search_over_a_pipeline_of_tables():
    pipeline = make_pipeline(SDR(), KNeighborsRegressor()).set_output(transform="pandas")
    grid = {
        "sdr__method": ["sir", "dr"],
        "sdr__n_components": [1, 2],
        "sdr__options__slices": [6],
    }
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, Y)
    best = search.best_estimator_[0]
    assert (best.method, best.n_components_, best.model_.options["slices"]) == ("dr", 2, 6)
    assert pipeline[0].options is None
    scores = best.transform(X)
    assert scores.columns.tolist() == best.get_feature_names_out().tolist() == ["sdr0", "sdr1"]
    assert scores.index.equals(X.index)
    assert best.model_.directions.feature.values.tolist() == list("abcd")


def test_predictions_are_those_of_scikit_learn():
    ours, theirs = SDR("pls", 2).fit(X, Y), PLSRegression(2).fit(X, Y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y))
    assert is_regressor(ours)


def test_scores_equal_those_of_cross_validate():
    found = cross_val_score(SDR("dr", 2, {"link": "smooth"}), X, Y, cv=3)
    expected = cross_validate(X, Y, method="dr", n_components=2, folds=KFold(3)).score
    np.testing.assert_allclose(found, expected.squeeze(), atol=1e-6)


def test_rows_are_paired_by_position():
    weight = pd.Series(RNG.integers(1, 4, 300))
    found = SDR("ols").fit(X, Y.reset_index(drop=True), sample_weight=weight)
    expected = sdrx.fit(X.values.repeat(weight, axis=0), Y.values.repeat(weight), method="ols")
    np.testing.assert_allclose(found.predict(X), expected.predict(X.values))


def test_categorical_columns_and_missing_responses():
    table = X.assign(kind=np.where(X.c > 0, "up", "down"))
    y = (X.a + 3 * (X.c > 0)).where(X.d < 1)
    estimator = SDR("ols").fit(table, y)
    np.testing.assert_allclose(estimator.predict(table), X.a + 3 * (X.c > 0), atol=1e-9)
    assert estimator.score(table, y) == pytest.approx(1)
    assert estimator.feature_names_in_.tolist() == [*"abcd", "kind"]


def test_integer_classes():
    x, y = load_wine(return_X_y=True)
    estimator = SDR("sir", options={"link": "smooth"}, classes=True)
    assert is_classifier(estimator)
    assert cross_val_score(estimator, x, y, cv=3, scoring="roc_auc_ovr").mean() > 0.98
    assert estimator.fit(x, 10 * y).classes_.tolist() == [0, 10, 20]


def test_it_offers_only_what_the_model_can_do():
    assert not any(hasattr(SDR("sir"), name) for name in ("predict", "predict_proba", "score"))
    estimator = SDR("sir", 1, {"link": "linear"})
    labels = np.where(X.a > 0, "yes", "no")
    assert estimator.fit(X, labels).predict_proba(X).shape == (300, 2)
    assert estimator.score(X, labels) == (estimator.predict(X) == labels).mean() > 0.95
    assert not hasattr(estimator.fit(X, Y), "predict_proba")
    assert estimator.score(X, Y) == r2_score(Y, estimator.predict(X))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SDR("sirr"), "Did you mean 'sir'"),
        (SDR(options={"slises": 3}), "Did you mean 'slices'"),
        (SDR(options={"n_components": 3}), "Pass it to SDR itself"),
        (SDR(options="slices=3"), "must be a dict"),
    ],
)
def test_mistakes_show_when_fitting(estimator, message):
    with pytest.raises(sdrx.InputError, match=message):
        clone(estimator).fit(X, Y)
