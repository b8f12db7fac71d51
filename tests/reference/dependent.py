"""Kinds of data on which confidence measured on the training rows goes wrong.

Each function draws x with p features, a signal that is linear in x, and noise with the same
dependence as x. Both have unit variance. There are about n independent or neighbouring cases.
"""

import functools

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

_MODES = 4


def red(rng, n, p, phi):
    """Independent series with unit variance and this autocorrelation."""
    shocks = np.sqrt(1 - phi**2) * rng.standard_normal((n + 200, p))
    return lfilter([1], [1, -phi], shocks, axis=0)[200:]


def _mixed(columns, p, dims):
    """From columns with unit variance: a few modes plus each feature's own part, and the noise."""
    modes, own, noise = np.split(columns, [_MODES, _MODES + p], axis=-1)
    patterns = np.random.default_rng(p).standard_normal((_MODES, p))
    patterns[0] = 1 + np.abs(patterns[0])
    x = xr.DataArray(modes @ patterns + own, dims=[*dims, "feature"])
    return x, xr.DataArray(modes[..., 0], dims=dims), xr.DataArray(noise[..., 0], dims=dims)


def independent(rng, n, p):
    return _mixed(rng.standard_normal((n, _MODES + p + 1)), p, ["case"])


def series(phi, rng, n, p):
    return _mixed(red(rng, n, _MODES + p + 1, phi), p, ["time"])


def ensemble(rng, n, p):
    """Five members of each case, which differ a little and share its y."""
    x, signal, noise = independent(rng, n, p)
    return (
        x + xr.DataArray(0.3 * rng.standard_normal((n, 5, p)), dims=["case", "member", "feature"]),
        signal,
        noise,
    )


def maps(rng, n, p):
    """Pixels as samples, on a square with four times as many."""
    side = round(2 * np.sqrt(n))
    smooth = gaussian_filter(
        rng.standard_normal((side, side, _MODES + p + 1)), (1.5, 1.5, 0), mode="wrap"
    )
    return _mixed(smooth * 2 * np.sqrt(np.pi) * 1.5, p, ["row", "column"])


def skewed(rng, n, p):
    return _mixed(rng.exponential(size=(n, _MODES + p + 1)) - 1, p, ["case"])


def heavy_tailed(rng, n, p):
    return _mixed(rng.standard_t(3, (n, _MODES + p + 1)) / np.sqrt(3), p, ["case"])


def spectra(rng, n, p):
    """An offset, a slope and a broad band hide the weak band that matters."""
    at, amounts = np.linspace(0, 1, p), rng.standard_normal((n, 5))
    bands = [
        at**0,
        at,
        np.exp(-(((at - 0.4) / 0.15) ** 2)),
        0.03 * np.exp(-(((at - 0.5) / 0.06) ** 2)),
    ]
    x = amounts[:, :4] @ bands + 1e-3 * rng.standard_normal((n, p))
    return xr.DataArray(x, dims=["case", "feature"]), *(
        xr.DataArray(own, dims="case") for own in amounts.T[3:]
    )


KINDS = {
    "independent": independent,
    "autocorrelation 0.8": functools.partial(series, 0.8),
    "autocorrelation 0.95": functools.partial(series, 0.95),
    "ensemble": ensemble,
    "smooth maps": maps,
    "skewed": skewed,
    "heavy-tailed": heavy_tailed,
    "spectra": spectra,
}


def fitted(function, x, y, **options):
    """Calls `sdrx.fit` or the like with every dimension but `feature` as samples."""
    return function(x, y, dim=[dim for dim in x.dims if dim != "feature"], **options)


def coverage(model, x, y, level=0.9):
    limits = model.predict_interval(x, level=level)
    return float(((limits.sel(bound="lower") <= y) & (y <= limits.sel(bound="upper"))).mean())


def log_loss(model, x, is_true):
    chance = model.predict_proba(x).sel({"class": True})
    return float(-np.log(xr.where(is_true, chance, 1 - chance).clip(1e-15)).mean())


def drifting(seed, effect=lambda x: 0.5 * x, rows=1200):
    """A dated table whose first column is time, and a y that drifts and follows the second."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.standard_normal((rows, 6)), pd.date_range("2000", periods=rows))
    x[0] = np.arange(rows) / rows
    drift = np.cos(9 * x[0] + seed)
    return x, drift + effect(x[1]) + 0.1 * rng.standard_normal(rows)
