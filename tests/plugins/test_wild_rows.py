"""A few rows with a wild x do not decide the methods that smooth or measure distances."""

import numpy as np
import pytest

import sdrx
from tests.plugins.few_rows import keep_few_rows

TRUTH = np.array([[1.0, 1.0, 0.0, 0.0]]).T


def draw(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, 4))
    return x, np.sin(x @ TRUTH)[:, 0] + 0.2 * rng.standard_normal(n)


@pytest.mark.parametrize("name", ["mave", "opg", "cve", "kdr", "gkdr", "dcov", "lsr"])
def test_the_fit_is_that_of_the_other_rows(name):
    x, y = draw(150)
    others = sdrx.fit(x[3:], y[3:], method=name, n_components=1)
    # The first hides the second.
    x[0, 0], x[1, 0], x[2, 2] = 123456789.1, -987.6, 4321.5
    model = sdrx.fit(x, y, method=name, n_components=1)
    assert sdrx.subspace_distance(model, others) < 0.03
    assert "wild: 3" in str(model.summary())
    if name == "lsr":
        np.testing.assert_allclose(model.predict(x[3:]), others.predict(x[3:]), atol=0.05)


def test_a_wild_row_outside_the_sample_is_found(monkeypatch):
    keep_few_rows(monkeypatch, 200, 500)
    x, y = draw(2000)
    x[0, 0] = 98765.4
    model = sdrx.fit(x, y, method="mave", n_components=1)
    assert sdrx.subspace_distance(model, TRUTH) < 0.03


def test_a_rare_category_is_not_wild():
    x, y = draw(300)
    x[:, 3] = np.arange(300) < 3
    assert "wild" not in str(sdrx.fit(x, y, method="mave", n_components=1).summary())
