"""cross_validate against fitting each training set by hand."""

import dask.array as da
import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit, cross_val_score

import sdrx
from sdrx.inference.validation import cross_validate
from tests.support import Counted

ONE_PASS = ["ols", "pcr", "pls"]


def data(n=120, p=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + 10
    z = (x - 10) / x.std(axis=0)
    return x, z[:, 0] + z[:, 1] + z[:, 2] ** 2 / 2 + 0.3 * rng.standard_normal(n)


def classes_of(y):
    return np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]


def by_hand(x, y, splitter, method, count, weight=None, **options):
    """Each fold's score from `sdrx.fit` on a copy of its training rows."""
    if not sdrx.method(method).traits.predicts:
        options.setdefault("link", "smooth")
    metric = accuracy_score if y.dtype.kind == "U" else r2_score
    scores = []
    for train, test in splitter.split(x):
        own, other = (None, None) if weight is None else (weight[train], weight[test])
        model = sdrx.fit(
            x[train], y[train], method=method, n_components=count, sample_weight=own, **options
        )
        scores.append(metric(y[test], model.predict(x[test]).values, sample_weight=other))
    return scores


def assert_as_by_hand(x, y, methods, counts, splitter=None, weight=None, **options):
    splitter = splitter or KFold(3)
    found = cross_validate(
        x, y, method=methods, n_components=counts, folds=splitter, sample_weight=weight, **options
    )
    assert found.score.dims == ("method", "n_components", "fold")
    for method in methods:
        for count, score in zip(counts, found.score.loc[method].values, strict=True):
            if np.isnan(score).any():
                with pytest.raises(sdrx.InputError, match="at most"):
                    by_hand(x, y, splitter, method, count, weight, **options)
            else:
                expected = by_hand(x, y, splitter, method, count, weight, **options)
                np.testing.assert_allclose(score, expected, atol=1e-6, err_msg=f"{method} {count}")
    return found


def test_pls_agrees_with_scikit_learn():
    x, y = data()
    found = cross_validate(x, y, method="pls", n_components=range(1, 5), folds=KFold(4))
    expected = [cross_val_score(PLSRegression(d), x, y, cv=KFold(4)) for d in range(1, 5)]
    np.testing.assert_allclose(found.score[0], expected, atol=1e-9)
    assert found.attrs["metric"] == found.score.attrs["metric"] == "R2"
    assert found.n_samples.values.tolist() == [30] * 4


@pytest.mark.parametrize(
    "splitter", [KFold(3), TimeSeriesSplit(3, gap=5), ShuffleSplit(3, random_state=0)], ids=repr
)
def test_equals_refitting(splitter):
    assert_as_by_hand(*data(400), [*ONE_PASS, "sir", "dr", "pca"], [1, 3], splitter)


@pytest.mark.parametrize("weight", [None, "whole", "fractional"])
@pytest.mark.parametrize("kind", ["several", "classes"])
def test_equals_refitting_for_any_response_and_weights(kind, weight):
    x, y = data(60, 10)
    y = classes_of(y) if kind == "classes" else np.c_[y + 1e8, x[:, 3] * 1e-6 + y * 1e-6]
    rng = np.random.default_rng(1)
    weight = {"whole": rng.integers(0, 3, 60), "fractional": rng.uniform(0.1, 2, 60)}.get(weight)
    assert_as_by_hand(x, y, [*ONE_PASS, "sir"], [1, 2, 3], weight=weight)


@pytest.mark.parametrize(
    "options",
    [
        {"link": "linear"},
        {"link": "smooth"},
        {"max_rank": 3, "standardize": False},
        {"feature_weight": np.arange(6.0)},
    ],
    ids=str,
)
def test_options_reach_every_fit(options):
    assert_as_by_hand(*data(), [*ONE_PASS, "pca", "save"], [1, 2], **options)


@pytest.mark.parametrize(("n", "p"), [(30, 25), (30, 80)])
def test_regularisation_and_principal_scores_come_from_the_training_rows(n, p):
    assert_as_by_hand(*data(n, p), [*ONE_PASS, "sir", "dr"], [1, 2, 6, 8], link="linear")


def test_default_and_automatic_counts_are_chosen_in_each_training_set():
    x, y = data()
    found = assert_as_by_hand(x, y, ["pls", "pcr", "sir"], ["auto", None, 1])
    assert found.n_components.values.tolist() == ["auto", "default", 1]


