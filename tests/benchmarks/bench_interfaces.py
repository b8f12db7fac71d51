"""Every method and public function, through each interface and on awkward forms of input."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import sdrx
from tests.benchmarks.harness import allocated, peer, row, seconds, table

COMMAND = Path(sys.executable).with_name("sdrx")


def case(n, p):
    """Correlated predictors away from zero, and a response with two directions."""
    rng = np.random.default_rng(n + p)
    factors = rng.standard_normal((n, 3))
    X = rng.standard_normal((n, p)) + factors @ rng.standard_normal((3, p)) / 2 + 20
    a, b = (X[:, :2] - 20).T if n > p else factors[:, :2].T
    y = np.tanh(a) + b**2 / 2 + 0.3 * rng.standard_normal(n)
    return xr.DataArray(X, dims=("case", "band"), name="x"), xr.DataArray(y, dims="case", name="y")


def floor(x):
    """The bare product on the short side, which any exact method needs."""
    X = np.asarray(x).reshape(len(x), -1)
    return seconds(lambda: X.T @ X if len(X) > X.shape[1] else X @ X.T, 3)


def overheads():
    def start(module):
        return seconds(lambda: subprocess.run([sys.executable, "-c", f"import {module}"]), 7)

    x, y = case(600, 10)
    X, Y = x.values, y.values
    table("Overheads", "call", "ms", "compared with", "ms", "ratio")
    pairs = [("import sdrx", start("sdrx"), "import xarray", start("xarray"))]
    if dimred := peer("statsmodels.regression.dimred"):
        theirs = seconds(lambda: dimred.SIR(Y, X).fit())
        for name, call in (
            ("sir at 600 x 10, NumPy", lambda: sdrx.fit(X, Y, method="sir")),
            ("sir at 600 x 10, accessor", lambda: x.sdr.fit(y, method="sir")),
        ):
            pairs.append((name, seconds(call), "statsmodels", theirs))
    for name, ours, other, theirs in pairs:
        row(name, 1e3 * ours, other, 1e3 * theirs, ours / theirs)


def methods():
    cases = {
        "500 x 8": case(500, 8),
        "200,000 x 30": case(200_000, 30),
        "300 x 40,000": case(300, 40_000),
    }
    table("Every method, through the accessor: seconds", "method", *cases, "MB at 200,000 x 30")
    row("floor: the bare product", *(floor(x) for x, _ in cases.values()), "")
    for name in sdrx.methods():
        calls = [lambda x=x, y=y, m=name: x.sdr.fit(y, method=m) for x, y in cases.values()]
        wide = sdrx.method(name).traits.reducible
        times = [seconds(call, 2, 3) for call in calls[: 2 + wide]] + ["refused"] * (not wide)
        row(name, *times, allocated(calls[1]))


def interfaces():
    from distributed import Client

    from sdrx.sklearn import SDR

    names = [
        "floor",
        "NumPy",
        "accessor",
        "scikit-learn",
        "Dask threads",
        "cluster",
        "command line",
    ]
    table("Every interface: seconds", "fit", *names)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(**cluster, dashboard_address=None, set_as_default=False) as client,
    ):
        for n, p, chunks in (
            (500, 8, {}),
            (600_000, 60, {"case": 10**5}),
            (300, 40_000, {"band": 10**4}),
        ):
            x, y = case(n, p)
            path = f"{folder}/{n}.zarr"
            xr.merge([x, y]).chunk(chunks).to_zarr(path, consolidated=False)
            stored = xr.open_zarr(path, consolidated=False)
            for method in ("sir", "pls", "mave"):

                def on_cluster(stored=stored, method=method):
                    with client.as_current():
                        stored.x.sdr.fit(stored.y, method=method)

                words = ["fit", path, "--y", "y", "--method", method, "--output", f"{folder}/m.nc"]
                calls = [
                    lambda x=x, y=y, m=method: sdrx.fit(x.values, y.values, method=m),
                    lambda x=x, y=y, m=method: x.sdr.fit(y, method=m),
                    lambda x=x, y=y, m=method: SDR(method=m).fit(x.values, y.values),
                    lambda s=stored, m=method: s.x.sdr.fit(s.y, method=m),
                    on_cluster,
                    lambda w=words: subprocess.run([COMMAND, *w], check=True, capture_output=True),
                ]
                row(f"{method}, {n:,} x {p:,}", floor(x), *(seconds(call, 2, 3) for call in calls))


def forms():
    x, y = case(600_000, 60)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(x.values).assign(kind=pd.Categorical(rng.choice(list("abcd"), len(y))))
    cases = {
        "float64": (x, y, {}),
        "float32": (x.astype(np.float32), y, {}),
        "Fortran order": (x.copy(data=np.asfortranarray(x)), y, {}),
        "features first": (
            xr.DataArray(x.values.T.reshape(6, 10, -1).copy(), dims=("a", "b", "case")),
            y,
            {},
        ),
        "a third masked": (x.where(x.band % 3 > 0), y, {}),
        "1% of y missing": (x, y.where(rng.random(len(y)) > 0.01), {}),
        "weights": (x, y, {"sample_weight": rng.random(len(y))}),
        "200 classes": (
            x,
            pd.qcut(y.values, 200, labels=[f"c{i}" for i in range(200)]),
            {"dim": "case"},
        ),
        "table with a category": (frame, y.values, {}),
    }
    table("Forms of 600,000 x 60: seconds", "form", "sir", "dr", "pls", "transform", "MB for dr")
    weights = rng.standard_normal((60, 2))
    row("floor: the bare product", *[floor(x)] * 3, seconds(lambda: x.values @ weights), "")
    for name, (a, b, options) in cases.items():
        calls = [
            lambda a=a, b=b, m=m, o=options: sdrx.fit(a, b, method=m, **o)
            for m in ("sir", "dr", "pls")
        ]
        model = calls[0]()
        times = [seconds(call, 3) for call in [*calls, lambda a=a, m=model: m.transform(a)]]
        row(name, *times, allocated(calls[1]))


def functions():
    cases = {
        "500 x 8": case(500, 8),
        "600,000 x 60": case(600_000, 60),
        "300 x 40,000": case(300, 40_000),
    }
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for x, y in cases.values():
            for name, call in _calls(x, y, f"{folder}/m.nc").items():
                try:
                    times.setdefault(name, []).append(seconds(call, 2, 3))
                except sdrx.InputError:
                    times[name].append("refused")
    table("Every function, with sir: seconds", "call", *cases)
    for name, found in times.items():
        row(name, *found)


def _calls(x, y, path):
    model = x.sdr.fit(y, method="sir", link="linear")
    scores, weights = model.transform(x), model.basis.values
    return {
        "floor: x @ directions": lambda: x.values @ weights,
        "transform": lambda: model.transform(x),
        "predict": lambda: model.predict(x),
        "inverse_transform": lambda: model.inverse_transform(scores),
        "fit": lambda: x.sdr.fit(y, method="sir"),
        'fit, link="smooth"': lambda: x.sdr.fit(y, method="sir", link="smooth"),
        "moments": lambda: x.sdr.moments(y, methods=["sir"]),
        "select_dimension": lambda: x.sdr.select_dimension(y, method="sir"),
        "predictor_tests": lambda: x.sdr.predictor_tests(y, method="sir"),
        "bootstrap": lambda: x.sdr.bootstrap(y, method="sir"),
        "cross_validate": lambda: x.sdr.cross_validate(y, method="sir", n_components=[1, 2]),
        "summary": model.summary,
        "save": lambda: model.save(path),
        "load": lambda: sdrx.load(path),
    }


def main():
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    for part in (overheads, forms, functions, interfaces, methods):
        part()
