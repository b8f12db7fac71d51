"""No fold learns from its held-out rows: change those, and the fold's fit stays the same."""

import numpy as np
import pandas as pd
import pytest

import sdrx
from sdrx.inference import validation_fits
from sdrx.steps import Anomalies, Detrend
from sdrx.tuning import held_out, heldout_dimension

SHAPES = {"tall": (150, 5), "regularised": (60, 25), "wide": (45, 80)}
FILL = {"method": "sir", "criterion": "cv", "missing": "fill"}


def data(shape):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape) + rng.standard_normal((shape[0], 1))
    return x, x[:, 0] + x[:, 1] + 0.3 * rng.standard_normal(len(x))


def changed(x, y, rows):
    rng, x, y = np.random.default_rng(1), x.copy(), y.copy()
    x[rows] = 2 + rng.standard_normal(x[rows].shape) * rng.uniform(0.3, 3, x.shape[1])
    y[rows] = rng.permutation(y[rows]) if y.dtype == bool else 2 * x[rows, 2]
    return x, y


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_cross_validation(shape, classes, monkeypatch):
    x, y = data(SHAPES[shape])
    y, held_out = y > 0 if classes else y, np.arange(len(y)) % 3 == 0
    fit_fold, predicted = validation_fits.fit_fold, []

    def watched(*arguments):
        scorers = fit_fold(*arguments)
        predicted.extend(values for scorer in scorers for values in scorer(x).values())
        return scorers

    monkeypatch.setattr(validation_fits, "fit_fold", watched)
    options = {"method": ["ols", "pls", "sir"], "n_components": [1, None]}
    for own in ((x, y), changed(x, y, held_out)):
        sdrx.cross_validate(*own, folds=[(~held_out, held_out)], **options)
    assert len(predicted) == 12
    np.testing.assert_allclose(predicted[:6], predicted[6:], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options"),
    [(shape, {"method": "sir", "criterion": "cv"}) for shape in SHAPES.values()]
    # Here the first fits are to a share of a fold's training rows.
    + [((3600, 4), {"method": "mave", "n_components": 1})]
    + [(shape, FILL) for shape in SHAPES.values()],
)
def test_choosing_the_dimension(shape, options, monkeypatch):
    x, y = data(shape)
    fit_problem, fits = heldout_dimension.fit_problem, []

    def watched(*arguments):
        fits.append(fit_problem(*arguments))
        return fits[-1]

    def first_fold(x, y):
        fits.clear()
        sdrx.select_dimension(with_gaps(x) if options is FILL else x, y, **options)
        ((weights, _, _),) = heldout_dimension.on_features(fits[:1], patterns=False)
        return fits[0].problem.dataset.row.values, abs(weights[:, :2])

    monkeypatch.setattr(heldout_dimension, "fit_problem", watched)
    training, before = first_fold(x, y)
    same, after = first_fold(*changed(x, y, ~np.isin(np.arange(len(y)), training)))
    assert len(training) < len(y) and np.array_equal(training, same)
    np.testing.assert_allclose(after, before, atol=1e-7)


def with_gaps(x):
    return np.where(np.random.default_rng(2).random(x.shape) < 0.1, np.nan, x)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_fold_fills_gaps_as_a_fit_to_its_training_rows_does(shape):
    x, y = data(SHAPES[shape])
    x, held_out = with_gaps(x), np.arange(len(y)) % 3 == 0
    for method in ("ols", "pls", "sir"):
        options = {"method": method, "n_components": 1, "link": "linear", "missing": "fill"}
        found = sdrx.cross_validate(
            x, y, folds=[(~held_out, held_out)], predictions=True, **options
        )
        expected = sdrx.fit(x[~held_out], y[~held_out], **options).predict(x[held_out])
        np.testing.assert_allclose(found.prediction.values.ravel()[held_out], expected, atol=1e-7)


@pytest.mark.parametrize("width", [4, 150])
@pytest.mark.parametrize("module", [held_out, heldout_dimension])
def test_inner_folds_learn_the_time_steps_for_themselves(module, width, monkeypatch):
    x, y = data((72, width))
    x = pd.DataFrame(x, pd.date_range("2001", periods=len(x), freq="MS"))
    name = "fit_rows" if module is held_out else "prepare"
    original, tables = getattr(module, name), []

    def watched(labels, table, *arguments, **options):
        tables.append(table)
        return original(labels, table, *arguments, **options)

    monkeypatch.setattr(module, name, watched)
    options = {"method": "sir", "steps": [Detrend(), Anomalies()], "y_steps": [Anomalies()]}
    if module is held_out:
        sdrx.fit(x, y, link="linear", **options)
    else:
        sdrx.select_dimension(x, y, criterion="cv", **options)
    rows = tables[0].gather()
    monthly_means = pd.DataFrame(np.hstack([rows.x, rows.y])).groupby(rows.row % 12).mean()
    assert len(rows) < len(x)
    np.testing.assert_allclose(monthly_means, 0, atol=1e-12)
