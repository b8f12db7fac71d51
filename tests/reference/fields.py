"""Real fields from the Met Office's iris-sample-data, and noisy indices to predict from them."""

import iris_sample_data
import numpy as np
import xarray as xr

import sdrx

#: The default regularisation was chosen on these, and on simulations.
TUNED_ON = {
    "A1B air temperature": ("A1B_north_america.nc", "air_temperature", "time"),
    "OSTIA sea temperature": ("ostia_monthly.nc", "surface_temperature", "time"),
    "potential temperature": ("hybrid_height.nc", "air_potential_temperature", "grid_latitude"),
}
#: These played no part in that.
FRESH = {
    "E1 air temperature": ("E1_north_america.nc", "air_temperature", "time"),
    "brightness temperature": ("toa_brightness_stereographic.nc", "data", "x"),
}


def load(file, variable, dim):
    """A field as a table, less the cells that are ever missing."""
    with xr.open_dataset(f"{iris_sample_data.path}/{file}", decode_times=False) as dataset:
        return as_table(dataset[variable].transpose(dim, ...).values)


def as_table(values):
    table = values.reshape(len(values), -1)
    return table[:, ~np.isnan(table).any(axis=0)]


def skills(X, methods, noise, draws):
    """Each method's mean held-out R^2 for the mean of a random region, plus noise."""
    rng, (n, p) = np.random.default_rng(0), X.shape
    found = np.zeros(len(methods))
    for _ in range(draws):
        start = rng.integers(p - p // 20)
        index = X[:, start : start + p // 20].mean(axis=1, dtype=float)
        y = (index - index.mean()) / index.std() + noise * rng.standard_normal(n)
        test = rng.permutation(n) < 0.3 * n
        for i, method in enumerate(methods):
            model = sdrx.fit(X[~test], y[~test], method=method, link="linear")
            error = y[test] - model.predict(X[test]).values
            found[i] += 1 - (error**2).sum() / ((y[test] - y[~test].mean()) ** 2).sum()
    return found / draws


def southern_oscillation():
    """The monthly anomaly of sea-level pressure at Darwin, from 1866."""
    path = f"{iris_sample_data.path}/SOI_Darwin.nc"
    values = xr.load_dataset(path, decode_times=False).SOI_Darwin.values.astype(float)
    return values[np.abs(values) < 50]
