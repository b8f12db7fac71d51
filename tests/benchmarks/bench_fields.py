"""Many responses and many classes: `mca` beside xeofs, and `pls` beside ikpls and scikit-learn."""

import functools
import itertools
import warnings

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.harness import allocated, peer, row, seconds, table


def fields(steps, *shapes):
    """Maps that share five modes."""
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((steps, 5)) * [5, 4, 3, 2, 1]
    for shape in shapes:
        values = np.tensordot(modes, rng.standard_normal((5, *shape)), 1)
        values += rng.standard_normal(values.shape)
        coords = dict(zip(("time", "lat", "lon"), map(np.arange, values.shape), strict=True))
        yield xr.DataArray(values, coords)


def mca(steps, shapes):
    whole, xeofs = list(fields(steps, *shapes)), peer("xeofs")
    title = f"mca, {steps} steps of {whole[0][0].size:,} and {whole[1][0].size:,} cells"
    columns = "data", "MB", "seconds", "extra MB", "error", "xeofs seconds", "extra MB", "ratio"
    table(title, *columns)
    for dtype, masked in itertools.product(("float64", "float32"), (False, True)):
        x, y = (own.where(own.lon % 10 >= 3 * masked).astype(dtype) for own in whole)
        ours = functools.partial(sdrx.fit, x, y, dim="time", method="mca", n_components=5)
        error = np.abs(ours().details.singular_values / singular_values(x, y)[:5] - 1).max().item()
        cells = [seconds(ours, 3), allocated(ours), error]
        if xeofs:

            def theirs(x=x, y=y):
                with warnings.catch_warnings(action="ignore"):
                    xeofs.cross.MCA(n_modes=5).fit(x, y, "time")

            taken = seconds(theirs, 2)
            cells += [taken, round(allocated(theirs)), taken / cells[0]]
        row(dtype + ", 30% masked" * masked, round((x.nbytes + y.nbytes) / 1e6), *cells)


def singular_values(x, y):
    """Those of the covariance of two fields, from a QR decomposition of each."""
    flat = (own.values.reshape(len(own), -1).astype(float) for own in (x, y))
    centred = (own[:, ~np.isnan(own[0])] - own.mean(axis=0)[~np.isnan(own[0])] for own in flat)
    a, b = (np.linalg.qr(own.T, mode="r") for own in centred)
    return np.linalg.svd(a @ b.T / len(x), compute_uv=False)


def pls_peers():
    """Fits with three components, by name."""
    found = {}
    if ikpls := peer("ikpls.numpy"):
        found["ikpls"] = lambda x, y: ikpls.PLS(algorithm=2).fit(x, y, 3)
    if sklearn := peer("sklearn.cross_decomposition"):
        found["scikit-learn"] = lambda x, y: sklearn.PLSRegression(3).fit(x, y)
    return found


def responses(steps, counts, peers):
    table(f"pls at {steps} x 10", "responses", "call", "seconds", "extra MB")
    calls = {
        "sdrx, choosing the components": functools.partial(sdrx.fit, method="pls"),
        "sdrx": functools.partial(sdrx.fit, method="pls", n_components=3),
    }
    for count in counts:
        x, y = (own.values[:, 0] for own in fields(steps, (1, 10), (1, count)))
        for name, call in (calls | peers).items():
            fit = functools.partial(call, x, y)
            row(count, name, seconds(fit, 2), allocated(fit))


def classes(rows, counts, peers):
    """ikpls takes classes as a matrix of indicators, so it is run only where that is small."""
    columns = "classes", "seconds", "times numeric", "extra MB", "predicting", "ikpls seconds"
    table(f"pls at {rows:,} x 60", *columns)
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((rows, 60))
    numeric = seconds(functools.partial(sdrx.fit, noise, noise[:, :3].sum(axis=1), method="pls"))
    row("numeric y", numeric)
    for count in counts:
        y = rng.integers(count, size=rows)
        x = noise + rng.standard_normal((count, 60))[y] / 2
        fit = functools.partial(sdrx.fit, x, y, method="pls", classes=True)
        taken = seconds(fit, 3)
        cells = [taken, taken / numeric, allocated(fit)]
        cells.append(seconds(functools.partial(fit().predict, x), 1))
        if "ikpls" in peers and rows * count <= 2**27:
            cells.append(seconds(functools.partial(peers["ikpls"], x, np.eye(count)[y]), 1))
        row(count, *cells)


def main(
    steps=500,
    shapes=((180, 360), (120, 240)),
    response_counts=(500, 5000, 50_000),
    rows=600_000,
    class_counts=(20, 200, 2000),
):
    mca(steps, shapes)
    peers = pls_peers()
    responses(steps, response_counts, peers)
    classes(rows, class_counts, peers)