@pytest.mark.parametrize("shape", [(150, 6), (48, 70)])
def test_probabilities_are_those_of_a_fit_with_its_default_dimension(shape):
    x, y = data(*shape)
    y = np.array(list("abcd"))[np.argsort(np.argsort(y)) * 4 // len(y)]
    half, options = len(y) // 3 * 2, {"method": "sir", "link": "linear"}
    pairs = [(range(half), range(half, len(y)))]
    found = cross_validate(x, y, folds=pairs, predictions=True, **options).probability
    expected = sdrx.fit(x[:half], y[:half], **options).predict_proba(x[half:])
    np.testing.assert_allclose(found[0, 0, half:], expected, atol=1e-7)


def test_counts_past_the_maximum_are_nan():
    x, y = data()
    score = cross_validate(x, y, method=["ols", "pls"], n_components=np.array([7, 1, 6])).score
    assert score.isnull().all("fold").values.tolist() == [[True, False, True], [True, False, False]]
    np.testing.assert_allclose(score.loc["pls", 6], score[0, 1], atol=1e-9)
    with pytest.raises(sdrx.InputError, match="Lower n_components"):
        cross_validate(x, y, method="ols", n_components=2)


def test_a_count_that_one_fold_lacks_is_nan_in_all():
    x, y = data()
    x[40:, 5] = 0
    score = cross_validate(x, y, method="pcr", n_components=[5, 6], folds=KFold(3)).score
    assert score.notnull().sum("fold").values.tolist() == [[3, 0]]


def test_leaving_one_out_gives_the_press_statistic():
    x, y = data(50, 3)
    design = np.c_[np.ones(50), x]
    hat = design @ np.linalg.pinv(design)
    errors = ((y - hat @ y) / (1 - hat.diagonal())) ** 2
    found = cross_validate(x, y, method="ols", folds=np.arange(50)).squeeze()
    np.testing.assert_allclose(found.score, 1 - errors / y.var(), atol=1e-9)
    np.testing.assert_allclose(found.pooled_score, 1 - errors.mean() / y.var())
    assert "all held-out" in found.score.attrs["definition"]


def test_constant_responses_and_folds_have_finite_scores():
    x, y = data()
    y[:40] = 0.1
    one = cross_validate(x, y, method="pls", n_components=2, folds=KFold(3))
    two = cross_validate(x, np.c_[y, y * 0 + 0.3], method="pls", n_components=2, folds=KFold(3))
    np.testing.assert_allclose(one.score.mean(), one.pooled_score)
    np.testing.assert_allclose(one.score, two.score)


@pytest.mark.parametrize("shape", [(120, 6), (40, 90)])
def test_later_rows_do_not_reach_earlier_folds(shape):
    x, y = data(*shape)
    options = {"method": ["pls", "ols", "sir"], "n_components": 1, "folds": TimeSeriesSplit(3)}
    before = cross_validate(x, y, **options).score
    last = shape[0] // 4
    x[-last:] *= 30
    y[-last:] = y[-last:] * 1e3 + 50
    after = cross_validate(x, y, **options).score
    np.testing.assert_allclose(after[..., :2], before[..., :2], atol=1e-6)


def test_noise_has_no_skill():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((80, 300)), rng.standard_normal(80)
    found = cross_validate(x, y, method=["pls", "sir", "spca"], n_components=1)
    assert (found.pooled_score < 0.1).all()


@pytest.mark.parametrize("methods", [["pls"], ["sir"], ["pls", "sir"]])
def test_missing_values_are_settled_once(methods):
    x, y = data()
    labels = np.arange(120) % 3
    holed, rows = np.c_[x, np.full(120, np.nan)], np.ones(120, bool)
    holed[3], holed[7, 4], y[11] = np.nan, np.nan, np.nan
    rows[[3, 11]] = False

    def score(x, rows=slice(None), **options):
        options |= {"method": methods, "n_components": 2, "folds": labels[rows]}
        return cross_validate(x[rows], y[rows], **options).score

    clean = score(np.delete(x, 4, axis=1), rows)
    np.testing.assert_allclose(score(holed, missing="drop_features"), clean, atol=1e-7)
    rows[7] = False
    np.testing.assert_allclose(score(holed, missing="drop_samples"), score(x, rows), atol=1e-7)
    with pytest.raises(sdrx.InputError, match="x is missing at sample=7"):
        score(holed)
    x[-1, 0] = np.inf
    with pytest.raises(sdrx.InputError, match="x is inf at sample=119"):
        cross_validate(x, y, method=methods, folds=TimeSeriesSplit(2))


@pytest.mark.parametrize(("kind", "reads"), [("numbers", 1), ("classes", 2)])
def test_linear_methods_read_x_once_to_fit(kind, reads):
    x, y = data(300)
    y, counted = classes_of(y) if kind == "classes" else y, Counted(x)
    options = {"method": ONE_PASS, "n_components": range(1, 7), "folds": 10}
    found = cross_validate(counted.chunked((70, 4)), y, **options)
    assert counted.reads == reads
    np.testing.assert_allclose(found.score, cross_validate(x, y, **options).score, atol=1e-9)


def test_a_cluster_gives_the_same_scores(client, out_of_core):
    x, y = data(200)
    options = {"method": ["pls", "dr"], "n_components": [1, 2], "folds": 2}
    found = cross_validate(da.from_array(x, (70, 6)), da.from_array(y, 90), **options)
    np.testing.assert_allclose(found.score, cross_validate(x, y, **options).score, atol=1e-6)


def test_methods_take_labels_and_their_own_options():
    x, y = data()
    methods = {"coarse": sdrx.method("sir", slices=2), "fine": "sir"}
    found = cross_validate(x, y, method=methods, n_components=1, folds=KFold(3))
    expected = by_hand(x, y, KFold(3), "sir", 1, slices=2)
    np.testing.assert_allclose(found.score.loc["coarse", 1], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": []}, "each number once"),
        ({"n_components": [1, 1]}, "each number once"),
        ({"n_components": range(3)}, "at least 1"),
        ({"n_components": 1.5}, "integer"),
        ({"slises": 3}, "Did you mean 'slices'"),
        ({"y": None}, "needs a response"),
        ({"y": np.ones(120)}, "constant"),
        ({"y": np.arange(120.0) // 119, "folds": KFold(3)}, "fold 3 held out: y is constant"),
    ],
)
def test_mistakes_are_named(options, message):
    x, y = data()
    with pytest.raises(sdrx.InputError, match=message):
        cross_validate(x, **{"y": y, "method": "sir"} | options)
