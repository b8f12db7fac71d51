"""Awkward input where names, grids, dtypes and weights meet."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.pipeline import routes
from tests.inputs.common import FIELD, INDEX, X, Y, fit

FRAME = pd.DataFrame(X, columns=list("abcdef"))
MONTHS = pd.date_range("2000", periods=len(Y), freq="MS", name="time")
CURVED = FIELD.rename(lat="j", lon="i").assign_coords(
    j=[0, 1], i=[0, 1, 2], lat=(("j", "i"), np.arange(6.0).reshape(2, 3))
)
FLIPPED = CURVED[:, ::-1].assign_coords(j=[0, 1])


def test_numbered_and_categorical_responses_left_in_x():
    numbered = pd.DataFrame(np.column_stack([X, Y]))
    assert fit("sir", numbered, numbered[6]).basis.shape == (6, 1)
    frame = FRAME.assign(kind=np.where(Y > 0, "u", "v"))
    assert fit("sir", frame, frame.kind.astype("category")).basis.shape == (6, 1)


@pytest.mark.parametrize("p", [280, 500])
def test_days_in_the_month_do_not_turn_regularisation_off(p):
    x, days = np.random.default_rng(0).standard_normal((len(Y), p)), MONTHS.days_in_month.values
    a, b = (fit("sir", x, sample_weight=weight) for weight in (days, days / 365))
    np.testing.assert_allclose(a.basis, b.basis, atol=1e-9)
    assert a.eigenvalues[0] < 0.9


@pytest.mark.parametrize("width", [200, 400])
@pytest.mark.parametrize("method", ["ols", "graphical"])
def test_the_route_counts_features_after_masking(method, width, monkeypatch):
    monkeypatch.setattr(routes, "EXACT_LIMIT", 50)
    monkeypatch.setattr(routes, "RANDOMIZED_RANK", 2)
    masked = np.pad(X, ((0, 0), (0, width)), constant_values=np.nan)
    np.testing.assert_allclose(fit(method, masked).basis[:6], fit(method).basis)


def test_another_curvilinear_grid_with_numbered_cells():
    first = sdrx.moments(CURVED, INDEX, methods=["ols"])
    for call in (
        lambda: fit("pls", CURVED, INDEX).predict(FLIPPED),
        lambda: first + sdrx.moments(FLIPPED, INDEX, methods=["ols"]),
        lambda: fit("pls", CURVED, INDEX, feature_weight=FLIPPED.lat),
    ):
        with pytest.raises(sdrx.InputError, match="'lat' differs"):
            call()


@pytest.mark.parametrize("y", [Y > 0, pd.Categorical((Y > 0) * 3)])
def test_a_lazy_prediction_has_no_class_for_a_bad_sample(y):
    x = FIELD.copy()
    x[2, 0, 0], x[150, 0, 0] = np.nan, np.inf
    predicted = fit("sir", FIELD, y, dim="case", link="linear").predict(x.chunk(case=2))
    assert predicted.compute().isnull().values.nonzero()[0].tolist() == [2, 150]


def test_numbers_read_as_text():
    text = Y.round(1).astype(str)
    for x, y in ((FRAME, np.where(Y[5] == Y, "?", text)), (FRAME.assign(t=text), Y)):
        with pytest.raises(sdrx.InputError, match="look like them"):
            fit("sir", x, y)
    with pytest.raises(sdrx.InputError, match="look like them"):
        fit("sir", FIELD.round().astype(object).chunk(case=100), INDEX)
    codes = (np.arange(len(Y)) % 30).astype(str)
    assert fit("sir", X, codes).details.sizes["slice"] == 30


def test_a_netcdf_model_that_was_added_to_is_not_replaced(tmp_path):
    for name, group in (("a.nc", None), ("b.nc", "mine")):
        fit("sir").save(tmp_path / name)
        FIELD.to_netcdf(tmp_path / name, mode="a", group=group)
        with pytest.raises(sdrx.InputError, match="left alone"):
            fit("sir").save(tmp_path / name)


def test_the_folds_of_added_periods_stay_contiguous():
    x, y = (
        a.cumsum("case")
        .drop_vars("case", errors="ignore")
        .rename(case="time")
        .assign_coords(time=MONTHS)
        for a in (FIELD, INDEX)
    )
    parts = [sdrx.moments(x[i : i + 60], y, methods=["pls"]) for i in range(0, 300, 60)]
    added, whole = sdrx.fit(sum(parts), method="pls"), sdrx.fit(x, y, method="pls")
    assert added.details.cv_error.min() > 0.5 * whole.details.cv_error.min()
    means = sum(parts).to_dataset()["mean by folds=5"].values[:, 0]
    sizes = sum(parts).to_dataset()["weight by folds=5"].values.astype(int)
    expected = [part.mean() for part in np.split(x.values[:, 0, 0], np.cumsum(sizes)[:-1])]
    np.testing.assert_allclose(means, expected)


def test_statistics_know_the_declared_levels():
    frame = FRAME.assign(kind=pd.Categorical(np.where(np.arange(len(Y)) < 200, "u", "v")))
    first = sdrx.moments(frame[:100], Y[:100], methods=["ols"])
    total = first + sdrx.moments(frame[100:], Y[100:], methods=["ols"], like=first)
    np.testing.assert_allclose(fit("ols", total, None).basis, fit("ols", frame).basis)


def test_a_plain_y_with_dimensions_in_another_order_is_refused():
    with pytest.raises(sdrx.InputError, match="unclear"):
        fit("ols", FIELD, np.tile(Y, 2), dim=["lat", "case"])


def test_forms_of_feature_weight():
    area = FIELD[0].drop_vars("case") ** 2
    expected = fit("pls", FIELD, INDEX, feature_weight=area).basis
    for x, weight in (
        (FIELD, area.to_series()[::-1]),
        (FIELD.to_dataset(), {"field": area.values}),
    ):
        np.testing.assert_allclose(fit("pls", x, INDEX, feature_weight=weight).basis, expected)
    for weight, message in ((area.to_pandas(), "DataFrame"), (np.ma.masked_less(area, 0.1), "NaN")):
        with pytest.raises(sdrx.InputError, match=message):
            fit("pls", FIELD, INDEX, feature_weight=weight)


def test_scores_as_a_table_are_matched_by_component():
    model = fit("dr", n_components=2)
    scores = model.transform(X)
    np.testing.assert_allclose(
        model.inverse_transform(scores.to_pandas()[[2, 1]]), model.inverse_transform(scores)
    )


def test_responses_with_names_like_the_features_or_components():
    stations = xr.concat([INDEX, INDEX**2], "station").assign_coords(lat=("station", [1.0, 2.0]))
    scores = fit("pca", FIELD, None, dim="case", n_components=3).transform(FIELD)
    for x, y in ((CURVED, stations), (FIELD, scores), (FIELD, (FIELD**2).stack(z=["lat", "lon"]))):
        model = fit("pls", x, y, dim="case")
        xr.testing.assert_equal(model.to_dataset().patterns, model.patterns)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fit("sir", FIELD.rename(lon="order"), INDEX).to_dataset(),
        lambda: fit("sir", FIELD.rename(lon="slice"), INDEX).to_dataset(),
        lambda: fit("sir", FRAME.assign(component=X[:, 0], kind=np.where(Y > 9, "u", "v"))),
        lambda: fit("sir", X, Y > 0, link="linear").predict_proba(FRAME.rename_axis("class")),
    ],
)
def test_names_that_meet_ask_for_a_rename(call):
    with pytest.raises(sdrx.InputError, match="Rename"):
        call()


def test_pandas_dtypes_and_index_names():
    expected = fit("sir").transform(X)
    for frame in (
        FRAME.astype(pd.SparseDtype(float)),
        FRAME.rename_axis(0),
        FRAME.rename_axis("a"),
    ):
        np.testing.assert_allclose(fit("sir", frame).transform(frame), expected)
    flag = pd.Series(Y, dtype="Float64").mask(FRAME.index == 3) > 0
    assert fit("sir", FRAME, flag).n_samples == len(Y) - 1
    mixed = FRAME.assign(flag=flag, kind=np.where(X[:, 1] > 0, "u", "v"))
    assert fit("sir", mixed, missing="drop_samples").n_samples == len(Y) - 1


def test_a_single_feature():
    for x in (FRAME[["a"]], FRAME.a):
        model = fit("ols", x)
        expected = np.polyval(np.polyfit(FRAME.a, Y, 1), FRAME.a)
        for new in (FRAME, FRAME.a, FRAME.a.values):
            np.testing.assert_allclose(model.predict(new), expected)
        np.testing.assert_allclose(model.predict(FRAME.iloc[3]), expected[3])


def test_labels_from_other_files():
    x = FIELD.assign_coords(lat=[0.1, 0.2])
    single = x.assign_coords(lat=x.lat.astype(">f4"))[:, ::-1]
    expected = fit("sir").transform(X)
    np.testing.assert_allclose(fit("sir", x, INDEX).transform(single), expected)
    a, b = (
        v.assign_coords(lat=v.lat.astype(t)).stack(z=["lat", "lon"])
        for v, t in ((x, "f8"), (single, "f4"))
    )
    np.testing.assert_allclose(fit("sir", a, INDEX).transform(b), expected)
    dated = x.to_dataset().assign(when=("case", MONTHS))
    np.testing.assert_allclose(fit("sir", x, INDEX).transform(dated), expected)


def test_calendars_that_differ_are_named():
    noleap = xr.date_range("2000", periods=len(Y), freq="MS", calendar="noleap", use_cftime=True)
    with pytest.raises(sdrx.InputError, match="noleap calendar"):
        fit("sir", FIELD.assign_coords(case=noleap), INDEX.assign_coords(case=MONTHS.values))
