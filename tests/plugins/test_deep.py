"""What the two networks share: the stream of rows, the training loop, and life without JAX."""

import subprocess
import sys
import textwrap

import dask.array as da
import jax
import numpy as np
import pytest

import sdrx
from sdrx.data import sampling
from sdrx.engine import threads
from sdrx.plugin import Affine, Block, run
from sdrx_plugins.deep import NNSDR, descent, network, rows, training
from tests.benchmarks.harness import allocated
from tests.reference.models import draw, error
from tests.support import assert_same_scores

both = pytest.mark.parametrize("method", ["nnsdr", "dvsdr"])
brief = pytest.mark.filterwarnings("ignore:.*did not converge")


@pytest.fixture
def streamed(monkeypatch, out_of_core):
    """Data of over 2048 rows is streamed, in loads of about 2000."""
    monkeypatch.setattr(rows, "KEPT_VALUES", 0)
    monkeypatch.setattr(sampling, "BUFFER_VALUES", 24_000)


def unexplained(model, x, y):
    return float(((model.predict(x) - y) ** 2).mean() / y.var())


@both
def test_streaming_sorted_rows_is_as_good_as_shuffled_rows_in_memory(method, request):
    x, y, _ = draw("product", 0, n=30_000)
    new = draw("product", 1, n=5000)[:2]
    in_memory = unexplained(sdrx.fit(x, y, method=method), *new)
    request.getfixturevalue("streamed")
    order = np.argsort(y)
    assert unexplained(sdrx.fit(x[order], y[order], method=method), *new) < 1.05 * in_memory < 0.08


@brief
@both
def test_a_cluster_streams_the_fit_of_numpy(method, streamed, client):
    x, y, _ = draw("product", 0, n=3300)
    y[::3] = np.nan
    options = {"method": method, "max_steps": 50}
    expected = sdrx.fit(x, y, **options)
    found = sdrx.fit(da.from_array(x, chunks=(1777, 10)), y, **options)
    assert_same_scores(expected.transform(x), found.transform(x), 1e-3)


@brief
def test_memory_does_not_grow_and_unseen_rows_are_reported(streamed, monkeypatch):
    monkeypatch.setattr(sampling, "BUFFER_VALUES", 120_000)
    # Both sizes are to get minibatches of one size.
    monkeypatch.setattr(training, "_VAST_ROWS", np.inf)
    # Threads would make the peak depend on how their blocks happen to overlap.
    monkeypatch.setattr(threads, "_in_runs", lambda function, items: [function(items)])
    peaks = []

    class Watched(NNSDR):
        def fit(self, problem):
            estimates = []
            peaks.append(allocated(lambda: estimates.append(NNSDR.fit(self, problem))))
            return estimates[0]

    def fitted(n):
        x, y, truth = draw("product", 0, n=n)
        model = sdrx.fit(x, y, method=Watched(max_steps=250))
        assert error(model.basis.values, truth) < 0.05
        return peaks[-1], "did not see every sample" in model.summary()

    sdrx.fit(*draw("product", 0, n=6000)[:2], method="nnsdr")  # compiling allocates too
    (small, small_note), (large, large_note) = fitted(65_000), fitted(260_000)
    assert large < 1.3 * small
    assert (small_note, large_note) == (False, True)


@both
@pytest.mark.parametrize("stream", [False, True])
def test_weights_choose_between_two_populations(method, stream, request):
    if stream:
        request.getfixturevalue("streamed")
    x = np.random.default_rng(0).standard_normal((4000, 6))
    first = np.arange(4000) < 2000
    y = np.where(first, x[:, 0], x[:, 1])
    model = sdrx.fit(x, y, method=method, n_components=1, sample_weight=np.where(first, 1, 4))
    assert unexplained(model, x, 0.2 * x[:, 0] + 0.8 * x[:, 1]) < 0.03


@pytest.mark.parametrize("stream", [False, True])
def test_held_out_rows_are_not_trained_on_until_the_finish(stream, request, monkeypatch):
    if stream:
        request.getfixturevalue("streamed")
    seen = {True: set(), False: set()}
    original, held = rows.TrainingRows.stream, []

    def recorded(self, rng, *, hold_out, **options):
        take = original(self, rng, hold_out=hold_out, **options)
        held[:] = self.held.row

        def recording(count):
            seen[hold_out].update((block := take(count)).row.tolist())
            return block

        return recording

    monkeypatch.setattr(rows.TrainingRows, "stream", recorded)
    sdrx.fit(*draw("product", 0, n=3000)[:2], method="nnsdr")
    assert len(held) == 450
    assert seen[True] == set(range(3000)) - set(held)
    assert seen[False] == set(range(3000))


