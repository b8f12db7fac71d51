"""The iterative methods on large data beside `dr`; and on one thread, beside their R twins."""

import functools

import numpy as np
from threadpoolctl import threadpool_limits

import sdrx
from tests.benchmarks.harness import row, seconds, table
from tests.benchmarks.r_peers import TWINS, run_peer, twin
from tests.reference.models import draw, error

#: Models with their rows and features. The slowest peers take minutes on the larger ones.
CASES = [("cosine", 200, 20), ("product", 400, 10), ("rational", 1000, 10), ("product", 2000, 10)]
MOST_ROWS = {"kdr": 400, "ecve": 1000}
#: How many times the time of `dr` each method may take on 4e6 x 20.
MOST_TIMES_DR = {"mave": 4, "opg": 10, "kdr": 10, "lsr": 10}
#: The seconds that the first release took on 600,000 x 60 on two cores, and the speed-up wanted.
RELEASED = {"mave": (2.3, 4), "opg": (21.0, 10), "kdr": (4.4, 4), "lsr": (7.6, 4)}


def fitted(method, X, y, truth, budget=1.0):
    """The error, and the seconds."""
    fit = functools.partial(sdrx.fit, X, y, method=method, n_components=truth.shape[1])
    return error(fit().basis.values, truth), seconds(fit, budget=budget)


def single(n, p):
    """The model `product` in single precision."""
    X, y, truth = draw("product", 0, n=n, p=p)
    return X.astype(np.float32), y.astype(np.float32), truth


def beside_dr(n, p):
    data = single(n, p)
    columns = "error", "seconds", "times `dr`", "target"
    table(f"`product`, {n:,} x {p} float32 in memory", "method", *columns)
    _, floor = found = fitted("dr", *data)
    row("dr", *found, 1.0, "")
    for method, most in MOST_TIMES_DR.items():
        _, took = found = fitted(method, *data, budget=3.0)
        row(method, *found, took / floor, f"at most {most}")


def beside_the_release(n, p):
    data = single(n, p)
    columns = "error", "seconds", "released seconds, 600,000 x 60", "speed-up", "target"
    table(f"`product`, {n:,} x {p} float32 in memory", "method", *columns)
    for method, (released, least) in RELEASED.items():
        _, took = found = fitted(method, *data, budget=3.0)
        row(method, *found, released, released / took, f"at least {least}")


def falling_errors(sizes, seeds):
    columns = [f"error, {n:,} rows" for n in sizes]
    table("`product` with p = 10", "method", "predictors", *columns, "fall", "target")

    def one_error(method, exponential, n, seed):
        rng = np.random.default_rng(seed)
        X = rng.exponential(size=(n, 10)) - 1 if exponential else rng.standard_normal((n, 10))
        y = X[:, 0] * (X[:, 0] + X[:, 1] + 1) + rng.standard_normal(n) / 2
        return error(sdrx.fit(X, y, method=method, n_components=2).basis.values, np.eye(10, 2))

    for method in MOST_TIMES_DR:
        for exponential, name in enumerate(["normal", "exponential"]):
            each = [[one_error(method, exponential, n, s) for s in range(seeds)] for n in sizes]
            errors = np.mean(each, axis=1).tolist()
            row(method, name, *errors, errors[0] / errors[-1], "at least 5")


def main(
    cases=CASES,
    wide=(5000, 100),
    tall=(4_000_000, 20),
    broad=(600_000, 60),
    sizes=(10**4, 10**6),
    seeds=3,
):
    beside_dr(*tall)
    beside_the_release(*broad)
    falling_errors(sizes, seeds)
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
