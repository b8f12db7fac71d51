"""A y that is a field: masked, weighted, chunked, and on a grid of its own."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.model_selection import KFold, ShuffleSplit

import sdrx
from sdrx.data import response_components


def fields(n=120, x_shape=(3, 4), y_shape=(12, 14), noise=0.5):
    """Two fields that share two factors, with dimensions of the same names. y has a mask."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, 2)) * [2, 1]

    def field(name, shape, offset):
        values = factors @ rng.standard_normal((2, np.prod(shape))) + offset
        values += noise * rng.standard_normal(values.shape)
        coords = {"lat": np.linspace(-60, 60, shape[0]), "lon": np.linspace(0, 90, shape[1])}
        coords["case"] = np.arange(n)
        return xr.DataArray(values.reshape(n, *shape), coords, ("case", "lat", "lon"), name)

    x, y = field("sst", x_shape, 0), field("rain", y_shape, 280).assign_attrs(units="mm")
    y[:, 0, :2] = np.nan
    return x, y


def columns(field):
    flat = np.asarray(field).reshape(len(field), -1)
    return flat[:, ~np.isnan(flat).all(axis=0)]


def regression(scores, y):
    design = np.column_stack([np.ones(len(scores)), scores])
    slopes = np.linalg.lstsq(design, columns(y))[0]
    return design @ slopes, slopes[1:]


@pytest.mark.parametrize("y_shape", [(4, 5), (12, 14)])
@pytest.mark.parametrize("x_shape", [(3, 4), (12, 13)])
@pytest.mark.parametrize("method", ["pls", "pcr", "mca", "cca"])
def test_predictions_and_patterns_are_least_squares_on_the_grid_of_y(method, x_shape, y_shape):
    x, y = fields(x_shape=x_shape, y_shape=y_shape)
    model = sdrx.fit(x, y, dim="case", method=method, n_components=2)
    fitted, slopes = regression(model.transform(x), y)
    predicted = model.predict(x)
    xr.testing.assert_equal(predicted.isnull(), y.isnull())
    assert (predicted.name, predicted.units) == ("rain", "mm")
    np.testing.assert_allclose(columns(predicted), fitted, atol=1e-8)
    patterns = model.response_patterns
    assert patterns.dims == ("lat", "lon", "component")
    np.testing.assert_allclose(columns(patterns.transpose("component", ...)), slopes, atol=1e-8)


@pytest.mark.parametrize("standardize", [False, True])
def test_pls_chooses_and_fits_as_it_does_with_the_whole_covariance(monkeypatch, standardize):
    x, y = fields()
    weight = np.linspace(1, 3, len(x))
    options = {"dim": "case", "method": "pls", "sample_weight": weight, "standardize": standardize}
    thin = sdrx.fit(x, y, **options)
    monkeypatch.setattr("sdrx.data.response.MANY_RESPONSES", 1000)
    whole = sdrx.fit(x, y, **options)
    xr.testing.assert_allclose(thin.details.cv_error, whole.details.cv_error)
    xr.testing.assert_allclose(thin.predict_interval(x), whole.predict_interval(x))


def test_chunks_change_nothing_and_results_are_lazy():
    x, y = fields()
    plain = sdrx.fit(x, y, dim="case", method="pls")
    lazy = x.chunk(case=50)
    model = sdrx.fit(lazy, y.chunk(case=35, lat=5, lon=6), dim="case", method="pls")
    for name in ("predict", "predict_interval"):
        found = getattr(model, name)(lazy)
        assert found.chunks
        xr.testing.assert_allclose(found.compute(), getattr(plain, name)(x))


@pytest.mark.parametrize("method", ["pls", "auto"])
def test_intervals_cover_new_samples(method):
    x, y = fields(n=400)
    model = sdrx.fit(x[:200], y[:200], dim="case", method=method)
    low, high = model.predict_interval(x[200:]).transpose("bound", ...)
    inside = ((low < y[200:]) & (y[200:] < high)).where(y[200:].notnull())
    assert 0.87 < inside.mean() < 0.93


