"""Six small models with standard normal x, on which each method's strengths are known."""

import numpy as np

LINKS = {
    "M1": (lambda x, e: x[:, 0] + x[:, 0] ** 3 / 4 + 0.5 * e, 1),
    "M2": (lambda x, e: x[:, 0] / (0.5 + (x[:, 1] + 1.5) ** 2) + 0.2 * e, 2),
    "M3": (lambda x, e: x[:, 0] ** 2 + 0.3 * e, 1),
    "M4": (lambda x, e: x[:, 0] ** 2 + x[:, 1] + 0.3 * e, 2),
    "M5": (lambda x, e: x[:, 0] * x[:, 1] + 0.2 * e, 2),
    "M6": (lambda x, e: np.exp(x[:, 0]) * e, 1),
}


def draw(name, seed=0, n=400, p=6):
    """`(X, y, B)`, where the columns of B span the truth."""
    rng = np.random.default_rng(seed)
    link, d = LINKS[name]
    X = rng.standard_normal((n, p))
    return X, link(X, rng.standard_normal(n)), np.eye(p, d)


def largest_sine(model, truth):
    """The sine of the largest principal angle between a model's span and the truth."""
    a, b = np.linalg.qr(model.basis.values)[0], np.linalg.qr(truth)[0]
    return np.linalg.norm(a - b @ (b.T @ a), 2)
