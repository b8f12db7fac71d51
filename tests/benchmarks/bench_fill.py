"""missing="fill" with a tenth of the cells missing: its cost and its skill, beside other ways."""

import numpy as np

import sdrx
from tests.benchmarks.harness import allocated, peer, row, seconds, table


def data(n, p):
    """Twenty modes of falling strength: x, x with gaps, and y."""
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((n, 20))
    x = modes / np.arange(1, 21) @ rng.standard_normal((20, p)) + 0.2 * rng.standard_normal((n, p))
    y = modes[:, :3].sum(axis=1) + 0.5 * rng.standard_normal(n)
    return x, np.where(rng.random(x.shape) < 0.1, np.nan, x), y


def compare(n, p):
    x, holed, y = data(n + n // 4, p)
    table(
        f"pls at {n:,} x {p:,} ({x[:n].nbytes / 1e6:.0f} MB)", "gaps", "seconds", "extra MB", "R²"
    )

    def predicted(values, **options):
        return sdrx.fit(values[:n], y[:n], method="pls", **options).predict(values[n:]).values

    calls = {
        "none": lambda: predicted(x),
        'none, missing="fill"': lambda: predicted(x, missing="fill"),
        'missing="fill"': lambda: predicted(holed, missing="fill"),
    }
    if impute := peer("sklearn.impute"):
        means = impute.SimpleImputer()
        calls["SimpleImputer"] = lambda: predicted(means.fit(holed[:n]).transform(holed))
        if p <= 50 and peer("sklearn.experimental.enable_iterative_imputer"):
            chained = impute.IterativeImputer()
            calls["IterativeImputer"] = lambda: predicted(chained.fit(holed[:n]).transform(holed))
    for name, call in calls.items():
        skill = 1 - np.mean((call() - y[n:]) ** 2) / y[n:].var()
        row(name, seconds(call, 2), allocated(call), float(skill))


def main(shapes=((100_000, 20), (20_000, 500), (500, 64_800))):
    for n, p in shapes:
        compare(n, p)