def test_a_dataset_on_two_grids_comes_back_as_one(tmp_path):
    x, y = fields()
    both = xr.Dataset({"rain": y, "index": y[:, 3, 3].drop_vars(["lat", "lon"]) * 2})
    model = sdrx.fit(x, both, dim="case", method="pls", n_components=2)
    model.save(tmp_path / "model.nc")
    loaded = sdrx.load(tmp_path / "model.nc")
    predicted = loaded.predict(x)
    xr.testing.assert_identical(predicted, model.predict(x))
    xr.testing.assert_identical(loaded.response_patterns, model.response_patterns)
    np.testing.assert_allclose(predicted["index"], 2 * predicted.rain[:, 3, 3])
    assert loaded.predict_interval(x).rain.dims == ("case", "bound", "lat", "lon")
    np.testing.assert_allclose(loaded.predict_proba(x, [280])["index"].sum("class"), 1)
    assert "cells of rain, index" in str(loaded.summary())
    assert "response_patterns" in loaded.to_dataset()
    found = sdrx.cross_validate(x, both, dim="case", method="pls", predictions=True)
    xr.testing.assert_equal(found.observed_rain, y)
    with pytest.raises(sdrx.InputError, match="compares the variances"):
        sdrx.fit(
            x, both.assign(index=both["index"].assign_attrs(units="K")), dim="case", method="mca"
        )


def test_coefficients_have_both_grids():
    x, y = fields()
    model = sdrx.fit(x, y, dim="case", method="ols")
    predicted = xr.dot(x, model.coefficients, dim=["lat", "lon"]) + model.intercept
    assert predicted.dims == ("case", "response_lat", "response_lon")
    np.testing.assert_allclose(predicted, model.predict(x))
    np.testing.assert_allclose(columns(predicted), regression(columns(x), y)[0])


@pytest.mark.parametrize("method", ["pls", "mca", "cca", "sir"])
def test_a_response_weight_of_two_counts_a_cell_twice_and_zero_not_at_all(method):
    x, y = fields(noise=2)
    counts = xr.DataArray(np.arange(y.sizes["lat"]) % 3, {"lat": y.lat})
    repeated = y.isel(lat=np.repeat(np.arange(len(counts)), counts)).drop_vars("lat")
    options = {"dim": "case", "method": method, "n_components": 2, "blocks": False}
    weighted = sdrx.fit(x, y, response_weight=counts[::-1], **options)
    xr.testing.assert_allclose(weighted.directions, sdrx.fit(x, repeated, **options).directions)
    scores = [
        sdrx.cross_validate(
            x, own, response_weight=weight, link="linear", folds=KFold(3), **options
        )
        for own, weight in [(y, counts), (repeated, None)]
    ]
    xr.testing.assert_allclose(scores[0].score, scores[1].score)


@pytest.mark.parametrize("method", ["pls", "cca", "sir"])
def test_each_fold_learns_y_from_its_own_rows(method):
    x, y = fields()
    options = {"dim": "case", "method": method, "n_components": 2, "link": "linear"}
    found = sdrx.cross_validate(x, y, folds=KFold(3), predictions=True, **options)
    for train, test in KFold(3).split(x):
        by_hand = sdrx.fit(x[train], y[train], **options).predict(x[test])
        xr.testing.assert_allclose(found.prediction[0, 0, test].reset_coords(drop=True), by_hand)


@pytest.mark.parametrize("responses", [20, 63, 64, 200])
def test_sir_slices_the_leading_components_of_many_responses(responses):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 10))
    y = x[:, :1] + rng.standard_normal((400, responses))
    model = sdrx.fit(x, y, method="sir", n_components=1)
    assert f"sir worked on the 2 leading components of the {responses} responses" in model.notes[-1]
    leading = np.linalg.svd((y - y.mean(axis=0)) / y.std(axis=0), full_matrices=False)[0][:, :2]
    assert sdrx.subspace_distance(model, sdrx.fit(x, leading, method="sir", n_components=1)) < 1e-8
    assert sdrx.subspace_distance(model, np.eye(10, 1)) < 0.15
    with pytest.raises(sdrx.InputError, match=r"too many|a field"):
        sdrx.moments(x, y, methods=["sir"])


def test_a_smooth_link_predicts_the_whole_field():
    x, y = fields(n=300)
    bent = y + 3 * (x[:, 0, 0].reset_coords(drop=True) / x[:, 0, 0].std().item()) ** 2
    model = sdrx.fit(x[:200], bent[:200], dim="case", method="mave", n_components=3, link="smooth")
    error = ((model.predict(x[200:]) - bent[200:]) ** 2).mean() / bent[200:].var("case").mean()
    assert error < 0.25
    assert any("smooth link predicts the 32 leading" in note for note in model.notes)


