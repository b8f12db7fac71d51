"""Cross-validation of pls beside one fit and ikpls, and what the smooth link costs."""

import contextlib
import io

import numpy as np

from sdrx.inference.validation import cross_validate
from tests.benchmarks.bench_tall import tall
from tests.benchmarks.harness import peer, row, seconds, table

FOLDS, COMPONENTS = 10, 20


def r_squared(y, predictions):
    return 1 - ((predictions - y) ** 2).mean(axis=(1, 2)) / y.var()


def main(n=10**6, p=100):
    x, y = tall(n, p)
    labels = np.random.default_rng(1).integers(0, FOLDS, n)
    counts = range(1, COMPONENTS + 1)

    def validated(folds, **options):
        return cross_validate(x, y, method="pls", n_components=counts, folds=folds, **options)

    ours = seconds(lambda: validated(FOLDS))
    title = f"{FOLDS} folds of pls with 1 to {COMPONENTS} components at {n} x {p}"
    table(title, "seconds", "compared with", "seconds", "ours over theirs")
    one = seconds(lambda: x.sdr.fit(y, method="pls", n_components=COMPONENTS))
    row(ours, f"one fit with {COMPONENTS} components", one, ours / one)
    predicted = seconds(lambda: validated(FOLDS, predictions=True), 2)
    row(predicted, "the same without predictions", ours, predicted / ours)
    spaced = seconds(lambda: validated(FOLDS, gap=100))
    row(spaced, "the same without a gap of 100 rows", ours, spaced / ours)
    if ikpls := peer("ikpls.fast_cross_validation.numpy"):
        found = {}

        def theirs(jobs):
            model = ikpls.PLS(algorithm=2)
            arguments = x.values, y.values, COMPONENTS, labels, r_squared
            with contextlib.redirect_stdout(io.StringIO()):
                found.update(model.cross_validate(*arguments, n_jobs=jobs, verbose=0))

        best = min(seconds(lambda jobs=jobs: theirs(jobs), 2) for jobs in (1, 2))
        row(ours, "ikpls's fast cross-validation, on 1 or 2 jobs", best, ours / best)
        expected = np.array([found[fold] for fold in range(FOLDS)]).T
        gap = float(abs(validated(labels).score[0] - expected)[:5].max())
        print(f"\nWith the same folds and 1 to 5 components, R^2 is ikpls's to {gap:.1e}.")

    table(f"dr with two components at {n} x {p}", "response", "no link, s", "smooth link, s")
    for name, response in (("numbers", y), ("two classes", y > 1)):
        times = [
            seconds(lambda r=response, link=link: x.sdr.fit(r, method="dr", link=link), 2)
            for link in (None, "smooth")
        ]
        row(name, *times)
