import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.testing import example
from tests.reference.models import error
from tests.support import Counted

FIELD, INDEX = example()
X, Y = FIELD.values.reshape(len(FIELD), -1), INDEX.values


def test_the_linear_link_is_least_squares_on_the_scores():
    model = FIELD.sdr.fit(INDEX.assign_attrs(units="mm"), method="dr", link="linear")
    design = np.column_stack([np.ones(len(Y)), model.transform(FIELD)])
    slopes = np.linalg.lstsq(design, Y)[0]
    predicted = model.predict(FIELD)
    np.testing.assert_allclose(predicted, design @ slopes)
    np.testing.assert_allclose(model.details.score_coefficients, slopes[1:])
    np.testing.assert_allclose(xr.dot(FIELD, model.coefficients) + model.intercept, predicted)
    assert (predicted.name, predicted.units) == ("index", "mm")


@pytest.mark.parametrize("method", ["ols", "pcr", "pls"])
def test_a_linear_link_changes_nothing_for_the_linear_predictors(method):
    y = np.column_stack([Y, X[:, 1], X[:, 2] ** 2])
    a, b = (sdrx.fit(X, y, method=method, link=link) for link in (None, "linear"))
    xr.testing.assert_identical(a.predict(X), b.predict(X))


def test_results_are_lazy():
    model, counted = sdrx.fit(X, Y, method="pls"), Counted(X)
    x = counted.chunked((100, 4))
    results = [model.transform(x), model.predict(x), model.inverse_transform(model.transform(x))]
    assert counted.reads == 0
    assert all(result.chunks for result in results)
    np.testing.assert_allclose(results[1], model.predict(X))


def test_errors_name_the_option_that_is_missing():
    model = sdrx.fit(X, Y, method="sir")
    for call in (model.predict, model.predict_proba, model.predict_interval):
        with pytest.raises(sdrx.InputError, match='link="linear"'):
            call(X)
    with pytest.raises(sdrx.InputError, match="needs classes"):
        sdrx.fit(X, Y, method="pls").predict_proba(X)


def test_a_model_cannot_be_changed_through_its_results():
    model = sdrx.fit(X, Y, method="sir")
    before = model.to_dataset()
    for result in (model.directions, model.basis, model.mean, model.eigenvalues, model.patterns):
        result.values[:] = 0
    xr.testing.assert_identical(model.to_dataset(), before)
    with pytest.raises(AttributeError):
        model.method = "other"


def test_subspace_distance():
    a, b = np.random.default_rng(0).standard_normal((2, 6, 2))
    model = FIELD.sdr.fit(INDEX, method="dr")
    assert sdrx.subspace_distance(a, b) == pytest.approx(error(a, b))
    assert sdrx.subspace_distance(b, model) == pytest.approx(error(model.basis.values, b))
    assert sdrx.subspace_distance([1, 0], [0, 1]) == pytest.approx(1)
    with pytest.raises(sdrx.InputError, match="same features and dimension"):
        sdrx.subspace_distance(a, b[:, :1])


def test_subspace_distance_matches_features_by_label():
    model = FIELD.sdr.fit(INDEX, method="dr")
    turned = FIELD[:, ::-1].T.sdr.fit(INDEX, method="dr")
    for pair in (
        (model, turned),
        (model, turned.directions),
        (turned.directions, model.directions),
    ):
        assert sdrx.subspace_distance(*pair) < 1e-9
    frame = pd.DataFrame(X, columns=list("abcdef"))
    for table in (frame, frame.assign(kind=np.array(["u", "v"])[np.arange(len(X)) % 2])):
        a, b = (sdrx.fit(t, Y, method="sir") for t in (table, table.iloc[:, ::-1]))
        assert sdrx.subspace_distance(a, b) < 1e-9
        assert sdrx.subspace_distance(a, b.basis) < 1e-9
