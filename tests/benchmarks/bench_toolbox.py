"""ire beside R's dr, dcov beside direpack, psvm beside scikit-learn's SVM, and each at large n.

dr is used if Rscript finds it. direpack is used if DIREPACK_PYTHON names a Python that has it and
cyipopt. Its optimiser is stopped after `limit` CPU seconds, so ratios to it are lower bounds.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import sdrx
from tests.benchmarks.harness import peer, row, seconds, table
from tests.benchmarks.r_peers import ONE_THREAD, run_peer
from tests.reference import models

ABSENT = np.nan, np.nan
COLUMNS = "error", "the peer's error", "seconds", "the peer's seconds", "times faster"


def ours(X, y, truth, **options):
    def fit():
        return sdrx.fit(X, y, n_components=truth.shape[1], **options)

    return models.error(fit().basis.values, truth), seconds(fit, 3)


def direpack(X, y, truth, limit):
    if "DIREPACK_PYTHON" not in os.environ:
        return ABSENT
    script = Path(__file__).with_name("direpack_peer.py")
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(data := f"{folder}/data", np.column_stack([y, X]))
        basis = f"{folder}/basis"
        arguments = data, str(truth.shape[1]), str(limit), basis
        output = subprocess.check_output(
            [os.environ["DIREPACK_PYTHON"], script, *arguments], env=os.environ | ONE_THREAD
        )
        return models.error(np.loadtxt(basis, ndmin=2), truth), float(output.split()[-1])


def by_libsvm(svm, X, y, truth, cost=100):
    """Principal SVM as a user would write it: one machine for each decile of y."""

    def fit():
        whitener = np.linalg.inv(np.linalg.cholesky(np.cov(X.T, ddof=0))).T
        z, machine = (X - X.mean(axis=0)) @ whitener, svm.SVC(kernel="linear", C=cost / 2 / len(y))
        edges = np.quantile(y, np.arange(1, 10) / 10)
        normals = np.vstack([machine.fit(z, y > edge).coef_ for edge in edges])
        return whitener @ np.linalg.svd(normals)[2][: truth.shape[1]].T

    return models.error(fit(), truth), seconds(fit, 1)


def compare(label, results):
    """One row, from pairs of our (error, seconds) and the peer's."""
    (error, time), (peer_error, peer_time) = np.mean(results, axis=0).tolist()
    row(label, error, peer_error, time, peer_time, peer_time / time)


def main(seeds=3, limit=30, sizes=(200, 400, 2000, 10_000), large=(10**4, 10**5, 10**6)):
    table("ire and R's dr, on the rational model with 5 slices", "rows", *COLUMNS)
    for n in sizes:
        draws = [models.draw("rational", seed, n=n) for seed in range(seeds)]
        results = [(ours(*draw, method="ire"), run_peer("ire", *draw) or ABSENT) for draw in draws]
        compare(n, results)

    table(f"dcov and direpack, stopped after {limit} s", "model", *COLUMNS)
    for name in models.MODELS:
        draws = [models.draw(name, seed) for seed in range(seeds)]
        compare(name, [(ours(*draw, method="dcov"), direpack(*draw, limit)) for draw in draws])

    if svm := peer("sklearn.svm"):
        table("psvm and a loop over scikit-learn's SVC, on the rational model", "rows", *COLUMNS)
        for n in sizes:
            draw = models.draw("rational", 0, n=n)
            compare(n, [(ours(*draw, method="psvm"), by_libsvm(svm, *draw))])

    table("Large data: the rational model", "method", "rows", "error", "seconds")
    for n in large:
        draw = models.draw("rational", 0, n=n)
        for method in "ire", "psvm", "dcov":
            row(method, n, *ours(*draw, method=method))
