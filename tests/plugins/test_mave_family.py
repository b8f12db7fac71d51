"""OPG, MAVE and CVE as a user meets them."""

import csv
import warnings
from pathlib import Path

import numpy as np
import pytest

import sdrx
from sdrx.plugin import Estimate
from sdrx.testing import parametrize_with_checks
from sdrx_plugins.forward.mave import MAVE
from tests.benchmarks.r_peers import twin
from tests.plugins.few_rows import keep_few_rows
from tests.reference import acceptance, models
from tests.support import Counted

NAMES = ["opg", "mave", "cve"]
VARIANTS = [sdrx.method(name, subspace="central") for name in NAMES]
VARIANTS.append(sdrx.method("cve", weighted=True))
by_name = pytest.mark.parametrize("name", NAMES)
by_form = pytest.mark.parametrize("method", [*NAMES, *VARIANTS], ids=str)


def error(method, X, y, truth, **options):
    model = sdrx.fit(X, y, method=method, n_components=truth.shape[1], **options)
    return models.error(model.basis.values, truth)


def normal(n, p, seed=0):
    """Predictors, and noise."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p)), rng.standard_normal(n)


@parametrize_with_checks(VARIANTS)
def test_conformance(method, check):
    check(method)


@pytest.mark.parametrize("peer", ["opg", "mave", "csopg", "csmave", "cve", "ecve"])
def test_no_worse_than_r(peer):
    with Path(models.__file__).with_name("peers.csv").open() as file:
        theirs = {
            r["model"]: float(r["error"]) for r in csv.DictReader(file) if r["method"] == peer
        }
    ratios = [
        np.mean([error(twin(peer), *models.draw(name, seed)) for seed in range(10)]) / theirs[name]
        for name in models.MODELS
    ]
    assert np.log(ratios).mean() <= 0


@by_name
def test_only_the_central_subspace_holds_the_spread(name):
    X, e = normal(1000, 6)
    y = X[:, 0] + np.exp(X[:, 1] / 2) * e / 2
    assert error(name, X, y, np.eye(6, 1)) < 0.15
    # R's CSOPG has 0.244 on this draw, and a random second direction about 0.63.
    assert error(name, X, y, np.eye(6, 2), subspace="central") < 1.1 * 0.244
    X, y, truth = acceptance.draw("M6")
    assert error(name, X, y, truth, subspace="central") < 0.16 < 0.3 < error(name, X, y, truth)


@by_form
def test_classes_and_several_responses(method):
    X, e = normal(500, 6)
    classes = np.array(["a", "b", "c"])[np.where(X[:, 0] ** 2 + e / 5 > 1, 2, X[:, 1] > 0)]
    assert error(method, X, classes, np.eye(6, 2)) < 0.15
    several = np.column_stack([1e6 * (X[:, 0] ** 2 + e / 3), np.zeros(500), np.sin(X[:, 1]) + 1e8])
    assert error(method, X, several, np.eye(6, 2)) < 0.1


def test_the_central_subspace_holds_the_dependence_of_two_responses():
    X, e = normal(2000, 4)
    rho = np.tanh(2 * X[:, 0])
    y = np.column_stack([e, rho * e + np.sqrt(1 - rho**2) * normal(2000, 1, seed=1)[1]])
    assert error("mave", X, y, np.eye(4, 1), subspace="central") < 0.15


@by_form
@pytest.mark.parametrize("d", [3, 6])
def test_components_are_ordered_by_slope_and_spare_ones_come_last(method, d):
    X, e = normal(500, 6)
    model = sdrx.fit(X, X[:, 3] + np.cos(X[:, 1]) + e / 10, method=method, n_components=d)
    assert list(np.abs(model.basis.values[:, :2]).argmax(axis=0)) == [3, 1]
    share = model.details.share.values
    assert (np.diff(share) <= 0).all() and share.sum() == pytest.approx(1)


def test_opg_has_the_spectrum_of_the_true_gradients():
    X, e = normal(3000, 4)
    y = X[:, 0] + 2 * X[:, 1] + e / 2
    values = sdrx.fit(X, y, method="opg", n_components=1).eigenvalues.values * y.var()
    np.testing.assert_allclose(values, [5, 0, 0, 0], rtol=0.05, atol=0.05)


@by_form
def test_noise_converges_and_is_stable_under_rounding(method):
    X, e = normal(200, 6)
    for d in (1, 3):
        a, b = (sdrx.fit(x, e, method=method, n_components=d) for x in (X, X * (1 + 1e-12) + 7))
        assert a.details.converged
        assert sdrx.subspace_distance(a, b) < 0.02


@by_name
def test_a_spare_component_does_not_spoil_a_large_fit(name, monkeypatch):
    keep_few_rows(monkeypatch, 4000)
    X = np.random.default_rng(0).standard_t(5, (12000, 6))
    y = X[:, 0] ** 2 + normal(12000, 1)[1] / 5
    model = sdrx.fit(X, y, method=name, n_components=2)
    assert models.error(model.basis.values[:, :1], np.eye(6, 1)) < 0.02


@by_name
def test_a_fit_that_is_cut_short_warns(name, monkeypatch):
    X, y, _ = models.draw("product", 0, n=5000)
    keep_few_rows(monkeypatch, 30)
    monkeypatch.setattr("sdrx.plugin.finishing.PASSES", 1)
    with pytest.warns(sdrx.SDRWarning, match="did not converge"):
        assert not sdrx.fit(X, y, method=name).details.converged


@by_form
def test_tiny_and_noise_free_data(method):
    X, _ = normal(12, 2)
    assert error(method, X, X[:, 0] + 1e8, np.eye(2, 1)) < 0.3
    assert error(method, X[:, :1], X[:, 1], np.eye(1)) < 1e-12
    X, _ = normal(300, 5)
    assert error(method, X, X[:, 0], np.eye(5, 1)) < 0.02


@by_form
def test_weights_act_as_repeats_whatever_their_scale(method):
    X, y, _ = acceptance.draw("M4", n=140)
    weight = np.arange(140) % 3
    rows = np.repeat(np.arange(140), weight)
    repeated = sdrx.fit(X[rows], y[rows], method=method)
    for scale in (1, 1e-9, 1000):
        weighted = sdrx.fit(X, y, method=method, sample_weight=weight * scale)
        assert sdrx.subspace_distance(weighted, repeated) < 0.02


@by_name
def test_a_few_heavy_rows_decide(name):
    X, e = normal(3000, 6)
    heavy = np.arange(3000) % 15 == 0
    y = np.where(heavy, X[:, 0] ** 2, X[:, 1]) + e / 5
    assert error(name, X, y, np.eye(6, 1), sample_weight=np.where(heavy, 1, 1e-7)) < 0.1


@by_name
def test_skewed_predictors_and_a_wavy_link(name):
    X, e = normal(400, 6)
    assert error(name, np.exp(X), np.cos(np.exp(X[:, 0])) + e / 5, np.eye(6, 1)) < 0.05
    wavy, straight = (
        sdrx.fit(X, y + e / 5, method=name, n_components=1) for y in (np.sin(3 * X[:, 0]), X[:, 0])
    )
    assert models.error(wavy.basis.values, np.eye(6, 1)) < 0.03
    assert wavy.details.bandwidth < 0.75 * straight.details.bandwidth


def test_mave_with_a_hundred_features():
    assert error("mave", *models.draw("product", 0, n=5000, p=100)) < 0.15


@by_name
@pytest.mark.parametrize("subspace", ["mean", "central"])
def test_every_row_counts_in_a_few_passes(name, subspace, out_of_core, monkeypatch):
    keep_few_rows(monkeypatch, 500, sample=2000)
    X, y, truth = models.draw("rational", 0, n=20000, p=6)
    counted = Counted(X)
    model = sdrx.fit(counted.chunked((7000, 6)), y, method=name, subspace=subspace)
    assert counted.reads <= 2 + model.details.full_rounds <= 4
    on_sample = error(name, X[:500], y[:500], truth, subspace=subspace)
    assert models.error(model.basis.values, truth) < on_sample / 3


@by_name
def test_a_cluster_agrees_with_memory(name, client, out_of_core, monkeypatch):
    import dask.array as da

    keep_few_rows(monkeypatch, 500)
    X, y, _ = models.draw("product", 0, n=5000, p=5)
    here = sdrx.fit(X, y, method=name, subspace="central")
    lazy = da.from_array(X, chunks=(1300, 3)), da.from_array(y, chunks=2000)
    assert sdrx.subspace_distance(sdrx.fit(*lazy, method=name, subspace="central"), here) < 1e-4


def test_bad_options_and_sizes_are_refused():
    X, e = normal(3000, 520)
    with pytest.raises(sdrx.InputError, match="central"):
        sdrx.method("mave", subspace="centre")
    with pytest.raises(sdrx.InputError, match="True or False"):
        sdrx.method("cve", weighted="no")
    with pytest.raises(sdrx.InputError, match=r"max_rank.*mave"):
        sdrx.fit(X, e, method="opg")


def test_a_start_for_other_methods_reads_only_a_sample(out_of_core):
    class Start(MAVE):
        def fit(self, problem):
            return Estimate(basis=self.on_sample(problem, rows=1000))

    X, y, truth = models.draw("product", 0, n=5000)
    counted = Counted(X)
    assert error(Start(), counted.chunked((2000, 10)), y, truth) < 0.1
    assert counted.reads == 2


@by_name
def test_a_tiny_fit_ignores_the_order_of_its_rows(name):
    X, e = normal(15, 3)
    a, b = (sdrx.fit(X[::step], e[::step], method=name).transform(X) for step in (1, -1))
    np.testing.assert_allclose(a, b, atol=1e-9)


def test_anchors_in_the_tails_do_not_slow_the_fall_of_the_error():
    X, e = normal(400_000, 8)
    X /= np.sqrt(np.random.default_rng(1).chisquare(4, (len(X), 1)) / 4)
    y = np.sin(X[:, 0]) + 1.5 * np.tanh(X[:, 1]) + 0.3 * e
    few, many = (error("mave", X[:n], y[:n], np.eye(8, 2)) for n in (4000, len(X)))
    assert many < few / 6


def correlated(rng, n, p, rho):
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return rng.standard_normal((n, p)) @ np.linalg.cholesky(rho**lags).T


@pytest.mark.parametrize(("mixture", "published"), [(False, 0.383), (True, 0.457)])
def test_cve_is_near_its_papers_errors_in_any_units(mixture, published):
    """The predictors and link of M1 and M2 in Fertl and Bura (2022), with normal noise."""
    truth, units, errors = (np.arange(20) < 6)[:, None] / 6**0.5, np.geomspace(1e-3, 1e3, 20), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = correlated(rng, 100, 20, 0 if mixture else 0.5)
        x += mixture * rng.choice([1, -1], (100, 1), p=[0.3, 0.7])
        y = np.cos(x @ truth[:, 0]) + 0.5 * rng.standard_normal(100)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "cve did not converge")
            model = sdrx.fit(x * units, y, method="cve", n_components=1)
        errors.append(models.error(model.basis.values * units[:, None], truth))
    assert np.mean(errors) < 1.2 * published


def test_cve_finds_a_direction_of_little_variance():
    rng = np.random.default_rng(0)
    x, truth = correlated(rng, 120, 10, 0.9), np.r_[1, -2, 1, np.zeros(7)]
    model = sdrx.fit(x, x @ truth + 0.2 * rng.standard_normal(120), method="cve", n_components=1)
    assert sdrx.subspace_distance(model, truth) < 0.15


@pytest.mark.parametrize("name", ["opg", "mave", "cve"])
@pytest.mark.parametrize("n", [400, 2500])
def test_wild_responses_do_not_turn_the_directions(name, n, monkeypatch):
    keep_few_rows(monkeypatch, 500)
    x, y, truth = models.draw("product", 50, n=n, p=6)
    clean = sdrx.subspace_distance(sdrx.fit(x, y, method=name), truth)
    y[:2] = 870, -12345
    assert sdrx.subspace_distance(sdrx.fit(x, y, method=name), truth) < 2 * clean
