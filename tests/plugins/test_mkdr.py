"""Manifold KDR against its definition, and on manifolds."""

import numpy as np
import pytest
import xarray as xr
from scipy import linalg, optimize, stats
from scipy.spatial.distance import cdist
from sklearn.datasets import make_swiss_roll

import sdrx
from sdrx.model import parameters_of
from sdrx.testing import check_row_order, check_weights_as_repeats, parametrize_with_checks
from sdrx_plugins.kernel.mkdr import MKDR
from tests.plugins.definitions import gaussian_kernel
from tests.support import Counted, assert_same_scores


def fit(x, y, n_components=1, **options):
    return sdrx.fit(x, y, method=MKDR(), n_components=n_components, **options)


def roll(n, seed=0):
    """Points on the Swiss roll, and their height and angle."""
    x, angle = make_swiss_roll(n, random_state=seed)
    return x, {"height": x[:, 1], "angle": angle}


def noisy(signal):
    return signal + 0.3 * signal.std() * np.random.default_rng(9).standard_normal(signal.shape)


def agreement(model, x, signal):
    return abs(stats.spearmanr(model.transform(x).values[:, 0], signal).statistic)


def direct(x, kernel, new, m):
    """The embedding of new points, from KDR's objective minimised over the matrix O itself."""
    x, new = x / x.std(axis=0), new / x.std(axis=0)
    reach = np.sort(cdist(x, x), axis=1)[:, 10]
    bandwidth = max(np.median(reach), np.quantile(reach, 0.9) / 1.5)
    nodes = x[reach <= 1.5 * bandwidth]

    def affinity(points):
        return np.exp(-cdist(points, nodes, "sqeuclidean") / (2 * bandwidth**2))

    mu, v = linalg.eigh(affinity(nodes), np.diag(affinity(nodes).sum(axis=1)))
    mu, v = mu[-m - 1 : -1], v[:, -m - 1 : -1]
    v_old, v_new = (affinity(u) @ v / (mu * affinity(u).sum(axis=1)[:, None]) for u in (x, new))
    t, r = np.linalg.qr(v_old - v_old.mean(axis=0))
    c, ridge = t.T @ kernel @ t, 0.03

    def objective(flat):
        root = flat.reshape(m, m) / np.linalg.norm(flat)
        inverse = np.linalg.inv(root @ root.T + ridge * np.eye(m))
        gradient = -2 * inverse @ c @ inverse @ root
        gradient -= root * np.vdot(root, gradient)
        return np.vdot(c, inverse), gradient.ravel() / np.linalg.norm(flat)

    best = optimize.minimize(objective, np.eye(m).ravel(), jac=True, tol=1e-12).x.reshape(m, m)
    turn = np.linalg.svd(best)[0][:, :2]
    return (v_new - v_old.mean(axis=0)) @ np.linalg.solve(r, turn) * np.sqrt(len(x))


@pytest.mark.parametrize(("kind", "tolerance"), [("classes", 1e-5), ("numbers", 0.01)])
def test_it_is_its_definition_in_and_out_of_sample(kind, tolerance):
    x, truth = roll(300)
    new, y = np.r_[x, roll(100, 1)[0]], noisy(truth["height"])
    if kind == "classes":
        y = np.array(list("abc"))[np.digitize(y, [6, 12])]
    kernel = y == y[:, None] if kind == "classes" else gaussian_kernel(y)
    ours, theirs = fit(x, y, 2, eigenvectors=12).transform(new).values, direct(x, kernel, new, 12)
    assert_same_scores(ours, theirs * np.sign((ours * theirs).sum(axis=0)), tolerance)


@parametrize_with_checks([MKDR()])
def test_conformance(method, check):
    check(method)


def test_rows_count_by_weight_and_not_by_place():
    for check in (check_row_order, check_weights_as_repeats):
        check(MKDR())


@pytest.mark.parametrize(("name", "least"), [("height", 0.98), ("angle", 0.97)])
def test_swiss_roll(name, least):
    (x, truth), (new, new_truth) = roll(1000), roll(500, 1)
    model = fit(x, noisy(truth[name]))
    assert agreement(model, x, truth[name]) > least
    assert agreement(model, new, new_truth[name]) > least


def test_two_responses_unroll_it():
    (x, truth), (new, new_truth) = roll(1000), roll(500, 1)
    y = np.c_[noisy(truth["height"]), 100 * truth["angle"]]
    guess = fit(x, y, 3, link="linear").predict(new).values
    assert np.corrcoef(guess[:, 0], new_truth["height"])[0, 1] > 0.95
    assert np.corrcoef(guess[:, 1], new_truth["angle"])[0, 1] > 0.95


