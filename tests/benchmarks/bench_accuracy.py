"""Subspace errors on simulated models beside the R peers', and the time and intervals of lsr."""

import csv
import warnings
from pathlib import Path

import numpy as np

import sdrx
from tests.benchmarks.harness import row, seconds, table
from tests.benchmarks.r_peers import TWINS, twin
from tests.reference import models, more_models

# These train for seconds, and have their own benchmark.
SLOW = {"nnsdr"}


def peer_errors():
    """{peer: its mean error on each model}."""
    found = {}
    with Path(models.__file__).with_name("peers.csv").open() as file:
        for line in csv.DictReader(file):
            found.setdefault(line["method"], {})[line["model"]] = float(line["error"])
    return {peer: np.array([found[peer][name] for name in models.MODELS]) for peer in found}


def contenders():
    """Every supervised method with directions, and the variants that R has, by the peer's name."""
    found = {name: sdrx.method(name) for name in sdrx.methods() if name not in SLOW}
    found = {name: m for name, m in found.items() if m.traits.needs_y and m.traits.linear}
    variants = {f"kdr, {o}": sdrx.method("kdr", objective=o) for o in ("determinant", "hsic")}
    variants["psvm, squares"] = sdrx.method("psvm", loss="squares")
    return found | {peer: twin(peer) for peer in TWINS} | variants


def mean_error(method, source, name, seeds):
    """NaN where the method cannot give the model's number of directions."""
    errors = []
    for seed in range(seeds):
        X, y, truth = source.draw(name, seed)
        try:
            model = sdrx.fit(X, y, method=method, n_components=truth.shape[1])
        except sdrx.InputError:
            return np.nan
        errors.append(models.error(model.basis.values, truth))
    return float(np.mean(errors))


def geometric(values):
    return float(np.exp(np.log(values).mean()))


def shown(*cells):
    row(*("-" if cell != cell else cell for cell in cells))


def coverage(source, name, seeds):
    """The share of new rows inside lsr's 90% intervals, after a fit at the model's usual size."""
    n, covered = len(source.draw(name, 0)[1]), []
    for seed in range(seeds):
        X, y, truth = source.draw(name, seed, n=n + 2000)
        model = sdrx.fit(X[:n], y[:n], method="lsr", n_components=truth.shape[1])
        lower, upper = model.predict_interval(X[n:]).values.T
        covered.append((lower <= y[n:]) & (y[n:] <= upper))
    return float(np.mean(covered))


def main(seeds=10, more_seeds=4):
    peers, methods = peer_errors(), contenders()
    best = np.min(list(peers.values()), axis=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sdrx.SDRWarning)
        ratios = "over its R twin", "over the best peer", "at worst"
        table(f"Mean error on {seeds} seeds", "method", *models.MODELS, *ratios)
        shown("the best R peer", *best, np.nan, 1.0, 1.0)
        for label, method in methods.items():
            errors = np.array([mean_error(method, models, name, seeds) for name in models.MODELS])
            over_twin = geometric(errors / peers[label]) if label in peers else np.nan
            shown(label, *errors, over_twin, geometric(errors / best), (errors / best).max())

        names = more_models.MODELS
        table(f"Mean error on other models, {more_seeds} seeds", "method", *names, "geometric mean")
        for label, method in methods.items():
            errors = [mean_error(method, more_models, name, more_seeds) for name in names]
            shown(label, *errors, geometric(errors))

        table("lsr", "model", "seconds at n = 400", "coverage of 90% intervals")
        for source in (models, more_models):
            for name in source.MODELS:
                X, y, truth = source.draw(name, 0, n=400)
                d = truth.shape[1]
                time = seconds(
                    lambda X=X, y=y, d=d: sdrx.fit(X, y, method="lsr", n_components=d), 2
                )
                row(name, time, coverage(source, name, seeds))