def test_components_by_iteration_are_the_exact_ones(monkeypatch):
    x, y = fields()
    options = {"dim": "case", "method": "cca", "response_rank": 2}
    exact = sdrx.fit(x, y, **options)
    monkeypatch.setattr(response_components, "_GRAM_ROWS", 0)
    xr.testing.assert_allclose(sdrx.fit(x, y, **options).directions, exact.directions)


def test_statistics_of_a_field_add_and_save(tmp_path):
    x, y = fields()
    first = sdrx.moments(x[:50], y[:50], dim="case", methods=["mca"])
    first.save(tmp_path / "first.nc")
    both = sdrx.load(tmp_path / "first.nc") + sdrx.moments(
        x[50:], y[50:], dim="case", methods=["mca"], like=first
    )
    expected = sdrx.fit(x, y, dim="case", method="mca").predict(x)
    xr.testing.assert_allclose(sdrx.fit(both, method="mca").predict(x), expected)


def test_gaps_drop_their_samples_or_their_cells():
    x, y = fields()
    y[:5, 4, 4] = np.nan
    assert sdrx.fit(x, y, dim="case", method="mca").n_samples == 115
    y[:100, 5, 5] = np.nan
    with pytest.raises(sdrx.InputError, match="2 cells of y are missing in only some"):
        sdrx.fit(x, y, dim="case", method="mca")
    model = sdrx.fit(x, y, dim="case", method="mca", missing="drop_features")
    assert (model.n_samples, model.predict(x)[0].isnull().sum()) == (120, 4)


def test_a_few_series_may_have_a_mask(tmp_path):
    x, y = fields()
    y = y[:, 0, :4].reset_coords(drop=True)
    sdrx.fit(x, y, dim="case", method="sir", link="linear").save(tmp_path / "model.nc")
    predicted = sdrx.load(tmp_path / "model.nc").predict(x)
    expected = sdrx.fit(x, y[:, 2:], dim="case", method="sir", link="linear").predict(x)
    xr.testing.assert_allclose(predicted, expected.reindex_like(y))


def test_dependence_is_seen_although_the_first_cells_are_idle():
    x, y = fields(n=300)
    x, y = (own.rolling(case=12).mean()[11:] for own in (x, y))
    y[:, :2] = 0
    assert sdrx.fit(x, y, dim="case", method="mca").details.effective_samples < 80


def test_refusals():
    x, y = fields()
    for response, options, message in [
        (y > 280, {}, "must hold numbers"),
        (y, {"method": "phd"}, "takes one response"),
        (y, {"response_weight": -y.lat}, "response_weight is -"),
        (y, {"response_weight": abs(x.lat)}, "response_weight lacks lat"),
        (y, {"response_weight": 0 * y.lat}, "0 for every response"),
        (y[:, 3, 3], {"response_weight": [1]}, "several numeric responses"),
        (y * 0, {}, "constant"),
    ]:
        with pytest.raises(sdrx.InputError, match=message):
            sdrx.fit(x, response, dim="case", **{"method": "pls"} | options)


def test_plain_responses_have_patterns_too():
    x, y = fields()
    one = y[:, 3, 3].reset_coords(drop=True)
    model = sdrx.fit(x, one, method="sir")
    assert model.response_patterns.dims == ("component",)
    np.testing.assert_allclose(
        model.response_patterns, regression(model.transform(x), one)[1][:, 0]
    )
    with pytest.raises(sdrx.InputError, match="no numeric y"):
        _ = sdrx.fit(x, one > 280, method="sir").response_patterns


def test_memory_and_reads_do_not_grow_with_the_square_of_the_responses():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((500, 10)), rng.standard_normal((500, 5000))
    tracemalloc.start()
    sdrx.fit(x, y, method="pls")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6

    def reads(responses):
        seen = []
        lazy = da.from_array(y[:, :responses], chunks=-1)
        counted = lazy.map_blocks(lambda chunk: seen.append(1) or chunk, meta=y[:0, :0])
        sdrx.fit(x, counted, method="pls")
        return len(seen)

    assert reads(150) == reads(600) <= 4


