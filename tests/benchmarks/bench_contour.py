"""How contour regression, graphical regression and manifold KDR grow with chunked rows."""

import dask.array as da

import sdrx
from tests.benchmarks.harness import allocated, row, seconds, table
from tests.reference.acceptance import draw, largest_sine

METHODS = {
    "contour, simple": sdrx.method("contour"),
    "contour, general": sdrx.method("contour", variant="general"),
    "graphical": sdrx.method("graphical"),
    "mkdr": sdrx.method("mkdr"),
}


def main(sizes=(10**4, 10**5, 10**6)):
    title = "y = x1^2 + x2 + noise, p = 6, in chunks of 50,000 rows"
    table(title, "method", "n", "seconds", "extra MB", "error")
    for name, method in METHODS.items():
        for n in sizes:
            x, y, truth = draw("M4", n=n)
            lazy, models = da.from_array(x, chunks=(50_000, -1), name=False), []

            def fit(lazy=lazy, y=y, method=method, models=models):
                models.append(sdrx.fit(lazy, y, method=method))

            time, memory = seconds(fit, 1), allocated(fit)
            error = largest_sine(models[0], truth) if method.traits.linear else ""
            row(name, n, time, memory, error)
