import pickle
import re
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from sdrx.model import parameters_of
from sdrx.model.report import column
from sdrx.numerics.stages import Activation
from tests.support import altered


@pytest.fixture(scope="module")
def cars():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)) * [1, 1e3, 1e-2], columns=["a", "$x$", "<b>"])
    table["origin"] = rng.choice(["<i>US</i>", "Japan"], 300)
    table["mpg"] = table.a + table["$x$"] / 1e3 + (table.origin == "Japan") + rng.normal(size=300)
    table.loc[:9, "mpg"] = np.nan
    return table


def numbers(summary, name):
    """The numbers in the first row with this name."""
    line = next(line.strip() for line in summary.splitlines() if line.strip().startswith(name))
    return [float(cell) for cell in line.removeprefix(name).split()]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_numbers_are_the_models(cars):
    model = sdrx.fit(cars, "mpg", method="sir", slices=4, link="linear")
    summary, used = model.summary(), cars.dropna()
    assert isinstance(summary, str) and repr(summary) == repr(model) == str(summary)
    assert summary.startswith("sir(slices=4): 2 components")
    assert model.notes and all(note in summary for note in model.notes)
    assert [numbers(summary, f"{n}:") for n in ("Samples", "Features", "Rank")] == [[290], [5], [4]]

    values = model.eigenvalues.values
    np.testing.assert_allclose(numbers(summary, "value"), values, atol=1e-4)
    shares = numbers(summary, f"cumulative share of {len(values)}")
    np.testing.assert_allclose(shares, values.cumsum() / values.sum(), atol=1e-3)
    for name in ("a", "$x$", "<b>"):
        row, direction = numbers(summary, f"{name} "), model.directions[name].values
        np.testing.assert_allclose(row[:2], direction, rtol=0.05)
        np.testing.assert_allclose(row[2:], direction * used[name].std(ddof=0), atol=1e-3)

    design = np.column_stack([np.ones(290), model.transform(used)])
    expected = np.linalg.lstsq(design, used.mpg)[0]
    found = [numbers(summary, name)[0] for name in ("intercept", "score 1", "score 2")]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_details_go_where_their_dimensions_say(cars):
    model = sdrx.fit(cars[["a", "$x$", "<b>"]], cars.mpg, method="pls", n_components=2)
    extra = {"steps": ("step", np.arange(40)), "grid": (("u", "v"), np.eye(3)), "rule": "a<b"}
    extra |= {"loss": ("round", [0.5, 0.25]), "kept": ("round", np.array(["u", "v"]))}
    summary = altered(model, details={**parameters_of(model).details, **extra}).summary()
    assert numbers(summary, "a ")[-1] == pytest.approx(float(model.details.vip[0]), abs=1e-3)
    ratios = model.details[["explained_variance_ratio", "explained_y_ratio"]].sel(component=2)
    np.testing.assert_allclose(numbers(summary, "2 "), ratios.to_dataarray(), atol=1e-3)
    assert "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ... (40 in all)" in summary
    assert "an array (u: 3, v: 3)" in summary and "a<b" in summary
    assert re.search(r"round +loss +kept\n +1 +0.5000 +u\n +2 +0.2500 +v", summary)
    assert "ridge" not in summary


def test_details_keep_their_labels_and_are_rounded(cars):
    model = sdrx.fit(cars[["a", "$x$"]], cars.mpg, method="pca")
    extra = {"skill": ("candidate", np.array([0.5, 0.25]), ["line", "curve"])}
    extra |= {"sizes": ("slice", [510.425, 96.8303]), "members": ("part", ["a, b", "c"])}
    summary = altered(model, details={**parameters_of(model).details, **extra}).summary()
    assert re.search(r"candidate +skill\n +line +0.5000\n +curve +0.2500", summary)
    assert "510, 96.8\n" in summary and "a, b; c" in summary


def test_only_the_selected_features_are_listed():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 30))).add_prefix("v")
    summary = sdrx.fit(x, x.v7 + x.v29, method="sir", n_components=1, select=2).summary()
    assert re.findall(r"^  (v\d+) ", summary, re.MULTILINE) == ["v7", "v29"]


