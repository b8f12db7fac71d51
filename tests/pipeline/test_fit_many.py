import numpy as np
import pytest

import sdrx
from tests.support import Counted, assert_same_scores, installed

rng = np.random.default_rng(4)
X = rng.standard_normal((900, 5)) * [1, 10, 100, 0.1, 1] + 50
Y = (X[:, 0] - 50) + (X[:, 4] - 50) ** 2 + 0.3 * rng.standard_normal(900)

MOMENT_METHODS = {method.name: method for method in installed(moments=True)} | {
    "three slices": sdrx.method("sir", slices=3),
    "seven slices": sdrx.method("dr", slices=7),
    "edges": sdrx.method("save", slices=[0.0, 1.5]),
    "response phd": sdrx.method("phd", form="response"),
    "fourier": sdrx.method("pfc", y_basis="fourier", structure="diagonal"),
}


def assert_as_if_alone(models, methods, x, y, **options):
    assert list(models) == list(methods)
    for label, method in methods.items():
        alone = sdrx.fit(x, y, method=method, **options)
        assert_same_scores(models[label].transform(X), alone.transform(X))


@pytest.mark.parametrize("options", [{}, {"sample_weight": rng.integers(0, 4, 900)}])
def test_every_moment_method_comes_from_the_reads_of_one(options):
    x, y, y_alone = Counted(X), Counted(Y), Counted(Y)
    models = sdrx.fit_many(x.chunked((200, 3)), y.chunked(200), methods=MOMENT_METHODS, **options)
    sdrx.fit(X, y_alone.chunked(200), method="sir", **options)
    assert x.reads == 1
    assert y.reads == y_alone.reads == 1
    assert_as_if_alone(models, MOMENT_METHODS, X, Y, **options)


def test_missing_rows_cost_one_more_read_for_all():
    holed = X.copy()
    holed[[3, 700]] = np.nan
    x = Counted(holed)
    models = sdrx.fit_many(x.chunked((200, 5)), Y, methods=MOMENT_METHODS)
    assert x.reads == 2
    assert_as_if_alone(models, MOMENT_METHODS, np.delete(X, [3, 700], 0), np.delete(Y, [3, 700]))


def test_a_method_that_needs_rows_adds_only_its_own_pass(out_of_core):
    x, methods = Counted(X), {name: name for name in ("sir", "phd", "pls")}
    models = sdrx.fit_many(x.chunked((200, 5)), Y, methods=list(methods))
    assert x.reads == 2
    assert_as_if_alone(models, methods, X, Y)


def test_wide_data_is_read_twice_for_all():
    wide = rng.standard_normal((40, 300))
    x, names = Counted(wide), ["pca", "pls", "sir"]
    models = sdrx.fit_many(x.chunked((40, 100)), wide[:, 0], methods=names, n_components=2)
    assert x.reads == 2
    for name in names:
        alone = sdrx.fit(wide, wide[:, 0], method=name, n_components=2)
        assert_same_scores(models[name].transform(wide), alone.transform(wide))


def test_an_option_goes_to_each_method_that_has_it():
    models = sdrx.fit_many(X, Y, methods=["sir", "dr", "pca"], slices=4, n_components=1)
    assert [model.options.get("slices") for model in models.values()] == [4, 4, None]
    assert {model.n_components for model in models.values()} == {1}


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ([], {}, "at least one"),
        (["sir", "sir"], {}, "mapping"),
        (["sir", "svae"], {}, "'save'"),
        (["sir", "pca"], {"slice": 3}, "'slices'"),
        (["pca", "sir"], {"slices": 1}, "at least 2"),
        (["sir", "pca"], {"ridge": 1.0}, "pca does not whiten"),
    ],
)
def test_a_mistake_in_any_method_shows_before_a_read(methods, options, message):
    x, y = Counted(X), Counted(Y)
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.fit_many(x.chunked((200, 5)), y.chunked(200), methods=methods, **options)
    assert x.reads == y.reads == 0