def test_rows_outside_the_graph_still_count():
    x, truth = roll(20_000)
    y = truth["height"] + 30 * np.random.default_rng(0).standard_normal(len(x))
    model = fit(x, y, landmarks=300)
    assert agreement(model, x, truth["height"]) > 0.95
    assert f"graph has {model.details.rows_used.item()} of the 20000 rows" in model.summary()
    assert 270 <= model.details.rows_used <= 300
    # Neither the model nor the first step of transform grows with the rows or the landmarks.
    assert parameters_of(model).weights.shape == (3, 3)


@pytest.mark.parametrize("pieces", [2, 40])
def test_a_disconnected_graph_keeps_its_pieces_apart(pieces):
    rng = np.random.default_rng(0)
    piece = np.arange(1600) % pieces
    offset = rng.uniform(-1, 1, (1600, 2))
    x = np.c_[piece % 7, piece // 7 + (piece == 1) / 2] * 20 + offset
    signal = rng.permutation(pieces)[piece] / pieces + (pieces == 2) * offset[:, 0]
    model = fit(x[:800], noisy(signal)[:800])
    assert model.details.pieces == pieces
    assert f"{pieces} pieces" in model.summary()
    assert agreement(model, x[800:], signal[800:]) > 0.95


def test_copies_do_not_shrink_the_bandwidth():
    x, truth = roll(50)
    y = noisy(truth["height"])
    once, often = fit(x, y, eigenvectors=8), fit(x.repeat(15, 0), y.repeat(15), eigenvectors=8)
    assert_same_scores(once.transform(x), often.transform(x))


def test_a_lattice_of_few_points_gives_their_means():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (2000, 3))
    parity = x.sum(axis=1) % 2
    model = fit(x, noisy(parity))
    assert abs(np.corrcoef(model.transform(x).values[:, 0], parity)[0, 1]) > 0.99


def test_outlying_rows_do_not_take_the_eigenvectors():
    x = np.random.default_rng(0).standard_t(2.5, (1400, 3))
    model = fit(x[:700], noisy(np.tanh(x[:700, 0])))
    assert "isolated" in model.summary()
    assert agreement(model, x[700:], x[700:, 0]) > 0.95


def test_far_and_missing_points():
    x, truth = roll(200)
    model = fit(x, truth["height"])
    scores = model.transform(np.array([[1e9, 0, 0], [np.nan, 0, 0], x[0]])).values[:, 0]
    assert abs(scores[0]) < 5
    assert np.isnan(scores).tolist() == [False, True, False]


@pytest.mark.parametrize(("n", "p"), [(12, 1), (12, 2), (200, 1)])
def test_small_data(n, p):
    x = np.random.default_rng(0).uniform(-1, 1, (n, p))
    assert agreement(fit(x, x[:, 0]), x, x[:, 0]) > 0.8


def test_wide_data_keeps_a_bounded_model():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 5, 400)
    x = np.cos(np.outer(angle, rng.uniform(0, 3, 500)) + rng.uniform(0, 6, 500))
    x += 0.2 * rng.standard_normal(x.shape)
    model = fit(x[:200], noisy(angle)[:200])
    assert agreement(model, x[200:], angle[200:]) > 0.97
    assert parameters_of(model).weights.shape == (500, 64)


@pytest.mark.parametrize("link", ["linear", "smooth"])
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_links_and_saving(link, suffix, tmp_path):
    (x, truth), (new, new_truth) = roll(400), roll(200, 1)
    fit(x, noisy(truth["height"]), 2, link=link).save(tmp_path / f"roll.{suffix}")
    model = sdrx.load(tmp_path / f"roll.{suffix}")
    assert np.std(model.predict(new).values - new_truth["height"]) < 0.25 * new[:, 1].std()
    classes = fit(x, truth["height"] > 10, link=link)
    assert np.mean(classes.predict(new).values == (new_truth["height"] > 10)) > 0.9
    with pytest.raises(sdrx.InputError, match="no directions"):
        _ = model.directions


@pytest.mark.parametrize("cluster", [False, True])
def test_chunks_give_the_same_fit(cluster, request):
    x, truth = roll(3000)
    y, counted = noisy(truth["height"]), Counted(x)
    expected = fit(x, y, landmarks=200).transform(x)
    request.getfixturevalue("out_of_core")
    if cluster:
        request.getfixturevalue("client")
    lazy = counted.chunked((700, 2))
    model = fit(lazy, y, landmarks=200)
    assert cluster or counted.reads == 5
    xr.testing.assert_allclose(model.transform(lazy).compute(), expected, atol=1e-7)


@pytest.mark.parametrize(
    "option", [{"neighbors": 0}, {"eigenvectors": 1.5}, {"landmarks": 30}, {"landmarks": 10**5}]
)
def test_bad_options(option):
    with pytest.raises(sdrx.InputError, match=next(iter(option))):
        MKDR(**option)
