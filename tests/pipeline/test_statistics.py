import pickle

import numpy as np
import pytest
import xarray as xr

import sdrx
from tests.support import Counted, assert_same_scores, installed

rng = np.random.default_rng(5)
values = rng.standard_normal((900, 4))
values[600:] += 0.5  # the last site differs
X = xr.DataArray(
    values + 1e6, {"band": list("abcd")}, ("case", "band"), name="light", attrs={"units": "K"}
)
Y = xr.DataArray(values[:, 0] + values[:, 1] ** 2 + 0.3 * rng.standard_normal(900), dims="case")
SITES = [slice(0, 250), slice(250, 600), slice(600, 900)]
METHODS = [*installed(moments=True), sdrx.method("phd", form="response")]
each_method = pytest.mark.parametrize("method", METHODS, ids=repr)


def by_site(methods, x=X, y=Y, like=None, weight=None):
    found = []
    for site in SITES:
        own = None if weight is None else weight[site]
        found.append(sdrx.moments(x[site], y[site], methods=methods, like=like, sample_weight=own))
        like = like or found[0]
    return found


def assert_same(found, expected, x=X):
    assert found.n_samples == expected.n_samples
    assert_same_scores(found.transform(x), expected.transform(x))


@each_method
@pytest.mark.parametrize("weight", [None, rng.uniform(0.2, 2, 900)], ids=["plain", "weighted"])
def test_sites_add_up_to_the_fit_on_all_rows(method, weight):
    whole = sdrx.moments(X, Y, methods=[method], sample_weight=weight)
    a, b, c = by_site([method], like=whole, weight=weight)
    expected = sdrx.fit(X, Y, method=method, sample_weight=weight)
    for statistics in (whole, a + b + c, sum([c, a, b])):
        assert_same(sdrx.fit(statistics, method=method), expected)


def test_like_shares_the_first_sites_slice_edges():
    edges = np.quantile(Y[SITES[0]], [0.2, 0.4, 0.6, 0.8], method="inverted_cdf")
    method = sdrx.method("dr", slices=5)
    found = sdrx.fit(sum(by_site([method])), method=method)
    assert_same(found, sdrx.fit(X, Y, method="dr", slices=edges))


def test_given_edges_need_no_like():
    method = sdrx.method("save", slices=[0, 1, 2])
    parts = [sdrx.moments(X[site], Y[site], methods=[method]) for site in SITES]
    assert_same(sdrx.fit(sum(parts), method=method), sdrx.fit(X, Y, method=method))


def test_a_site_may_lack_a_class():
    classes = xr.DataArray(np.array(["low", "mid", "top"])[np.digitize(Y, [0, 2])], dims="case")
    classes[SITES[1]] = "mid"
    found = sdrx.fit(sum(by_site(["sir"], y=classes)), method="sir")
    assert_same(found, sdrx.fit(X, classes, method="sir"))


def test_one_read_serves_all_methods_and_like_spares_a_read_of_y(monkeypatch):
    monkeypatch.setattr(sdrx.engine.run, "KEPT_BYTES", 0)
    x, y = Counted(X.values), Counted(Y.values)
    first = sdrx.moments(x.chunked((200, 4)), y.chunked(200), methods=METHODS)
    assert (x.reads, y.reads) == (1, 2)
    second = sdrx.moments(x.chunked((200, 4)), y.chunked(200), methods=METHODS, like=first)
    assert list(sdrx.fit_many(first + second, methods=METHODS)) == [m.name for m in METHODS]
    assert (x.reads, y.reads) == (2, 3)


@pytest.mark.parametrize("name", ["site.nc", "site.zarr"])
def test_saved_statistics_add_fit_and_serve_as_like(tmp_path, name):
    a, b, c = by_site(METHODS)
    a.save(tmp_path / name)
    loaded = sdrx.load(tmp_path / name)
    found = sdrx.fit_many(loaded + sum(by_site(METHODS, like=loaded)[1:]), methods=METHODS)
    for label, expected in sdrx.fit_many(a + b + c, methods=METHODS).items():
        assert_same(found[label], expected)


def test_statistics_hold_no_rows_and_adding_leaves_them_as_they_were():
    many = sdrx.moments(np.tile(values, (50, 1)), np.tile(Y, 50), methods=["dr"])
    before = many.to_dataset()
    assert (many + many).n_samples == 90_000
    xr.testing.assert_identical(many.to_dataset(), before)
    assert len(pickle.dumps(many)) < 20_000


