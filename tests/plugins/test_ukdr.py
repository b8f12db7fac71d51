import numpy as np

import sdrx
from sdrx.plugin import Block, run
from sdrx_plugins.kernel.ukdr import kernel_features
from tests.reference import models


def test_a_circle_is_found_among_noise():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 400)
    X = np.column_stack([2 * np.cos(angle), 2 * np.sin(angle), rng.normal(0, 0.1, (400, 4))])
    model = sdrx.fit(X, method="ukdr", standardize=False)
    assert models.error(model.basis.values, np.eye(6, 2)) < 0.03


def test_a_direction_is_credited_with_what_depends_on_it_nonlinearly():
    rng = np.random.default_rng(1)
    t, other = rng.uniform(-1, 1, (2, 600))
    X = np.column_stack([t, t, t**2, other]) + rng.normal(0, 0.02, (600, 4))
    scores = sdrx.fit(X, method="ukdr", n_components=1).transform(X).values[:, 0]
    assert abs(np.corrcoef(scores, t)[0, 1]) > 0.95


def test_the_features_give_the_centred_kernel():
    X = np.random.default_rng(2).standard_normal((300, 4))
    squares = ((X[:, None] - X) ** 2).sum(axis=2)
    centre = np.eye(300) - 1 / 300
    kernel = centre @ np.exp(-squares / (2 * np.median(squares[squares > 0]))) @ centre
    features = run(kernel_features(Block(X, X[:, :0], None, np.arange(300))), X)
    assert np.linalg.norm(features @ features.T - kernel) < 0.01 * np.linalg.norm(kernel)
