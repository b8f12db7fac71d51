"""Metrics and held-out predictions, against scikit-learn's functions and plain refits."""

import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit

import sdrx

RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 4))
Y = np.c_[X[:, 0] + X[:, 1] + 100, 5 * X[:, 2]] + RNG.standard_normal((90, 2))
CLASSES = np.array(["$a$", "b", "c"])[np.digitize(Y[:, 0], [99, 101])]
WEIGHT = RNG.uniform(0.5, 2, 90)
PAIRS = list(KFold(3).split(X))
TIME = pd.date_range("2001", periods=90, freq="MS", name="time")


def correlation(y, predicted, sample_weight):
    covariances = [np.cov(a, b, aweights=sample_weight) for a, b in zip(y.T, predicted.T)]  # noqa: B905
    return np.mean([c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) for c in covariances])


def auc(y, probability, sample_weight):
    return metrics.roc_auc_score(y, probability, multi_class="ovr", sample_weight=sample_weight)


def accuracy(y, probability, sample_weight):
    likeliest = np.unique(CLASSES)[probability.argmax(axis=1)]
    return metrics.accuracy_score(y, likeliest, sample_weight=sample_weight)


def refitted(y, pairs=PAIRS, **options):
    """The held-out predictions or probabilities of `sdrx.fit`, for each pair."""
    for train, test in pairs:
        model = sdrx.fit(X[train], y[train], sample_weight=WEIGHT[train], **options)
        yield (model.predict if y.dtype.kind == "f" else model.predict_proba)(X[test]).values


@pytest.mark.parametrize(
    "options", [{"method": "pls"}, {"method": "sir", "link": "linear"}], ids=str
)
@pytest.mark.parametrize(
    ("metric", "y", "function"),
    [
        ("r2", Y, metrics.r2_score),
        ("rmse", Y, metrics.root_mean_squared_error),
        ("correlation", Y, correlation),
        ("accuracy", CLASSES, accuracy),
        ("log_loss", CLASSES, metrics.log_loss),
        ("auc", CLASSES, auc),
    ],
)
def test_each_metric_is_that_of_plain_refits(metric, y, function, options):
    found = sdrx.cross_validate(
        X, y, folds=PAIRS, metric=metric, sample_weight=WEIGHT, n_components=[1, 2], **options
    )
    for count in (1, 2):
        own = found.sel(n_components=count).squeeze()
        predicted = np.vstack(list(refitted(y, n_components=count, **options)))

        def score(rows, predicted=predicted):
            return function(y[rows], predicted[rows], sample_weight=WEIGHT[rows])

        np.testing.assert_allclose(own.score, [score(test) for _, test in PAIRS], atol=1e-7)
        np.testing.assert_allclose(own.pooled_score, score(slice(None)), atol=1e-7)
        jackknife = np.std([score(train) for train, _ in PAIRS]) * np.sqrt(2)
        np.testing.assert_allclose(own.standard_error, jackknife, atol=1e-7)


def test_predictions_are_labelled_like_y():
    x = xr.DataArray(X, {"time": TIME, "fold": ("time", np.arange(90) // 30)}, ("time", "band"))
    y = xr.DataArray(Y, {"time": TIME, "site": ["p", "q"]}, name="flow", attrs={"units": "m"})
    options = {"method": "pls", "sample_weight": WEIGHT, "n_components": [2, 9], "gap": 0}
    found = sdrx.cross_validate(
        x.chunk(time=40), y[::-1], folds="fold", predictions=True, **options
    )
    assert found.prediction.dims == ("method", "n_components", "time", "site")
    assert found.prediction.attrs["units"] == "m"
    xr.testing.assert_equal(found.observed, y)
    expected = np.vstack(list(refitted(Y, method="pls", n_components=2)))
    np.testing.assert_allclose(found.prediction[0, 0], expected)
    assert found.prediction[0, 1].isnull().all()
    np.testing.assert_allclose(
        found.score, sdrx.cross_validate(x, y, folds="fold", **options).score
    )


def test_classes_have_probabilities_and_nothing_where_never_held_out(tmp_path):
    pairs = list(TimeSeriesSplit(2).split(X))
    options = {"method": "dr", "n_components": 1, "link": "smooth"}
    found = sdrx.cross_validate(
        da.from_array(X, 25),
        CLASSES,
        folds=pairs,
        sample_weight=WEIGHT,
        predictions=True,
        **options,
    ).squeeze()
    expected = np.vstack(list(refitted(CLASSES, pairs, **options)))
    np.testing.assert_allclose(found.probability[30:], expected, atol=1e-5)
    assert (found.prediction[30:] == found.probability[30:].idxmax("class")).all()
    assert found.probability[:30].isnull().all() and found.prediction[:30].isnull().all()
    assert found.observed.values.tolist() == CLASSES.tolist()


def test_a_sample_that_is_held_out_twice_gets_the_mean():
    pairs = list(RepeatedKFold(n_splits=2, n_repeats=2, random_state=0).split(X))
    expected = np.zeros_like(Y)
    for (_, test), predicted in zip(pairs, refitted(Y, pairs, method="ols"), strict=True):
        expected[test] += predicted / 2
    found = sdrx.cross_validate(
        X, Y, method="ols", folds=pairs, sample_weight=WEIGHT, predictions=True
    )
    np.testing.assert_allclose(found.prediction.squeeze(), expected)


def test_single_rows_have_a_pooled_correlation_and_area_but_none_of_their_own():
    for metric, y in (("correlation", Y[:30, 0]), ("auc", Y[:30, 0] > 100)):
        found = sdrx.cross_validate(X[:30], y, method="ols", folds="loo", metric=metric)
        assert found.score.isnull().all() and found.pooled_score > 0.5


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"metric": "rsme"}, "Did you mean 'rmse'"),
        (Y, {"metric": len}, "Unknown metric"),
        (Y, {"metric": "auc"}, "y holds numbers"),
        (CLASSES, {"metric": "r2"}, "y holds classes"),
        (Y, {"predictions": "yes"}, "predictions"),
        (xr.DataArray(Y, dims=["sample", "method"]), {"predictions": True}, "Rename"),
    ],
)
def test_mistakes_are_named(y, options, message):
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.cross_validate(X, y, method="ols", **options)


def test_the_plot_of_predictions_shows_the_best_fit():
    matplotlib.use("agg")
    options = {"method": "pcr", "n_components": [1, 4], "predictions": True}
    found = sdrx.cross_validate(X, Y[:, 0], metric="rmse", **options)
    points = sdrx.plot.predictions(found).collections[0].get_offsets()
    np.testing.assert_allclose(points, np.c_[Y[:, 0], found.prediction[0, 1]])
    few = sdrx.plot.predictions(found.sel(n_components=1), max_points=20)
    assert len(few.collections[0].get_offsets()) == 20 and "pcr (1)" in few.get_title("left")
    found = sdrx.cross_validate(X, CLASSES, **options)
    expected = metrics.confusion_matrix(CLASSES, found.prediction[0, 1])
    np.testing.assert_array_equal(sdrx.plot.predictions(found).images[0].get_array(), expected.T)
    with pytest.raises(sdrx.InputError, match="predictions=True"):
        sdrx.plot.predictions(found[["pooled_score"]])
    matplotlib.pyplot.close("all")
