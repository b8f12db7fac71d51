"""The moment methods against R's dr, ldr and pls."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine

import sdrx

R = json.loads((Path(__file__).parents[1] / "reference" / "values.json").read_text())
X, Y = load_diabetes(return_X_y=True, scaled=False)
SLICED = {
    "diabetes": (X, np.searchsorted([75, 115, 165, 230], Y)),
    "wine": load_wine(return_X_y=True),
}


def assert_matches(model, expected):
    assert sdrx.subspace_distance(model, expected["directions"]) < 1e-7
    if "eigenvalues" in expected:
        np.testing.assert_allclose(
            model.eigenvalues, expected["eigenvalues"], rtol=1e-7, atol=1e-12
        )


@pytest.mark.parametrize("table", SLICED)
@pytest.mark.parametrize("method", ["sir", "save"])
def test_sliced_methods(table, method):
    assert_matches(sdrx.fit(*SLICED[table], method=method), R[table][method])


def test_slice_edges_include_their_upper_end():
    assert_matches(sdrx.fit(X, Y, method="sir", slices=[75, 115, 165, 230]), R["diabetes"]["sir"])


@pytest.mark.parametrize("form", ["response", "residual"])
def test_phd(form):
    assert_matches(sdrx.fit(X, Y, method="phd", form=form), R["diabetes"][f"phd_{form}"])


@pytest.mark.parametrize("method", ["pfc", "pir"])
def test_cubic_basis(method):
    assert_matches(sdrx.fit(X, Y, method=method), R["diabetes"]["pfc_cubic"])


@pytest.mark.parametrize(("method", "key"), [("pls", "pls3_standardized"), ("pcr", "pcr3")])
def test_fitted_values(method, key):
    fitted = sdrx.fit(X, Y, method=method, n_components=3).predict(X[:10])
    np.testing.assert_allclose(fitted, R["diabetes"][key]["fitted"], rtol=1e-9)


def lad_likelihood(x, slices, basis):
    def log_det(rows, basis):
        return np.linalg.slogdet(basis.T @ np.cov(rows.T, bias=True) @ basis)[1]

    n, p = x.shape
    within = sum(np.mean(slices == h) * log_det(x[slices == h], basis) for h in np.unique(slices))
    return -n / 2 * (p + p * np.log(2 * np.pi) + log_det(x, np.eye(p)) - log_det(x, basis) + within)


@pytest.mark.parametrize("table", SLICED)
def test_lad_is_at_least_as_likely(table):
    theirs = np.array(R[table]["lad"]["directions"])
    model = sdrx.fit(*SLICED[table], method="lad", n_components=theirs.shape[1])
    ours = lad_likelihood(*SLICED[table], model.basis.values)
    assert ours >= lad_likelihood(*SLICED[table], theirs) - 1e-9
    assert model.details.log_likelihood.item() == pytest.approx(ours, rel=1e-10)
