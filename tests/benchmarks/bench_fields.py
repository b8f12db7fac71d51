"""A field as y: `mca` of two wide fields beside xeofs, and `pls` as the responses grow."""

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


def main(steps=500, shapes=((180, 360), (120, 240)), rows_of_y=(5, 50, 500)):
    x, y = fields(steps, *shapes)
    title = f"{steps} steps of {x[0].size:,} and {y[0].size:,} cells"
    table(f"{title} ({(x.nbytes + y.nbytes) / 1e6:.0f} MB)", "call", "seconds", "extra MB")
    calls = {"mca": lambda: sdrx.fit(x, y, dim="time", method="mca", n_components=5)}
    if xeofs := peer("xeofs"):
        calls["xeofs MCA"] = lambda: xeofs.cross.MCA(n_modes=5).fit(x, y, "time")
    for name, call in calls.items():
        row(name, seconds(call, 2), allocated(call))
    table(f"pls at {steps} x 10", "responses", "seconds", "extra MB")
    for rows in rows_of_y:
        pair = list(fields(steps, (2, 5), (rows, 100)))

        def fit(pair=pair):
            return sdrx.fit(*pair, dim="time", method="pls")

        row(100 * rows, seconds(fit, 2), allocated(fit))
