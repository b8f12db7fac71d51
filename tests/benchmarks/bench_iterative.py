"""The iterative methods on one thread: beside their R twins, and with a hundred features."""

import functools

from threadpoolctl import threadpool_limits

import sdrx
from tests.benchmarks.harness import row, seconds, table
from tests.benchmarks.r_peers import TWINS, run_peer, twin
from tests.reference.models import draw, error

#: Models with their rows and features. The slowest peers take minutes on the larger ones.
CASES = [("cosine", 200, 20), ("product", 400, 10), ("rational", 1000, 10), ("product", 2000, 10)]
MOST_ROWS = {"kdr": 400, "ecve": 1000}


def fitted(method, X, y, truth):
    """The error, and the seconds."""
    fit = functools.partial(sdrx.fit, X, y, method=method, n_components=truth.shape[1])
    return error(fit().basis.values, truth), seconds(fit, budget=1.0)


def main(cases=CASES, wide=(5000, 100)):
    with threadpool_limits(1):
        columns = "error", "seconds", "R's error", "R's seconds", "speed-up"
        table("Beside R, on one thread", "twin", "model", "n", "p", *columns)
        for peer in TWINS:
            for name, n, p in cases:
                data = draw(name, 0, n=n, p=p)
                ours = fitted(twin(peer), *data)
                theirs = run_peer(peer, *data) if n <= MOST_ROWS.get(peer, n) else None
                compared = ["not run"] * 3 if theirs is None else [*theirs, theirs[1] / ours[1]]
                row(peer, name, n, p, *ours, *compared)
        n, p = wide
        table(f"`product` with n = {n} and p = {p}, on one thread", "method", "error", "seconds")
        for method in ("opg", "mave", "cve", "kdr"):
            row(method, *fitted(method, *draw("product", 0, n=n, p=p)))
