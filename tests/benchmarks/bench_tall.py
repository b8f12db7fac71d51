"""The moment methods at 1e6 x 100, through the accessor, beside their peers."""

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.harness import peer, row, seconds, table

EIGHT = ["ols", "pca", "pcr", "pls", "sir", "save", "dr", "pfc"]


def tall(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = X[:, 0] + X[:, 1] ** 2 + rng.standard_normal(n)
    return xr.DataArray(X, dims=("case", "band")), xr.DataArray(y, dims="case")


def main():
    x, y = tall(10**6, 100)
    X, Y = x.values, y.values
    table("1e6 x 100 float64", "call", "seconds", "compared with", "seconds", "speed-up")

    def compare(name, ours, other, theirs):
        row(name, ours, other, theirs, theirs / ours)

    times = {m: seconds(lambda m=m: x.sdr.fit(y, method=m)) for m in EIGHT}
    product = seconds(lambda: X.T @ X, 10)
    for method, time in times.items():
        compare(method, time, "X.T @ X", product)
    many = seconds(lambda: x.sdr.fit_many(y, methods=EIGHT))
    compare("fit_many of these eight", many, "the slowest alone", max(times.values()))
    if dimred := peer("statsmodels.regression.dimred"):
        for method, cls in (("sir", dimred.SIR), ("save", dimred.SAVE)):
            compare(method, times[method], "statsmodels", seconds(lambda c=cls: c(Y, X).fit(), 1))
    if ikpls := peer("ikpls.numpy"):
        theirs = seconds(lambda: ikpls.PLS(algorithm=2).fit(X, Y, 10))
        ours = seconds(lambda: x.sdr.fit(y, method="pls", n_components=10))
        compare("pls, 10 components", ours, "ikpls, algorithm 2", theirs)
        compare("pls, choosing the number", times["pls"], "ikpls, algorithm 2", theirs)
    if decomposition := peer("sklearn.decomposition"):
        ours = seconds(lambda: x.sdr.fit(method="pca", dim="case"))
        compare("pca without y", ours, "scikit-learn", seconds(lambda: decomposition.PCA(2).fit(X)))
        kelvin = (X * np.linspace(0.1, 1, 100) + 300).astype(np.float32)
        exact = np.linalg.eigvalsh(np.cov(kelvin.T, bias=True, dtype=np.float64))[-1]
        table("The leading variance of float32 Kelvin", "library", "relative error")
        row("sdrx", abs(sdrx.fit(kelvin, method="pca").eigenvalues[0].item() / exact - 1))
        row(
            "scikit-learn", abs(decomposition.PCA(2).fit(kelvin).explained_variance_[0] / exact - 1)
        )
