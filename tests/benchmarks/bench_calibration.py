"""How often the defaults are wrong, and how sure they are, by kind of data, shape and method.

These are counts, so a busy machine does not change them. `DRAWS=3` scales the number of draws.
"""

import os
import sys
import warnings

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.harness import row, table
from tests.reference import fields
from tests.reference.dependent import KINDS, coverage, fitted, log_loss

CASES, NEW_CASES, RATIOS = 160, 600, (0.05, 0.4, 5)
#: Each method's link, and its draws for each cell.
METHODS = {
    "pls": (None, 20),
    "sir": ("linear", 20),
    "mave": ("smooth", 10),
    "kdr": ("smooth", 5),
    "lsr": (None, 5),
}


def finds(x, y, method):
    """Whether the default dimension is above 0. A refusal finds nothing."""
    # An iterative method is spared the search past its first component.
    most = None if method in ("pls", "sir") else 1
    try:
        return (
            fitted(sdrx.select_dimension, x, y, method=method, n_components=most).selected.item()
            > 0
        )
    except sdrx.InputError:
        return False


def measures(old, new, method):
    """A false alarm, a find, the coverage and the log loss, from (x, signal, noise) twice."""
    (x, signal, noise), (new_x, new_signal, new_noise) = old, new
    options = {"method": method, "link": METHODS[method][0]}
    model = fitted(sdrx.fit, x, signal + noise, **options)
    loss = np.nan
    if method != "lsr" and noise.min() < 0 < noise.max():
        loss = log_loss(fitted(sdrx.fit, x, noise > 0, **options), new_x, new_noise > 0)
    covered = coverage(model, new_x, new_signal + new_noise)
    return finds(x, noise, method), finds(x, signal + noise, method), covered, loss


def simulated(kind, ratio, rng):
    return [KINDS[kind](rng, n, round(ratio * CASES)) for n in (CASES, NEW_CASES)]


def real(name, ratio, rng):
    """A real x, with a stretch of the Darwin record as unrelated noise. The end is new data."""
    record = fields.southern_oscillation()
    if name == "Darwin pressure":
        n, lags = 3 * CASES, round(ratio * CASES)
        x = np.lib.stride_tricks.sliding_window_view(record, lags)[-n:]
        signal, record = x[:, -lags // 8 :].mean(axis=1), record[::-1]
    else:
        x = fields.load(*fields.FRESH["E1 air temperature"])
        steps = np.arange(len(x))
        x = x - np.vander(steps, 4) @ np.polyfit(steps, x, 3)
        x = x[:, rng.choice(x.shape[1], round(ratio * CASES), replace=False)]
        signal = x.mean(axis=1)
    noise = record[(start := rng.integers(len(record) - len(x))) : start + len(x)]
    parts = [xr.DataArray((v - v.mean()) / v.std(), dims="time") for v in (signal, noise)]
    parts = [xr.DataArray(x, dims=["time", "feature"]), *parts]
    return [[part[rows] for part in parts] for rows in (slice(CASES), slice(CASES + 12, None))]


def summary(draws):
    alarms, found, covered, loss = np.ma.masked_invalid(draws).mean(axis=0).filled(np.nan)
    text = f"{100 * alarms:.0f} / {100 * found:.0f} / {100 * covered:.0f}"
    return text if np.isnan(loss) else f"{text} / {loss:.2f}"


def main(methods=METHODS):
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    scale, every = float(os.environ.get("DRAWS", "1")), {method: [] for method in methods}
    table("False alarms % / power % / coverage % / log loss", "data", "p / n", *methods)
    for kind in [*KINDS, "Darwin pressure", "air temperature"]:
        make = simulated if kind in KINDS else real
        for ratio in RATIOS:
            cells = []
            for method in methods:
                seeds = range(max(1, round(scale * METHODS[method][1])))
                rngs = (
                    np.random.default_rng([seed, round(100 * ratio), len(kind)]) for seed in seeds
                )
                draws = [measures(*make(kind, ratio, rng), method) for rng in rngs]
                every[method] += draws
                cells.append(summary(draws))
            row(kind, ratio, *cells)
    row("all", "", *map(summary, every.values()))


if __name__ == "__main__":
    main(sys.argv[1:] or METHODS)
