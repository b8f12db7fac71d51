"""The pass that finishes iterative fits to large data."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest

import sdrx
from sdrx.numerics.links import Link, ScoredRows
from sdrx.plugin import Estimate, Guess, Method, finish
from sdrx_plugins.forward.large import fit_large
from tests.plugins.few_rows import keep_few_rows
from tests.reference.models import error
from tests.support import Counted


@dataclass(frozen=True, kw_only=True)
class FromRoughGuess(Method):
    name = "rough"

    def fit(self, problem):
        basis = np.eye(problem.p, problem.n_components) + 0.1
        found = finish(problem, Guess(basis=basis, responses=problem.standard_y()))
        return Estimate(basis=found.basis, details={"passes": found.passes})


def skewed(n, p=6, seed=0):
    """Exponential predictors that are correlated, and normal noise."""
    rng = np.random.default_rng(seed)
    x = rng.exponential(size=(n, p)) - 1
    return x + 0.5 * np.roll(x, 1, axis=1), rng.standard_normal(n)


def fitted_error(x, y, d, method="mave", **options):
    model = sdrx.fit(x, y, method=method, n_components=d, **options)
    return error(model.basis.values, np.eye(x.shape[1], d))


def test_a_link_has_the_values_and_slopes_of_its_function():
    u = np.random.default_rng(0).uniform(-2, 2, (6000, 2))
    y = np.column_stack([np.sin(u[:, 0]) + u[:, 1], u[:, 0] * u[:, 1]])
    link = Link.chosen(ScoredRows(x=u, y=y, w=np.ones(len(u)), n=len(u)), u)
    a, b = at = u[:50].T / 2
    values, slopes = link.values_and_slopes(at)
    np.testing.assert_allclose(values, [np.sin(a) + b, a * b], atol=0.01)
    np.testing.assert_allclose(slopes, [[np.cos(a), b], [1 + 0 * a, a]], atol=0.02)


@pytest.mark.parametrize("weighted", [False, True])
def test_one_pass_reaches_least_squares_on_every_row(weighted, monkeypatch):
    keep_few_rows(monkeypatch, 8000)
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((120_000, 6)), rng.uniform(0.1, 2, 120_000) ** weighted
    y = x[:, 0] + rng.standard_normal(len(x))
    exact = np.linalg.lstsq(np.c_[x, np.ones(len(x))] * w[:, None] ** 0.5, y * w**0.5)[0][:6, None]
    model = sdrx.fit(x, y, method=FromRoughGuess(), n_components=1, sample_weight=w)
    assert model.details.passes == 1
    assert error(model.basis.values, exact) < error(exact, np.eye(6, 1)) / 2


def test_precision_offsets_chunks_and_masks_do_not_matter(monkeypatch):
    keep_few_rows(monkeypatch, 4000)
    x, e = skewed(40_000)
    y = np.sin(x[:, 0]) + 0.3 * e
    other = np.c_[x + 100, np.full(len(x), np.nan)].astype(np.float32)
    plain, stored = (
        sdrx.fit(own, y, method="mave", n_components=1).basis.values[:6]
        for own in (x, da.from_array(other, chunks=(30_000, 4)))
    )
    assert error(plain, stored) < 1e-4


@pytest.mark.parametrize("name", ["mave", "opg", "kdr", "lsr"])
def test_the_error_keeps_falling_on_skewed_rows_that_are_sorted(name):
    x, e = skewed(300_000)
    y = np.sin(2 * x[:, 0]) + 0.3 * e
    order = np.argsort(y)
    # With the true link and no correlation, least squares errs by about 0.3 sqrt(5 / (2 n)).
    assert fitted_error(x[order], y[order], 1, name) < 2.5 * 0.3 * np.sqrt(2.5 / len(x))


@pytest.mark.parametrize("method", ["lsr", "kdr", sdrx.method("opg", subspace="central")])
def test_a_signal_in_the_spread_alone(method):
    x, e = skewed(150_000)
    assert fitted_error(x, np.exp(np.tanh(x[:, 0])) * e, 1, method) < 0.02


def test_a_rare_class_is_not_taken_for_detail():
    errors = []
    for rng in map(np.random.default_rng, range(3)):
        x = rng.standard_normal((600_000, 6))
        y = np.where(x[:, 0] + rng.standard_normal(len(x)) > 4.4, "rare", "usual")
        errors.append(fitted_error(x, y, 1))
    assert np.mean(errors) < 0.06


def test_rare_rows_join_the_sample_in_one_read_whatever_the_chunks(out_of_core, monkeypatch):
    monkeypatch.setattr("sdrx.plugin.finishing.CACHE_VALUES", 0)
    keep_few_rows(monkeypatch, 8000)
    x, noise = skewed(80_000, p=4)
    y = np.maximum(x[:, 0] + 0.5 * noise - 4, 0)
    counted = Counted(x)
    chunked = sdrx.fit(counted.chunked((30_000, 4)), y, method="mave", n_components=1)
    assert counted.reads <= 3 and chunked.details.full_rounds == 2
    assert error(chunked.basis.values, np.eye(4, 1)) < 0.06
    assert sdrx.subspace_distance(chunked, sdrx.fit(x, y, method="mave", n_components=1)) < 0.01


def test_a_class_that_the_sample_lacks_gives_a_finite_basis(monkeypatch):
    keep_few_rows(monkeypatch, 500)
    x, _ = skewed(50_000)
    model = sdrx.fit(x, np.where(np.arange(len(x)) < 2, "a", "b"), method="mave", n_components=1)
    assert np.isfinite(model.basis.values).all()


def test_indicators_that_the_sample_lacks_do_not_throw_the_step(monkeypatch):
    keep_few_rows(monkeypatch, 4000)
    x, e = skewed(200_000)
    x[:, 3:] = np.arange(len(x))[:, None] // 4 == [1, 2, 3]
    model = sdrx.fit(x, np.sin(x[:, 0]) + 0.3 * e, method="mave", n_components=1)
    assert error(model.basis.values * x.std(axis=0)[:, None], np.eye(6, 1)) < 0.01


def test_a_direction_too_weak_for_a_few_rows_is_found():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((100_000, 8))
    y = x[:, 0] + 0.08 * x[:, 1] ** 2 + rng.standard_normal(len(x))
    assert fitted_error(x, y, 2, "kdr") < 0.1


def test_a_first_search_that_ends_far_off_is_made_again_on_more_rows():
    sizes = []

    class Misled(FromRoughGuess):
        def fit(self, problem):
            def search(within, rows):
                sizes.append(rows)
                basis = np.eye(within.p, 1) + (0.4 if len(sizes) == 1 else 0)
                return Guess(basis=basis, responses=problem.standard_y())

            return Estimate(basis=fit_large(problem, search, problem.standard_y()).basis)

    x, e = skewed(40_000)
    assert fitted_error(x, x[:, 0] + e / 5, 1, Misled()) < 0.01
    assert sizes[1] > 10 * sizes[0]


@pytest.mark.parametrize("name", ["mave", "kdr"])
def test_the_first_read_draws_the_sample(name):
    x, e = skewed(400_000)
    y, counted = np.sin(x[:, 0]) + 0.3 * e, Counted(x)
    model = sdrx.fit(counted.chunked((70_000, 6)), y, method=name, n_components=1)
    assert counted.reads == 2
    assert error(model.basis.values, np.eye(6, 1)) < 0.004