def test_the_dataset_has_the_moments_with_their_labels():
    statistics = sum(by_site([sdrx.method("sir", slices=[1.0])]))
    found = statistics.to_dataset()
    assert found.n_samples == 900 and found.feature.values.tolist() == list("abcd")
    np.testing.assert_allclose(found["mean"] - 1e6, values.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(found.covariance, np.cov(values.T, bias=True), atol=1e-9)
    means = [values[Y <= 1].mean(axis=0), values[Y > 1].mean(axis=0)]
    np.testing.assert_allclose(found["mean by edges=[1.0]"] - 1e6, means, atol=1e-9)
    assert "sdrx.Statistics" in repr(statistics)


def test_options_of_the_fit_apply_to_statistics():
    statistics = sdrx.moments(X, Y, methods=["sir", "ols"])
    options = {"method": "sir", "n_components": 1, "ridge": 0.5, "link": "linear"}
    found, expected = sdrx.fit(statistics, **options), sdrx.fit(X, Y, **options)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-7)


OTHERS = {
    "fewer features": {"x": X[:, :3]},
    "other labels": {"x": X.assign_coords(band=list("abcz"))},
    "other order": {"x": X[:, ::-1]},
    "other units": {"x": X.assign_attrs(units="degC")},
    "a masked feature": {"x": X.where(X.band != "b")},
    "feature weights": {"feature_weight": [1, 2, 3, 4]},
    "other edges": {"y": Y + 1e-6},
    "other slices": {"slices": 4},
    "no covariances": {"methods": ["sir"]},
    "more methods": {"methods": ["save", "pir"]},
    "units of y": {"y": Y.assign_attrs(units="m")},
    "classes": {"y": Y > 0},
    "two responses": {"y": xr.concat([Y, Y**2], "response")},
}


@pytest.mark.parametrize("change", OTHERS.values(), ids=OTHERS)
def test_adding_statistics_that_differ_is_an_error(change):
    same = {"x": X, "y": Y, "methods": ["save"]}
    a, b = sdrx.moments(**same), sdrx.moments(**(same | change))
    for left, right in [(a, b), (b, a)]:
        with pytest.raises(sdrx.InputError, match="cannot be added"):
            left + right


@pytest.mark.parametrize("method", ["sir", "pir", "pfc", "spca", METHODS[-1]], ids=repr)
def test_sites_that_learned_from_their_own_y_do_not_add(method):
    a, b = (sdrx.moments(X[site], Y[site], methods=[method]) for site in SITES[:2])
    with pytest.raises(sdrx.InputError, match="like="):
        a + b


def test_other_classes_or_responses_are_an_error():
    classes = xr.where(Y > 1, "high", "low")
    first = sdrx.moments(X, classes, methods=["sir"])
    with pytest.raises(sdrx.InputError, match="responses differ"):
        first + sdrx.moments(X, xr.where(Y > 1, "high", "odd"), methods=["sir"])
    with pytest.raises(sdrx.InputError, match="odd"):
        sdrx.moments(X, xr.where(Y > 1, "high", "odd"), methods=["sir"], like=first)
    rain, wind = (sdrx.moments(X, Y.rename(name), methods=["ols"]) for name in ("rain", "wind"))
    with pytest.raises(sdrx.InputError, match="responses differ"):
        rain + wind


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: sdrx.moments(X[:, :3], Y, methods=["sir"], like=s), "features differ"),
        (lambda s: sdrx.moments(X, xr.concat([Y, Y], "r"), methods=["sir"], like=s), "like"),
        (lambda s: sdrx.moments(X, Y, methods=["sir"], like="a.nc"), "like must be"),
        (lambda s: sdrx.moments(X, Y, methods=["phd"]), "needs the rows"),
        (lambda s: sdrx.moments(X, Y, methods=["sir"], ridge=1), "Pass it to fit"),
        (lambda s: sdrx.fit(s, method="phd"), "needs the rows"),
        (lambda s: sdrx.fit(s, method="save"), "sdrx.moments"),
        (lambda s: sdrx.fit(s, method="sir", slices=3), "sdrx.moments"),
        (lambda s: sdrx.fit(s, method="sir", link="smooth"), "rows"),
        (lambda s: sdrx.fit(s, Y, method="sir"), "Leave them out"),
    ],
)
def test_what_statistics_cannot_do_is_an_error(call, message):
    with pytest.raises(sdrx.InputError, match=message):
        call(sdrx.moments(X, Y, methods=["sir"]))