def test_each_group_has_its_own_maps():
    x, y = fields()
    leads = xr.concat([y, 2 * y.where(y.lon < 80)], "lead").assign_coords(lead=[1, 2])
    model = sdrx.fit(x, leads, dim="case", by="lead", method="mca", n_components=2)
    alone = sdrx.fit(x, leads.sel(lead=2, drop=True), dim="case", method="mca", n_components=2)
    xr.testing.assert_allclose(
        model.response_patterns.sel(lead=2, drop=True), alone.response_patterns
    )


@pytest.mark.parametrize("method", ["mca", "sir"])
def test_inference_finds_the_two_factors_and_nothing_in_noise(method):
    x, y = fields()
    assert sdrx.fit(x, y, dim="case", method=method, n_components="auto").n_components == 2
    noise = y + 1000 * np.random.default_rng(1).standard_normal(y.shape)
    real, none = (sdrx.significance(x, own, dim="case", method=method) for own in (y, noise))
    assert real.p_value < 0.01 < none.p_value


@pytest.mark.parametrize("method", ["pls", "ols"])
@pytest.mark.parametrize("chunked", ["x", "y"])
def test_held_out_fields_are_lazy_if_the_data_is(monkeypatch, method, chunked):
    monkeypatch.setattr("sdrx.inference.validation_predictions._CHUNK_VALUES", 5000)
    x, y = fields()
    y[7] = np.nan
    # Some samples are held out twice, and some never.
    folds = list(ShuffleSplit(3, test_size=0.4, random_state=0).split(x))
    options = {"dim": "case", "method": method, "n_components": [1, 2, 99], "folds": folds}
    plain = sdrx.cross_validate(x, y, predictions=True, **options)
    data = {"x": x, "y": y}
    data[chunked] = data[chunked].chunk(case=50, lat=2)
    found = sdrx.cross_validate(**data, predictions=True, **options)
    assert plain.prediction.chunks is None
    assert len(found.prediction.chunksizes["case"]) > 1
    assert bool(found.observed.chunks) == (chunked == "y")
    xr.testing.assert_allclose(found.compute(), plain)
    xr.testing.assert_equal(plain.observed, y)
    by_hand = [
        sdrx.fit(x[train], y[train], dim="case", method=method, n_components=2).predict(x[test])
        for train, test in folds
    ]
    mean = xr.concat(by_hand, "fold", join="outer").mean("fold").reindex_like(y)
    xr.testing.assert_allclose(
        plain.prediction[0, 1].reset_coords(drop=True), mean.where(y.notnull())
    )


def test_held_out_fields_too_large_for_memory_are_refused_unless_lazy():
    x, y = fields(y_shape=(40, 50))
    options = {"dim": "case", "method": "pls", "n_components": range(1, 9), "predictions": True}
    with dask.config.set({"sdrx.memory-limit": "40MB"}):
        assert sdrx.cross_validate(x, y.chunk(case=60), **options).prediction.chunks
        with pytest.raises(sdrx.InputError, match="The predictions of 8 fits"):
            sdrx.cross_validate(x, y, **options)


@pytest.mark.parametrize("metric", ["r2", "rmse", "correlation"])
def test_the_map_of_skill_is_that_of_the_held_out_predictions(metric):
    x, y = fields()
    options = {"dim": "case", "method": "ols", "metric": metric}
    found = sdrx.cross_validate(x, y, predictions=True, **options)
    error = ((found.prediction - y) ** 2).mean("case")
    expected = {
        "r2": 1 - error / y.var("case"),
        "rmse": error**0.5,
        "correlation": xr.corr(found.prediction, y, "case"),
    }
    skill = sdrx.cross_validate(x, y, **options).response_score
    xr.testing.assert_allclose(skill, expected[metric])
    assert skill.attrs == found.pooled_score.attrs


def test_variables_and_groups_have_their_own_maps_of_skill():
    x, y = fields(y_shape=(3, 4))
    options = {"dim": "case", "method": "ols"}
    alone = sdrx.cross_validate(x, y, **options).response_score
    both = sdrx.cross_validate(x, xr.Dataset({"rain": y, "snow": -y}), **options)
    xr.testing.assert_allclose(both.response_score_snow, alone)
    leads = sdrx.cross_validate(x, xr.concat([y, 2 * y], "lead"), by="lead", **options)
    xr.testing.assert_allclose(leads.response_score.isel(lead=1, drop=True), alone)