def test_resampling_follows_the_weights():
    weight = np.array([1.0, 2.0, 0.5, 4.5])
    positions = rows._shuffled(weight, 4000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(positions) / len(positions), weight / 8, atol=0.005)


def test_a_queue_deals_rows_across_blocks():
    block = Block(np.zeros((5, 1)), np.zeros((5, 1)), None, np.arange(5))
    take = rows._Queue((block, np.array(part)) for part in ([4, 3], [2], [1, 0, 4]))
    assert [take(count).row.tolist() for count in (1, 3, 2)] == [[4], [3, 2, 1], [0, 4]]


@both
def test_stops_early_and_follows_the_seed(method):
    x, y, _ = draw("product", 0)
    model, other = (sdrx.fit(x, y, method=method, seed=seed) for seed in (0, 1))
    assert model.details.converged and model.details.steps < 10_000
    assert 1e-4 < np.abs(model.predict(x) - other.predict(x)).mean() < 0.3


def test_too_few_steps_give_a_warning():
    with pytest.warns(sdrx.SDRWarning, match="did not converge"):
        model = sdrx.fit(*draw("product", 0)[:2], method="dvsdr", max_steps=training.ROUND)
    assert not model.details.converged


def test_the_variational_loss_is_the_bound_of_its_definition():
    rng = np.random.default_rng(0)
    x, y, noise = (rng.standard_normal((5, size)) for size in (3, 1, 2))
    trunk, spread = network.random_network(rng, 3, 7, 2), network.random_network(rng, 7, 2)
    decoder, head = network.random_network(rng, 2, 7, 3), network.random_network(rng, 2, 7, 1)
    mean = run(network.stages(trunk, 3, 2), x)
    log_variance = 8 * np.tanh(run(network.stages([trunk[0], *spread], 3, 2), x) / 8)
    u = mean + np.exp(log_variance / 2) * noise
    on_x = ((run(network.stages(decoder, 2, 3), u) - x) ** 2).sum(axis=1) / 2
    on_x += (mean**2 + np.exp(log_variance) - 1 - log_variance).sum(axis=1) / 2
    on_y = (run(network.stages(head, 2, 1), u) - y)[:, 0] ** 2 / 2
    weights = rng.random((2, 5))
    batch = descent.Batch(*(network.padded(part, 5, 16) for part in (x, y, noise)), *weights)
    found = jax.jit(descent.variational)([trunk + spread, decoder, head], batch, False)
    assert found == pytest.approx(weights[0] @ on_x + weights[1] @ on_y, rel=1e-5)


def test_gradient_products_of_a_linear_map():
    matrix, u = np.split(np.random.default_rng(0).standard_normal((23, 3)), [3])
    found = network.gradient_products((Affine(matrix),), u, np.arange(1.0, 21))
    np.testing.assert_allclose(found, matrix @ matrix.T, atol=1e-6)


@both
def test_similar_problems_share_compiled_code_and_leave_the_configuration(method):
    x, y, _ = draw("product", 0)
    sdrx.fit(x, y, method=method)
    compiled, configuration = descent.descend._cache_size(), dict(jax.config.values)
    sdrx.fit(x[:123, :7], y[:123] > 1, method=method, n_components=1)
    assert descent.descend._cache_size() == compiled
    assert jax.config.values == configuration


def test_without_jax_models_run_and_fitting_says_what_to_install(tmp_path):
    x, y, _ = draw("product", 0)
    np.save(tmp_path / "x.npy", x)
    for name in ("nnsdr", "dvsdr"):
        model = sdrx.fit(x, y, method=name)
        model.save(tmp_path / f"{name}.nc")
        np.save(tmp_path / f"{name}.npy", np.column_stack([model.transform(x), model.predict(x)]))
    script = """
        import sys
        sys.modules["jax"] = sys.modules["optax"] = None
        import dask.array as da, numpy as np, sdrx

        x = np.load("x.npy")
        unreadable = da.from_array(x).map_blocks(lambda block: 1 / 0, meta=x[:0])
        for name in ("nnsdr", "dvsdr"):
            model = sdrx.load(f"{name}.nc")
            found = np.column_stack([model.transform(x), model.predict(x)])
            np.testing.assert_allclose(found, np.load(f"{name}.npy"), atol=1e-12)
            assert name in sdrx.methods() and sdrx.method(name).traits.predicts
            try:
                sdrx.fit(unreadable, unreadable[:, 0], method=name)
            except sdrx.InputError as error:
                print(error)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count('pip install ".[deep]"') == 2, done.stderr
