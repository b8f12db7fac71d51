"""The criteria that resample, and the default."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.plugin import Activation, Affine, ChiSquare, Estimate, Method, Theory, Traits
from sdrx.tuning import heldout_dimension
from sdrx_plugins.kernel.kdr import KDR
from tests.inference.simulation import LINKS, draw, persistent, unrelated
from tests.support import Counted


def selected(x, y, method, **options):
    return int(sdrx.select_dimension(x, y, method=method, **options).selected)


def factors(n, p, d, noise=1.0):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((n, d))
    x = scores @ rng.standard_normal((d, p)) + noise * rng.standard_normal((n, p))
    return x, scores[:, 0] + 0.3 * rng.standard_normal(n)


def series(seed, slope, n=600):
    values = persistent(np.random.default_rng(seed), (n, 5))
    x = xr.DataArray(values[:, :4], dims=("time", "site"))
    return x, xr.DataArray(slope * values[:, 0] + values[:, 4], dims="time")


@pytest.mark.parametrize(
    ("method", "links"),
    [
        ("sir", "noise linear ratio"),
        ("pfc", "noise linear ratio"),
        ("save", "noise square product"),
        ("phd", "noise square product"),
        ("dr", "noise linear mixed"),
    ],
)
@pytest.mark.parametrize("tails", [None, 7])
def test_default_finds_the_dimension(method, links, tails):
    cases = [(link, seed) for link in links.split() for seed in range(1000, 1003)]
    hits = [selected(*draw(k, seed, tails=tails), method) == LINKS[k][0] for k, seed in cases]
    assert np.mean(hits) >= 0.85


@pytest.mark.parametrize(
    ("method", "link"), [("mave", "noise"), ("mave", "mixed"), (KDR(), "square"), ("lad", "mixed")]
)
def test_methods_without_a_spectrum_cross_validate(method, link):
    found = sdrx.select_dimension(*draw(link, 1, n=400, p=4, tails=7), method=method)
    assert (found.attrs["criterion"], found.selected) == ("cv", LINKS[link][0])
    assert found.score[0] == pytest.approx(1, abs=0.03)


def test_a_mean_method_does_not_count_a_direction_of_spread():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 3))
    y = x[:, 0] + 0.5 * np.exp(0.7 * x[:, 1]) * rng.standard_normal(600)
    assert selected(x, y, "mave", n_components=2) == 1
    assert selected(x, y, "lad", n_components=2) == 2


def test_permutation_holds_under_heavy_tails():
    options = {"method": "save", "criterion": "permutation", "resamples": 39, "n_components": 2}
    data = [draw("square", seed, n=400, tails=7) for seed in range(12)]
    p = np.array([sdrx.select_dimension(x, y, **options).p_value for x, y in data])
    np.testing.assert_allclose(p[:, 0], 1 / 40)
    assert 0.3 < p[:, 1].mean() < 0.7


@pytest.mark.parametrize("criterion", ["ladle", "cv"])
@pytest.mark.parametrize(("n", "p", "noise"), [(400, 10, 1), (60, 300, 1), (200, 20, 0)])
def test_pca_finds_the_factors(criterion, n, p, noise):
    assert selected(1e-4 * factors(n, p, 3, noise)[0], None, "pca", criterion=criterion) == 3


@pytest.mark.parametrize("criterion", ["ladle", "cv"])
def test_pca_finds_nothing_in_noise(criterion):
    noise = np.random.default_rng(0).standard_normal((10, 500, 6))
    assert sum(selected(x, None, "pca", criterion=criterion) > 0 for x in noise) <= 1


def test_standardised_factors_may_have_unequal_noise():
    x = factors(500, 9, 2, np.geomspace(0.2, 2, 9))[0]
    assert selected(x, None, "pca", standardize=True) == 2


def test_wide_data_is_cross_validated():
    x, y = factors(80, 400, 3)
    found = sdrx.select_dimension(x, y, method="sir")
    assert (found.attrs["criterion"], found.selected) == ("cv", 1)
    assert selected(x, np.random.default_rng(1).permutation(y), "sir") == 0


def test_a_wide_fit_on_the_features_themselves_is_refitted_on_them():
    x, y = factors(80, 400, 1)
    assert selected(x, y, "pfc", structure="diagonal") == 1
    assert selected(x, y, "pfc", structure="diagonal", criterion="bic") == 1


@pytest.mark.parametrize("method", ["pls", "pcr"])
def test_linear_predictors_agree_with_their_own_choice(method):
    x, y = factors(300, 12, 3)
    model, found = sdrx.fit(x, y, method=method), sdrx.select_dimension(x, y, method=method)
    assert found.selected == model.n_components
    np.testing.assert_allclose(found.score[1:], model.details.cv_error)
    assert selected(*draw("noise", 0), "pls") == 0


@pytest.mark.parametrize("p", [1, 2])
def test_every_direction_may_count(p):
    rng = np.random.default_rng(0)
    x, e = rng.standard_normal((600, p)), rng.standard_normal(600)
    assert selected(x, (x**2).sum(axis=1) + 0.3 * e, "dr") == p
    assert selected(x, x[:, 0] ** 2 + 0.3 * e, "dr") == 1
    assert selected(x, e, "dr") == 0


@pytest.mark.parametrize("method", ["sir", "dr", "phd", "lad", "ols"])
def test_twelve_rows_of_noise_show_nothing(method, recwarn):
    values = np.random.default_rng(0).standard_normal((12, 3))
    assert selected(values[:, :2], values[:, 2], method) == 0


@pytest.mark.parametrize("criterion", ["ladle", "permutation", "cv"])
def test_units_chunks_and_missing_rows_change_nothing(criterion):
    x, y = draw("square", 0, n=300, p=4)
    options = {"method": "phd", "criterion": criterion, "resamples": 20, "n_components": 2}
    plain = sdrx.select_dimension(x, y, **options)
    other = xr.DataArray(np.vstack([x[:1], x * [1e-6, 1, 1e6, 3]]), dims=("case", "band"))
    response = xr.DataArray(np.append(np.nan, y + 1e8), dims="case")
    found = other.chunk(case=70).sdr.select_dimension(response, **options)
    xr.testing.assert_allclose(found, plain, rtol=1e-4, atol=1e-7)


def test_classes_several_responses_and_weights():
    x, y = draw("linear", 0)
    classes = np.where(y > 0, "high", "low")
    classes[0] = "odd"
    assert selected(x, classes, "sir") == selected(x, classes, "sir", criterion="cv") == 1
    assert selected(x, np.stack([y, x[:, 4]], axis=1), "sir") == 2
    weights = np.random.default_rng(0).uniform(0.2, 2, 800)
    assert selected(x, y, "dr", sample_weight=weights) == 1
    counts = np.rint(weights).astype(int)
    xr.testing.assert_allclose(
        sdrx.select_dimension(x, y, method="dr", repeats=counts),
        sdrx.select_dimension(
            x.repeat(counts, axis=0), y.repeat(counts), method="dr", blocks=False
        ),
    )


@pytest.mark.parametrize("criterion", ["ladle", "permutation", "cv"])
def test_persistence_in_time_is_no_signal(criterion):
    options = {"method": "sir", "criterion": criterion, "n_components": 1, "resamples": 39}
    found = [sdrx.select_dimension(*series(seed, 0), **options) for seed in range(8)]
    assert sum(int(each.selected) for each in found) <= 1
    assert found[0].attrs["block_length"] > 20
    assert sdrx.select_dimension(*series(0, 2), **options).selected == 1


def test_resamples_may_lack_directions():
    x, y = draw("linear", 0)
    classes = np.where(y > 0, "high", "low")
    classes[:8] = list("abcdefgh")
    assert selected(x, classes, "sir") == 1
    assert selected(factors(12, 200, 1)[0], None, "pca") == 1


def test_large_data_takes_two_passes_and_shows_a_weak_direction():
    rng = np.random.default_rng(0)
    x = Counted(rng.standard_normal((200_000, 5)))
    y = x.values[:, 0] + 0.04 * x.values[:, 1] ** 2 + 0.5 * rng.standard_normal(200_000)
    options = {"method": "dr", "criterion": "ladle"}
    found = sdrx.select_dimension(x.chunked((30_000, 5)), y, **options)
    assert (found.selected, found.attrs["samples_used"], x.reads) == (2, 200_000, 2)
    xr.testing.assert_allclose(found, sdrx.select_dimension(x.values, y, **options), atol=1e-9)
    assert selected(x.values, y, "dr") == 2
    assert selected(x.values[:3000], y[:3000], "dr") == 1
    assert selected(x.values, y, "phd") == 1


def test_a_long_series_is_resampled_in_spans():
    x, y = series(0, 0, 30_000)
    assert selected(x, y, "sir", criterion="ladle") == 0
    found = sdrx.select_dimension(x, y + x[:, 0] ** 2, method="phd", criterion="ladle")
    assert found.selected == 1
    assert found.attrs["samples_used"] == pytest.approx(10_000, rel=0.01)


@pytest.mark.parametrize("criterion", ["ladle", "weighted_chi2"])
def test_on_a_cluster(client, out_of_core, criterion):
    x, y = draw("linear", 0, n=12_000, p=4)
    chunked = xr.DataArray(x, dims=("sample", "feature")).chunk(sample=5000)
    options = {"method": "sir", "criterion": criterion}
    found = sdrx.select_dimension(chunked, xr.DataArray(y, dims="sample"), **options)
    xr.testing.assert_allclose(found, sdrx.select_dimension(x, y, **options), atol=1e-9)


def test_auto_fits_the_choice_and_warns_of_none():
    assert sdrx.fit(*draw("mixed", 0), method="dr", n_components="auto").n_components == 2
    with pytest.warns(sdrx.SDRWarning, match="chose 0"):
        assert sdrx.fit(*draw("noise", 0), method="dr", n_components="auto").n_components == 1


@dataclass(frozen=True, kw_only=True)
class Bent(Method):
    """A nonlinear embedding with no theory: tanh of the leading principal scores."""

    name = "bent"
    traits = Traits(needs_y=False, whitens=False, linear=False)

    def fit(self, problem):
        axes = np.linalg.eigh(problem.covariance)[1][:, ::-1][:, : problem.n_components]
        return Estimate(embedding=(Affine(axes / 10), Activation("tanh")))


@dataclass(frozen=True, kw_only=True)
class Opinionated(Bent):
    def theory(self):
        def tests(problem, count):
            return [ChiSquare(50.0 * (k < 3), 2, "nothing") for k in range(count)]

        return Theory(chi2=tests, default="chi2")


def test_plugins_get_a_default_from_their_traits_or_name_their_own():
    x, _ = factors(400, 8, 2)
    assert selected(x, None, Bent()) == 2
    found = sdrx.select_dimension(x, method=Opinionated())
    assert (found.selected, found.attrs["assumes"]) == (3, "nothing")
    assert found.p_value[0] == pytest.approx(np.exp(-25))
    with pytest.raises(sdrx.InputError, match="nonlinearly"):
        sdrx.bootstrap(x, method=Bent())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "ladel"}, "Did you mean 'ladle'"),
        ({"criterion": "bic"}, "chi2, weighted_chi2, permutation, ladle, cv"),
        ({"criterion": "permutation", "method": "pca"}, "one of: ladle, cv"),
        ({"level": 0}, "level"),
        ({"level": 5}, "level"),
        ({"resamples": 2}, "resamples"),
        ({"block_length": 5}, "needs a time series"),
        ({"slice": 4}, "Did you mean 'slices'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.select_dimension(*draw("linear", 0), **{"method": "sir", **options})


def test_gkdr_finds_a_clear_line_in_few_rows():
    x = np.random.default_rng(0).standard_normal((90, 6))
    assert sdrx.select_dimension(x[:, :5], x[:, 0] + 0.1 * x[:, 5], method="gkdr").selected == 1


@pytest.mark.parametrize("method", ["sir", "dr", "ols"])
def test_the_default_finds_a_plain_but_weak_trend(method):
    values = np.random.default_rng(0).standard_normal((12, 200, 11))
    found = [selected(each[:, :10], 0.4 * each[:, 0] + each[:, 10], method) for each in values]
    assert found.count(1) >= 10


def test_the_default_finds_the_direction_of_a_rare_class():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 50))
    assert selected(x, rng.logistic(size=3000) < 0.7 * x[:, 0] - 3, "sir") == 1


@pytest.mark.parametrize(
    ("method", "n", "p"), [("pcr", 100, 20), ("pcr", 40, 90), ("pls", 100, 20), ("sir", 50, 10)]
)
def test_small_samples_of_noise_show_no_direction(method, n, p):
    values = np.random.default_rng(0).standard_normal((20, n, p + 1))
    assert np.count_nonzero([selected(each[:, :p], each[:, p], method) for each in values]) <= 2


@pytest.mark.parametrize("kind", ["series", "members", "map"])
def test_dependent_noise_shows_no_direction(kind):
    data = [unrelated(kind, seed) for seed in range(10)]
    assert np.count_nonzero([selected(x, y, "pls", dim=dim) for x, y, dim in data]) <= 1
    assert np.count_nonzero([selected(x, y, "sir", dim=dim) for x, y, dim in data[:4]]) == 0


def test_a_trend_does_not_move_the_permutation_test_of_phd():
    x, y = draw("square", 0, n=300)
    options = {"method": "phd", "criterion": "permutation", "n_components": 2, "resamples": 39}
    flat, steep = (sdrx.select_dimension(x, y + slope * x[:, 5], **options) for slope in (0, 20))
    xr.testing.assert_allclose(flat, steep)
    assert steep.selected == 1


def test_few_groups_or_steps_do_not_hide_a_plain_signal():
    x, y = draw("linear", 0, n=90)
    site = np.arange(90) // 30
    assert selected(x, y, "pls", blocks=site) > 0
    assert selected(x + site[:, None], y + site, "pls", blocks=site) > 0
    rng = np.random.default_rng(0)
    index = xr.DataArray(rng.standard_normal(20), dims="year")
    field = xr.DataArray(persistent(rng, (20, 100)), dims=("year", "cell")) + index / 2
    assert selected(field, index, "pls") > 0


@pytest.mark.parametrize(("method", "link"), [("phd", "product"), ("dr", "mixed")])
def test_spare_components_of_a_series_do_not_count(method, link):
    series = [persistent(np.random.default_rng(seed), (800, 7), 0.8) for seed in range(4)]
    found = [selected(v[:, :6], LINKS[link][1](*v.T[[0, 1, 6]]), method) for v in series]
    assert found.count(2) >= 3


@pytest.fixture
def trained(monkeypatch):
    """The rows and the components of each fit to a fold."""
    fit_problem, sizes = heldout_dimension.fit_problem, []

    def watched(problem, method, options, choose):
        sizes.append((problem.n_rows, options.n_components))
        return fit_problem(problem, method, options, choose)

    monkeypatch.setattr(heldout_dimension, "fit_problem", watched)
    return sizes


def test_a_plain_dimension_takes_few_folds_and_few_rows(trained):
    found = sdrx.select_dimension(*draw("mixed", 0, n=6000), method="mave")
    assert found.selected == 2
    assert sum(rows for rows, _ in trained) < 3 * 4 * 4000 / 2
    # The noise has 0.09 of a variance of 3.09.
    np.testing.assert_allclose(found.score[[0, 2]], [1, 0.03], atol=0.01)
    assert found.score[1] > 0.2 and found.standard_error[2] == 0


def test_the_criterion_by_name_scores_every_fold(trained):
    selected(*draw("linear", 0, n=200, p=4), "mave", criterion="cv", n_components=2)
    assert sorted(trained) == [(160, 1)] * 5 + [(160, 2)] * 5


@pytest.mark.parametrize(("bend", "noise"), [(0.07, 0.5), (0.05, 0.02)])
def test_a_faint_direction_is_sought_in_all_the_rows(bend, noise):
    x = np.random.default_rng(0).standard_normal((9000, 11))
    assert selected(x[:, :10], x[:, 0] + bend * x[:, 1] ** 2 + noise * x[:, 10], "mave") == 2


def test_a_rare_event_is_not_thinned_away(trained):
    x = np.random.default_rng(0).standard_normal((6000, 4))
    assert selected(x, x[:, 0] > 2.7, "mave", n_components=1) == 1
    assert min(rows for rows, _ in trained) == 4000
