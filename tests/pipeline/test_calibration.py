"""Probabilities and intervals hold on new data, whatever the training rows suggested."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import sdrx
from tests.reference.dependent import KINDS, coverage, fitted, log_loss
from tests.support import Counted


def normal(n, p, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p))


def width(model, x, level=0.9):
    return model.predict_interval(x, level).diff("bound").values.squeeze()


@pytest.mark.parametrize("p", [10, 50, 500])
@pytest.mark.parametrize(("method", "link"), [("sir", "linear"), ("sir", "smooth"), ("pls", None)])
def test_coin_flips_get_their_base_rate(p, method, link):
    losses = []
    for seed in range(4):
        z = normal(600, p + 1, seed)
        x, heads = z[:, 1:], xr.DataArray(z[:, 0] > 0, dims="sample")
        model = sdrx.fit(x[:100], heads[:100].values, method=method, link=link)
        losses.append(log_loss(model, x[100:], heads[100:]))
    assert np.mean(losses) < 0.74


@pytest.mark.parametrize("p", [10, 50, 300])
@pytest.mark.parametrize("method", ["sir", "pls"])
def test_with_signal_confidence_is_accuracy(p, method):
    gaps = []
    for seed in range(8):
        z = normal(1100, p + 2, seed)
        x, classes = z[:, 2:] + 0.5 * z[:, :1], z[:, 0] + 0.5 * z[:, 1] > 0
        model = sdrx.fit(x[:100], classes[:100], method=method, link="linear")
        right = (model.predict(x[100:]).values == classes[100:]).mean()
        assert right > 0.65
        gaps.append(model.predict_proba(x[100:]).max("class").mean() - right)
    assert abs(np.mean(gaps)) < 0.05


@pytest.mark.parametrize("p", [10, 400])
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover(kind, p):
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        n = 400 if "0.95" in kind else 120
        (x, signal, noise), (new, new_signal, new_noise) = (
            KINDS[kind](rng, m, p) for m in (n, 900)
        )
        model = fitted(sdrx.fit, x, signal + noise, method="pls")
        covered.append(coverage(model, new, new_signal + new_noise))
    assert 0.84 < np.mean(covered) < 0.97


def test_without_skill_an_interval_is_the_spread_of_y():
    z = normal(400, 601)
    x, y = z[:, 1:], 5 + 2 * z[:, 0]
    limits = sdrx.fit(x[:200], y[:200], method="pls").predict_interval(x[200:])
    np.testing.assert_allclose(limits.mean("sample"), np.quantile(y[:200], [0.05, 0.95]), atol=0.3)
    assert limits.std("sample").max() < 0.3


def test_a_wild_y_does_not_widen_intervals():
    z = normal(400, 4)
    x, y = z[:, 1:], z[:, 1] ** 2 + 0.3 * z[:, 0]
    clean = width(sdrx.fit(x, y, method="mave", n_components=1, link="smooth"), x).mean()
    y[7] = 870
    wild = width(sdrx.fit(x, y, method="mave", n_components=1, link="smooth"), x).mean()
    assert wild == pytest.approx(clean, rel=0.15)


def test_tall_intervals_take_the_shape_of_the_noise_in_one_read():
    x = normal(200_000, 4)
    y = x[:, 0] + np.random.default_rng(1).exponential(size=len(x))
    counted = Counted(x)
    model = sdrx.fit(da.from_array(counted, chunks=(50_000, 4), meta=x[:0]), y, method="ols")
    assert counted.reads == 1
    limits = model.predict_interval(np.zeros((1, 4)), level=0.8).values[0]
    np.testing.assert_allclose(limits, stats.expon.ppf([0.1, 0.9]), atol=0.12)


def test_intervals_from_statistics_are_those_of_least_squares():
    z = normal(500, 4)
    x, y = z[:, 1:], z[:, 1] + z[:, 0]
    model = sdrx.fit(sdrx.moments(x, y, methods=["ols"]), method="ols")
    deviation = np.sqrt(np.linalg.lstsq(np.c_[x, np.ones(500)], y)[1][0] / 496)
    expected = 2 * stats.t.ppf(0.95, 496) * deviation
    assert width(model, x.mean(axis=0)[None]) == pytest.approx(expected, rel=0.01)


def test_intervals_widen_away_from_the_data():
    z = normal(300, 11)
    x, noise = z[:, 1:], 0.3 * z[:, 0]
    along = np.outer([0, 3, 6, 12], np.eye(10)[0])
    line = sdrx.fit(x, 2 * x[:, 0] + noise, method="ols")
    assert (np.diff(width(line, along)) > 0).all()
    # The scores do not show that a sample is strange in features that hardly count.
    assert width(line, 30 * np.eye(10)[5:6]) > 1.5 * width(line, along)[0]
    curve = sdrx.fit(x, x[:, 0] ** 2 + noise, method="dr", n_components=1, link="smooth")
    assert width(curve, along)[2] > 5 * width(curve, along)[0]


def test_bins_agree_with_intervals_and_with_the_truth():
    z = normal(3000, 3)
    x, y = z[:, 1:], xr.DataArray(z[:, 1] + z[:, 0], dims="sample", attrs={"units": "K"})
    model = sdrx.fit(x, y.values, method="ols")
    found = model.predict_proba(x[:50], edges=[-0.5, 10])
    assert found["class"].values.tolist() == ["(-inf, -0.5]", "(-0.5, 10.0]", "(10.0, inf]"]
    np.testing.assert_allclose(found.sum("class"), 1)
    np.testing.assert_allclose(found[:, 0], stats.norm.cdf(-0.5 - x[:50, 0]), atol=0.04)
    limits = model.predict_interval(x[:1], 0.8).values[0]
    np.testing.assert_allclose(model.predict_proba(x[:1], limits)[0], [0.1, 0.8, 0.1], atol=1e-6)


def test_several_responses_lazily_and_after_saving(tmp_path):
    z = normal(200, 8)
    x = xr.DataArray(z[:, 3:], dims=["case", "f"])
    y = xr.DataArray(z[:, 3:6] + z[:, :3] * [0.1, 1, 3], {"site": list("abc")}, ["case", "site"])
    model = sdrx.fit(x, y, dim="case", method="ols", n_components=1)
    model.save(tmp_path / "model.nc")
    lazy = sdrx.load(tmp_path / "model.nc").predict_interval(x.chunk(case=64, f=2))
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), model.predict_interval(x))
    widths = lazy.diff("bound").mean(["case", "bound"])
    np.testing.assert_allclose(widths, 3.29 * np.array([0.1, 1, 3]), rtol=0.2)
    assert model.predict_proba(x, edges=[0]).dims == ("case", "class", "site")


def test_a_sample_with_a_missing_feature_has_no_interval():
    x = normal(100, 3)
    model = sdrx.fit(x, x.sum(axis=1) + normal(100, 1, 1)[:, 0], method="ols")
    x[0, 1] = np.nan
    for found in (model.predict_interval(x), model.predict_proba(x, edges=[0, 1])):
        assert found[0].isnull().all()
        assert found[1:].notnull().all()


def test_calibration_does_not_depend_on_the_order_of_the_rows():
    z = normal(80, 31)
    x, y, order = z[:, 1:], z[:, 1:5].sum(axis=1) + z[:, 0], np.argsort(z[:, 7] * z[:, 9] % 0.01)
    for response, output in ((y, "predict_interval"), (y > 0, "predict_proba")):
        a, b = (sdrx.fit(x[rows], response[rows], method="pls") for rows in (slice(None), order))
        np.testing.assert_allclose(getattr(a, output)(x), getattr(b, output)(x), atol=1e-8)


@pytest.mark.parametrize(
    ("edges", "message"),
    [(None, "Pass edges="), ([1, 0], "ascending"), ([], "ascending"), (["a"], "ascending")],
)
def test_bad_edges(edges, message):
    x = normal(50, 2)
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.fit(x, x[:, 0], method="ols").predict_proba(x, edges=edges)


def test_ordered_classes_keep_their_order():
    x, names = normal(300, 2), ["low", "middle", "high"]
    y = pd.cut(pd.Series(x[:, 0]), [-9, -0.5, 0.5, 9], labels=names)
    found = sdrx.fit(x, y, method="sir", link="linear").predict_proba([[-2, 0], [0, 0], [2, 0]])
    assert found["class"].values.tolist() == names
    assert found.argmax("class").values.tolist() == [0, 1, 2]


def test_a_model_that_predicts_keeps_every_discriminant():
    classes = np.arange(1200) % 6
    x = normal(1200, 6) + 3 * np.eye(6)[classes]
    model = sdrx.fit(x[:600], pd.Categorical(classes[:600]), method="sir", link="linear")
    assert model.n_components == 5
    assert (model.predict(x[600:]).values == classes[600:]).mean() > 0.9
    assert sdrx.fit(x, pd.Categorical(classes), method="sir").n_components == 2


@pytest.mark.parametrize("method", ["pls", "sir", "mave"])
def test_a_score_rises_with_y(method):
    x = normal(200, 5)
    for y in (x[:, 0] - x[:, 1], x[:, 1] - x[:, 0]):
        scores = sdrx.fit(x, y, method=method, n_components=1).transform(x)
        assert np.corrcoef(scores[:, 0], y)[0, 1] > 0.9