def fits(cars):
    numeric, y = cars[["a", "$x$", "<b>"]], cars.mpg
    field = xr.DataArray(
        np.random.default_rng(1).normal(size=(20, 6, 7)).astype(np.float32),
        {"lat": np.linspace(-1, 1, 6, dtype=np.float32), "day": pd.date_range("2000", periods=7)},
        ("time", "lat", "day"),
    )
    yield sdrx.fit(cars, "mpg", method="sir", slices=np.array([-0.5, 0.25]), link="linear")
    yield sdrx.fit(numeric, cars.origin, method="save", link="linear")
    yield sdrx.fit(numeric, cars.a > 0, method="sir", sample_weight=np.linspace(1, 2, 300))
    yield sdrx.fit(numeric, pd.DataFrame({"u": y, "v": y**2}), method="pls")
    yield sdrx.fit(numeric.to_numpy()[:, :1], y.to_numpy(), method="ols")
    yield sdrx.fit(numeric, y, method="pfc", link="smooth")
    yield sdrx.fit(field.where(field.lat < 0.9), method="pca", dim="time", n_components=14)


def test_saving_and_pickling_change_nothing(cars, tmp_path):
    for model in fits(cars):
        model.save(tmp_path / "model.nc")
        loaded, summary = sdrx.load(tmp_path / "model.nc"), model.summary()
        assert loaded.summary() == summary and loaded._repr_html_() == model._repr_html_()
        assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()
        assert all(note in summary for note in model.notes)
        assert not re.search(r"np\.|\bnan\b|array\(", summary)


def test_the_notebook_view_keeps_names_as_text(cars):
    y = xr.DataArray(cars.origin, name="<script>", attrs={"units": "<u>"}, dims="sample")
    model = sdrx.fit(cars[["a", "$x$", "<b>"]], y, method="sir")
    facts = {**parameters_of(model).details, "<em>": "<img>", "<q>": ("component", np.ones(1))}
    model = altered(model, notes=("<a href='x'> & co",), details=facts, options={"<s>": "<p>"})
    page = Page(model._repr_html_())
    assert page.tags == {"div", "strong", "table", "tr", "th", "td"}
    assert {"<b>", "$x$", "<em>", "<img>", "<q>", "<a href='x'> & co"} <= set(page.texts)
    assert "<script> [<u>], in 2 classes: <i>US</i>, Japan" in page.texts
    assert "mathjax_ignore" in model._repr_html_()


def test_the_largest_of_many_features_do_not_depend_on_units():
    rng = np.random.default_rng(2)
    x = pd.DataFrame(rng.normal(size=(600, 40))).add_prefix("v")
    y = 3 * x.v31 - 2 * x.v7 + rng.normal(size=600)

    def listed(table):
        summary = sdrx.fit(table, y, method="sir", n_components=1).summary()
        return re.findall(r"^  (v\d+) ", summary, re.MULTILINE)

    assert listed(x)[:2] == ["v31", "v7"] and len(listed(x)) == 10
    assert listed(x * 10.0 ** rng.integers(-4, 5, 40)) == listed(x)


def test_a_million_features_take_no_more_than_a_few_copies_of_the_directions():
    x = np.random.default_rng(3).standard_normal((4, 1000, 1000), np.float32)
    x[:, 12, 345] *= 100
    model = sdrx.fit(xr.DataArray(x, dims=("t", "i", "j")), method="pca", dim="t", n_components=1)
    tracemalloc.start()
    summary = model.summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * model.basis.nbytes and len(summary) < 2000
    assert "i=12, j=345" in summary and numbers(summary, "Features:") == [1_000_000]


def test_a_nonlinear_model_shows_patterns(cars):
    model = sdrx.fit(cars, "mpg", method="sir")
    summary = altered(model, embedding=(Activation("tanh"),)).summary()
    assert "Patterns" in summary and "Directions" not in summary
    np.testing.assert_allclose(numbers(summary, "$x$")[:2], model.patterns["$x$"], rtol=0.05)


@pytest.mark.parametrize(
    ("values", "comparable", "expected"),
    [
        ([1.23456, -0.00001], True, ["1.235", "0.000"]),
        ([1.23456, -0.00012], False, ["1.23456", "-0.00012"]),
        ([1e12, 2.5], False, ["1.000e+12", "2.500e+00"]),
        ([0.0, -0.0, np.nan], True, ["0", "0", "nan"]),
        ([3, 40], True, ["3", "40"]),
    ],
)
def test_a_column_shares_its_decimals(values, comparable, expected):
    assert column(values, comparable) == expected
