"""missing="fill": gaps get their expected value given the rest of their sample."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.model import parameters_of
from sdrx.numerics.filling import Factors, FullCovariance
from sdrx.numerics.incomplete import full_covariance
from sdrx.pipeline import filling, routes
from sdrx.sklearn import SDR
from tests.support import Counted, assert_same_scores

SHAPES = {"tall": (300, 6), "crowded": (60, 25), "wide": (50, 120), "very wide": (40, 2100)}
FILL = {"method": "pls", "n_components": 2, "missing": "fill"}


def data(n, p, share=0.1, seed=0):
    """Three factors and noise of deviation 0.3: x, x with gaps, and y."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, 3))
    x = 10 + factors @ rng.standard_normal((3, p)) + 0.3 * rng.standard_normal((n, p))
    y = factors[:, 0] + 0.3 * rng.standard_normal(n)
    return x, np.where(rng.random(x.shape) < share, np.nan, x), y


def filler_of(model):
    return parameters_of(model).x.filler


def conditional(covariance, z):
    """The mean and the covariance of a centred normal row, given its values that are not NaN."""
    gaps = np.isnan(z)
    slopes = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps]).T
    return slopes @ z[~gaps], covariance - slopes @ covariance[~gaps]


@pytest.mark.parametrize("full", [False, True])
def test_the_conditional_mean_and_covariance_are_those_of_the_formula(full):
    rng = np.random.default_rng(0)
    loadings, noise, weights = rng.normal(size=(9, 3)), rng.uniform(0.1, 1, 9), rng.random((7, 2))
    covariance, some = loadings @ loadings.T + np.diag(noise), rng.permutation(9)[:7]
    own = Factors(loadings=loadings, noise=noise)
    own = (FullCovariance(precision=np.linalg.inv(covariance)) if full else own).among(some)
    z = np.where(rng.random((40, 7)) < 0.4, np.nan, rng.standard_normal((40, 7)))
    gaps = np.isnan(z)
    means, left = zip(*(conditional(covariance[some][:, some], row) for row in z), strict=True)
    np.testing.assert_allclose(own.expected(np.nan_to_num(z), gaps)[gaps], np.array(means)[gaps])
    np.testing.assert_allclose(own.doubt(gaps, weights), weights.T @ left @ weights, atol=1e-12)


def test_the_covariance_is_andersons_where_gaps_depend_on_another_feature():
    z = np.random.default_rng(0).standard_normal((400, 2)) @ [[1, 0.8], [0, 0.6]]
    gaps = np.column_stack([np.zeros(400, bool), z[:, 0] > 0.8])
    mean, found = full_covariance(np.where(gaps, 0, z), gaps, np.ones(400))
    slope, intercept = np.polyfit(*z[~gaps[:, 1]].T, 1)
    left, first = np.var((z @ [-slope, 1])[~gaps[:, 1]]), z[:, 0].var()
    assert mean[1] == pytest.approx(intercept + slope * z[:, 0].mean(), abs=2e-3)
    expected = [slope * first, slope**2 * first + left]
    np.testing.assert_allclose(np.linalg.inv(found.precision)[1], expected, atol=5e-3)


