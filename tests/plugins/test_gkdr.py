import numpy as np
import pytest

import sdrx
from tests.reference import acceptance, models


def test_with_every_row_a_landmark_it_is_the_definition():
    X, y, _ = acceptance.draw("M4", n=120, p=4)
    classes = np.digitize(y, [0, 1.5])
    model = sdrx.fit(X, classes.astype(str), method="gkdr")
    whiten = np.linalg.inv(np.linalg.cholesky(np.cov(X.T, bias=True))).T
    z, centre = X @ whiten, np.eye(120) - 1 / 120
    gaps = z - z[:, None]
    squares = (gaps**2).sum(axis=2)
    bandwidth = np.sqrt(np.median(squares[squares > 0]))
    kernel = np.exp(-squares / (2 * bandwidth**2))
    indicators = centre @ np.eye(3)[classes]
    indicators /= np.sqrt(indicators.var(axis=0).sum())
    ridge = model.details.kernel_ridge.item()
    dual = np.linalg.solve(centre @ kernel @ centre + ridge * np.eye(120), indicators)
    slopes = np.einsum("ij,ijp,jq->iqp", kernel, gaps, dual).reshape(-1, 4) / bandwidth**2
    values, vectors = np.linalg.eigh(slopes.T @ slopes / 120)
    np.testing.assert_allclose(model.eigenvalues, values[::-1], rtol=5e-3)
    assert models.error(model.basis.values, whiten @ vectors[:, 2:]) < 1e-3


@pytest.mark.parametrize(
    ("name", "n", "limit"), [("M4", 200, 0.2), ("M6", 200, 0.35), ("M4", 20000, 0.03)]
)
def test_the_subspace_is_found(name, n, limit):
    X, y, truth = acceptance.draw(name, n=n)
    model = sdrx.fit(X, y, method="gkdr", n_components=truth.shape[1])
    assert acceptance.largest_sine(model, truth) < limit
