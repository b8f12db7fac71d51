"""What `n_components="auto"` chooses and costs on tables, beside scoring every fold in full.

SDRX_TABLES may name a folder of tables, as CSV files whose response is the column `y`. Each is also
fitted in shuffled order if its own order shows that the rows depend on each other. Simulated models
show how often the true dimension is found.
"""

import time
import warnings

import numpy as np
import pandas as pd

import sdrx
from tests.benchmarks.bench_auto import tables
from tests.benchmarks.harness import row, table
from tests.inference.simulation import LINKS, draw

METHODS = "mave", "kdr", "lsr"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def compare(name, x, y, method):
    model, seconds = timed(sdrx.fit, x, y, method=method, n_components="auto")
    _, one_fit = timed(sdrx.fit, x, y, method=method, n_components=model.n_components)
    full, slow = timed(sdrx.select_dimension, x, y, method=method, criterion="cv")
    chosen = model.n_components, int(full.selected)
    row(name, len(y), method, *chosen, seconds, seconds / one_fit, slow + one_fit)
    return full.attrs["blocks"] != "rows"


def simulated(shapes=((200, 10), (800, 6), (5000, 10)), draws=4, methods=METHODS):
    """Every second draw has heavy tails."""
    columns = [f"{link} ({d})" for link, (d, _) in LINKS.items()]
    table("The choices on simulated models", "method", "rows", "features", *columns)

    def choices(method, link, n, p):
        data = (draw(link, seed, n=n, p=p, tails=seed % 2 * 7) for seed in range(100, 100 + draws))
        found = (sdrx.select_dimension(x, y, method=method) for x, y in data)
        return " ".join(str(int(own.selected)) for own in found)

    for method in methods:
        for n, p in shapes:
            row(method, n, p, *(choices(method, link, n, p) for link in LINKS))


def main():
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    on_tables()
    simulated()


def on_tables(most_rows=None, names=None):
    columns = "chosen", "by every fold", "seconds", "in fits", "seconds by every fold"
    table("Choosing the dimension, and fitting it", "table", "rows", "method", *columns)
    for name, x, y in tables():
        if names and name not in names:
            continue
        x, y = x[:most_rows], y[:most_rows]
        order = np.random.default_rng(0).permutation(len(y))
        numeric = pd.api.types.is_numeric_dtype(y)
        for method in METHODS if numeric else METHODS[:2]:
            if compare(name, x, y, method):
                shuffled = x.iloc[order].reset_index(drop=True)
                compare(f"{name}, shuffled", shuffled, y[order], method)


if __name__ == "__main__":
    main()