def test_a_model_of_complete_data_fills_new_data_by_the_formula():
    x, holed, y = data(300, 6)
    model = sdrx.fit(x, y, **FILL)
    by_hand = x.mean(axis=0) + [conditional(np.cov(x.T), row)[0] for row in holed - x.mean(axis=0)]
    np.testing.assert_allclose(model.transform(holed), model.transform(by_hand), atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_complete_data_gives_the_plain_model(shape):
    x, _, y = data(*SHAPES[shape])
    x[:, 1] = x[3] = np.nan
    model, plain = sdrx.fit(x, y, **FILL), sdrx.fit(x, y, **FILL | {"missing": "raise"})
    assert model.summary() == plain.summary()
    np.testing.assert_allclose(model.predict_interval(x), plain.predict_interval(x))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fit_is_that_of_the_filled_data_in_any_chunks(shape):
    n, p = SHAPES[shape]
    x, holed, y = data(n + 50, p)
    holed[:, 1] = holed[3] = holed[-1] = np.nan
    model = sdrx.fit(holed[:n], y[:n], **FILL)
    filled = filler_of(model)(holed)
    assert np.isnan(filled[:, 1]).all() and np.isnan(filled[[3, -1]]).all()
    gaps = np.isnan(holed) & ~np.isnan(filled)
    assert (filled - x)[n:][gaps[n:]].std() < (0.9 if shape == "tall" else 0.4)
    assert any(f"their sample: {gaps[:n].sum()} (" in note for note in model.notes)
    assert model.n_samples == n - 1
    plain = sdrx.fit(filled[:n], y[:n], **FILL | {"missing": "raise"})
    lazy = da.from_array(holed, chunks=(n // 3, p // 2))
    for other, new in ((plain, filled), (sdrx.fit(lazy[:n], y[:n], **FILL), lazy)):
        np.testing.assert_allclose(other.predict(new), model.predict(holed), atol=1e-7)
        np.testing.assert_allclose(other.diagnostics(new).q, model.diagnostics(holed).q, 1e-6)


@pytest.mark.parametrize("shape", ["tall", "very wide"])
def test_a_cluster_gives_the_same(shape, client, out_of_core):
    n, p = SHAPES[shape]
    _, holed, y = data(n, p)
    holed[: n // 2] = np.nan
    lazy = da.from_array(holed, chunks=(n // 2, p // 2))
    found, expected = (sdrx.fit(x, y, **FILL).predict_interval(x) for x in (lazy, holed))
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_large_data_is_learned_from_a_sample_and_takes_the_randomised_route(monkeypatch):
    for module, name in (filling, "FACTOR_ROWS"), (filling, "HELD_FEATURES"):
        monkeypatch.setattr(module, name, 80)
    monkeypatch.setattr(routes, "EXACT_LIMIT", 100)
    x, holed, _ = data(200, 300)
    options = {"method": "pca", "n_components": 3}
    model = sdrx.fit(da.from_array(holed, chunks=(70, 110)), missing="fill", **options)
    assert "Randomised" in model.summary()
    assert_same_scores(model.transform(holed), sdrx.fit(x, **options).transform(x), 0.1)


@pytest.mark.parametrize(("shape", "most"), [((3000, 6), 2), ((40, 2100), 6)])
def test_few_reads_and_lazy_results(shape, most):
    _, holed, y = data(*shape)
    counted = Counted(holed)
    lazy = counted.chunked((shape[0] // 2, shape[1] // 3))
    model = sdrx.fit(lazy, y, **FILL)
    assert (reads := counted.reads) <= most
    found = [model.transform(lazy), model.predict_interval(lazy), model.predict_proba(lazy, [0])]
    assert counted.reads == reads and np.isfinite(model.diagnostics(lazy).t2).all()
    assert all(own.chunks and np.isfinite(own).all() for own in found)


def test_y_and_the_scale_of_the_weights_teach_nothing_and_repeats_are_copies():
    _, holed, y = data(100, 6)
    counts = np.arange(100) % 3
    fits = [
        sdrx.fit(holed, y, repeats=counts, **FILL),
        sdrx.fit(holed, y[::-1], repeats=counts, sample_weight=np.full(100, 7.0), **FILL),
        sdrx.fit(holed.repeat(counts, axis=0), y.repeat(counts), **FILL),
    ]
    first, *others = (filler_of(model)(holed) for model in fits)
    np.testing.assert_allclose(others, [first, first])


def test_few_rows_of_noise_with_many_gaps_are_filled_about_as_well_as_by_means():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 20))
    holed = np.where(rng.random(x.shape) < 0.4, np.nan, x)
    filled = filler_of(sdrx.fit(holed[:110], method="pca", missing="fill"))(holed[110:])
    assert np.mean((filled - x[110:])[np.isnan(holed[110:])] ** 2) < 1.1


def test_a_feature_with_two_values_gets_no_slope():
    x, holed, y = data(300, 6)
    holed[:, 0] = np.append(x[:2, 0], np.full(298, np.nan))
    model, without = (sdrx.fit(v, y, method="ols", missing="fill") for v in (holed, holed[:, 1:]))
    np.testing.assert_allclose(model.predict(x), without.predict(x[:, 1:]), atol=1e-8)


def table():
    x, holed, y = data(200, 5)
    frame = pd.DataFrame(holed, columns=list("abcde"))
    kind = np.array(["low", "middle", "high"], object)[np.digitize(x[:, 0], [9.5, 10.5])]
    kind[::9] = None
    return frame.assign(kind=kind), pd.Series(y)


@pytest.mark.parametrize("rows", [30, 200])
def test_an_unseen_level_is_a_gap_and_levels_stay_dependent(rows):
    frame, y = table()
    model = sdrx.fit(frame[:rows], y[:rows], method="ols", missing="fill")
    assert model.details["rank"] == 7
    unseen, lacking = (model.predict(frame.assign(kind=kind)) for kind in ("new", ""))
    np.testing.assert_allclose(unseen, lacking)
    lazy = frame.assign(kind="new").iloc[:, ::-1].to_xarray().chunk(index=70)
    np.testing.assert_allclose(model.predict(lazy), unseen)
    assert np.isfinite(unseen).all()


def test_a_field_is_matched_by_label_and_saved(tmp_path):
    _, holed, y = data(40, 60)
    coords = {"case": range(40), "lat": range(6), "lon": range(10)}
    x = xr.DataArray(holed.reshape(40, 6, 10), coords)
    model = sdrx.fit(x, xr.DataArray(y > 0, dims="case"), link="linear", **FILL)
    model.save(tmp_path / "model.nc")
    turned = x.T.sortby("lat", ascending=False).reindex(lon=range(-2, 11), fill_value=5.0)
    for new in (turned, turned.chunk(lat=2, case=15)):
        found = sdrx.load(tmp_path / "model.nc").predict_proba(new)
        np.testing.assert_allclose(found, model.predict_proba(x))


def test_selection_needs_only_its_features_and_uses_any_others():
    x, holed, _ = data(300, 6)
    frame, y = pd.DataFrame(holed, columns=list("abcdef")), x[:, 0] + 0.1 * np.sin(np.arange(300))
    model = sdrx.fit(frame, y, method="ols", select=1, missing="fill")
    assert np.corrcoef(model.predict(frame), y)[0, 1] > 0.98
    np.testing.assert_array_equal(np.isnan(model.predict(frame[["a"]].copy())), frame.a.isna())


@pytest.mark.parametrize("shape", ["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{"method": "auto"}, {"method": "mave"}, {"method": "sir", "select": True}, {"given": True}],
    ids=str,
)
def test_other_ways_to_fit(shape, options):
    n, p = SHAPES[shape]
    x, holed, y = data(n + 100, p, share=0.05)
    side = np.cos(np.arange(len(y))) if "given" in options else None
    own = {
        "method": "pls",
        "link": "linear",
        **options,
        "given": side if side is None else side[:n],
    }
    errors = [
        np.std(sdrx.fit(v[:n], y[:n], missing="fill", **own).predict(v, given=side)[n:] - y[n:])
        for v in (holed, x)
    ]
    assert errors[0] < errors[1] + 0.1


def test_several_methods_and_scikit_learn():
    _, holed, y = data(100, 6)
    models = sdrx.fit_many(holed, y, methods=["pca", "sir"], missing="fill")
    for name, model in models.items():
        alone = SDR(name, options={"missing": "fill"}).fit(holed, y)
        np.testing.assert_allclose(model.transform(holed), alone.transform(holed), atol=1e-8)


def test_intervals_widen_for_the_samples_that_lack_what_matters():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 4)) + rng.standard_normal((3000, 1))
    y = x[:, 0] + 0.2 * rng.standard_normal(3000)
    model = sdrx.fit(x[:1000], y[:1000], **FILL | {"method": "ols", "n_components": None})
    for lacking in (0, 1):
        lower, upper = model.predict_interval(np.where(np.arange(4) == lacking, np.nan, x)).values.T
        assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_noise_gives_honest_intervals_and_inference_runs(shape):
    n, p = SHAPES[shape]
    _, holed, y = data(n + 500, p, share=0.2)
    noise = np.random.default_rng(1).standard_normal(len(y))
    lower, upper = sdrx.fit(holed[:n], noise[:n], **FILL).predict_interval(holed[n:]).values.T
    assert np.mean((lower < noise[n:]) & (noise[n:] < upper)) > 0.85
    options = {"method": "pls", "missing": "fill"}
    assert sdrx.significance(holed[:n], noise[:n], **options).p_value > 0.05
    assert sdrx.significance(holed[:n], y[:n], **options).p_value < 0.01
    # Some resamples lack this feature altogether.
    holed[2:, -1] = np.nan
    found = sdrx.bootstrap(holed[:n], y[:n], resamples=20, **options)
    assert np.isfinite(found.directions_error).all()


def test_plots_show_the_filled_samples():
    _, holed, y = data(*SHAPES["wide"])
    model = sdrx.fit(holed, y, **FILL | {"n_components": 1})
    points = np.ravel(model.plot.summary(holed, y))[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(model.transform(holed)[:, 0]))


def test_folds_of_a_series_with_gaps_keep_their_gap():
    x, holed, _ = data(400, 6)
    walk = np.cumsum(np.random.default_rng(1).standard_normal((400, 7)), axis=0)
    full, gappy = (
        sdrx.cross_validate(v + walk[:, 1:], walk[:, 0], **FILL).attrs["gap"] for v in (x, holed)
    )
    assert gappy == pytest.approx(full, rel=0.2) and full > 0


def test_refusals():
    x, holed, y = data(100, 4)
    with pytest.raises(sdrx.InputError, match='missing="fill" to estimate'):
        sdrx.fit(holed, y, method="pls")
    with pytest.raises(sdrx.InputError, match="needs the rows"):
        sdrx.moments(holed, y, methods=["pls"], missing="fill")
    with pytest.raises(sdrx.InputError, match="needs the rows"):
        sdrx.fit(sdrx.moments(x, y, methods=["pls"]), **FILL)
    with pytest.raises(sdrx.InputError, match="Fewer than 2 samples"):
        sdrx.fit(holed * np.nan, y, **FILL)
    for value, message in (np.inf, "x is inf at"), (-999, "code for missing"):
        holed[7, 2] = value
        with pytest.raises(sdrx.InputError, match=message):
            sdrx.fit(holed, y, **FILL)
