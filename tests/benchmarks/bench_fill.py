"""missing="fill" with a tenth of the cells missing: its cost and its skill, beside other ways."""

import numpy as np
import xarray as xr

import sdrx
from tests.benchmarks.harness import allocated, peer, row, seconds, table


def data(n, p):
    """Twenty modes of falling strength: x, x with gaps, and y."""
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((n, 20))
    x = modes / np.arange(1, 21) @ rng.standard_normal((20, p)) + 0.2 * rng.standard_normal((n, p))
    y = modes[:, :3].sum(axis=1) + 0.5 * rng.standard_normal(n)
    return x, np.where(rng.random(x.shape) < 0.1, np.nan, x), y


def compare(n, p):
    x, holed, y = data(n + n // 4, p)
    table(
        f"pls at {n:,} x {p:,} ({x[:n].nbytes / 1e6:.0f} MB)", "gaps", "seconds", "extra MB", "R²"
    )

    def predicted(values, **options):
        return sdrx.fit(values[:n], y[:n], method="pls", **options).predict(values[n:]).values

    calls = {
        "none": lambda: predicted(x),
        'none, missing="fill"': lambda: predicted(x, missing="fill"),
        'missing="fill"': lambda: predicted(holed, missing="fill"),
    }
    if impute := peer("sklearn.impute"):
        means = impute.SimpleImputer()
        calls["SimpleImputer"] = lambda: predicted(means.fit(holed[:n]).transform(holed))
        if p <= 50 and peer("sklearn.experimental.enable_iterative_imputer"):
            chained = impute.IterativeImputer()
            calls["IterativeImputer"] = lambda: predicted(chained.fit(holed[:n]).transform(holed))
    for name, call in calls.items():
        skill = 1 - np.mean((call() - y[n:]) ** 2) / y[n:].var()
        row(name, seconds(call, 2), allocated(call), float(skill))


def patches(shape, side, rng):
    """A mask of squares that cover about a tenth of each map."""
    gaps = np.zeros(shape, bool)
    for own in gaps:
        while own.mean() < 0.095:
            top, left = rng.integers(np.array(own.shape) - side + 1)
            own[top : top + side, left : left + side] = True
    return gaps


def lost_skill(field, side, rng):
    """The held-out R² that gaps cost, for the mean of a region of 9 x 9 cells plus noise."""
    top, left = rng.integers(np.array(field.shape[1:]) - 9)
    index = field[:, top : top + 9, left : left + 9].mean(axis=(1, 2))
    y = (index - index.mean()) / index.std() + 0.5 * rng.standard_normal(len(index))
    test = rng.permutation(len(y)) < 0.3 * len(y)

    def error(maps):
        x = maps.reshape(len(y), -1)
        model = sdrx.fit(x[~test], y[~test], method="pls", missing="fill")
        return np.mean((model.predict(x[test]).values - y[test]) ** 2) / y[test].var()

    return error(np.where(patches(field.shape, side, rng), np.nan, field)) - error(field)


def real_field(draws):
    if not (samples := peer("iris_sample_data")):
        return
    table(
        f"Held-out R² lost by pls on the A1B air temperature, 240 x 37 x 49, in {draws} draws",
        *("field", "side of a gap", "mean", "its standard error", "median", "worst"),
    )
    path = f"{samples.path}/A1B_north_america.nc"
    raw = xr.load_dataset(path, decode_times=False).air_temperature.values.astype(float)
    powers = np.vander(np.linspace(-1, 1, len(raw)), 4)
    trend = np.tensordot(powers @ np.linalg.pinv(powers), raw, 1)
    for name, field in {"as it is": raw, "less its trend": raw - trend}.items():
        for side in 1, 6, 13:
            lost = np.array(
                [lost_skill(field, side, np.random.default_rng(k)) for k in range(draws)]
            )
            row(name, side, lost.mean(), lost.std() / draws**0.5, np.median(lost), lost.max())


def main(shapes=((100_000, 20), (20_000, 500), (500, 64_800)), draws=20):
    for n, p in shapes:
        compare(n, p)
    real_field(draws)
