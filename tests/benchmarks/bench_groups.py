"""`by=` against a loop over `sdrx.fit`."""

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.harness import row, seconds, table


def main(cells=(200, 20_000)):
    table("Cells of 480 x 8, in seconds", "method", "cells", "by", "loop", "directions", "predict")
    for method in "sir", "pls":
        sdrx.fit(np.eye(50, 3), np.arange(50.0), method=method)  # pays for the imports
        for count in cells:
            values = np.random.default_rng(0).standard_normal((count, 480, 9))
            x = xr.DataArray(values[..., 1:], dims=("cell", "time", "driver"))
            y, models = x[..., 0] + values[..., 0], []

            def grouped(x=x, y=y, method=method, models=models):
                models.append(sdrx.fit(x, y, by="cell", method=method, link="linear"))

            def loop(x=x, y=y, method=method):
                return [sdrx.fit(x[i], y[i], method=method, link="linear") for i in range(len(x))]

            times = seconds(grouped, 1), seconds(loop, 1)
            members = (lambda m=models[0]: m.directions, lambda m=models[0], x=x: m.predict(x))
            row(method, count, *times, *(seconds(member, 1) for member in members))
