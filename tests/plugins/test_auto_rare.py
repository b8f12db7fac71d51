"""Classes so rare that an even sample of the rows would hold few of them, or none."""

import dask.array as da
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import sdrx
from sdrx.inference.setup import prepared
from sdrx_plugins.forward import auto


def drawn(logits, n, seed):
    """Normal x, classes with these logits, and their true probabilities."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, 4))
    truth = softmax(np.column_stack([np.zeros(n), *logits(x)]), axis=1)
    return x, (random.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1), truth


def over_the_least(logits, n, **options):
    """A fit's log loss on new rows, as a multiple of that of the true probabilities."""
    (x, y, _), (new, classes, truth) = drawn(logits, n, 1), drawn(logits, 50_000, 2)
    model = sdrx.fit(x, y, classes=True, **options)
    return log_loss(classes, model.predict_proba(new)) / log_loss(classes, truth)


def corner(x):
    return [9 * (x[:, :2] > 1.5).all(axis=1) - 9]


def test_rules_do_not_overshoot_a_rare_class():
    assert over_the_least(corner, 60_000, among="rules") < 1.25


def test_a_class_of_a_few_rows_does_not_spoil_the_common_ones():
    def logits(x):
        return [4 * x[:, 0], 30 * x[:, 1] - 100]

    assert over_the_least(logits, 20_000, among="surface") < 1.05


def test_the_race_reports_the_loss_at_the_true_rates(monkeypatch):
    monkeypatch.setattr(auto, "_ROWS", 2000)
    x, y, truth = drawn(lambda x: [2 * x[:, 0] - 5], 40_000, 0)
    model = sdrx.fit(x, y, classes=True, among=["linear", "curves"])
    reported = model.details["held_out_score"].sel(candidate="linear")
    assert reported == pytest.approx(log_loss(y, truth), rel=0.1)


def test_a_sample_by_class_is_even_nested_and_the_same_in_any_chunks():
    x = np.random.default_rng(0).standard_normal((60_000, 40))
    y = np.repeat(["common", "rare", "usual"], [50_000, 7, 9_993])
    found = []
    for own, size in (x, 1000), (da.from_array(x, chunks=(7000, 40)), 2000):
        with prepared(own, y, "sir", {"dim": None}, None, None) as (problem, *_):
            found.append(problem.sample(size, by_class=True))
    np.testing.assert_array_equal(found[0].row, found[1].row[:1000])
    assert np.bincount(found[1].y[:, 0].astype(int)) == pytest.approx([996, 7, 996], rel=0.1)
