"""A file of every format version that has been released still opens, whole.

`python -m tests.formats.test_formats` writes the files of a new version. Never rewrite old ones.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sdrx
from sdrx.data.storage import FORMAT_VERSION
from sdrx.steps import Anomalies, Detrend, Lags, Splines

HERE = Path(__file__).parent
VERSIONS = range(1, FORMAT_VERSION + 1)
#: Each file, and the first version that has it.
NAMES = {
    **dict.fromkeys(["linear.nc", "classes.nc", "interval.nc", "statistics.nc", "linear.zarr"], 1),
    **dict.fromkeys(["curves_interval.nc", "given_interval.nc", "groups.nc"], 2),
    **dict.fromkeys(["filled_interval.nc", "filled_factors.nc", "steps_interval.nc"], 2),
    **dict.fromkeys(["bundled_interval.nc", "trees_interval.nc"], 2),
}


def data():
    """A masked field with a categorical variable, from formulas that no library version changes."""
    t = np.arange(120)
    values = np.sin(t[:, None, None] * np.sqrt([[2, 3], [5, 7]]) + 1)
    values[:, 1, 1] = np.nan
    x = xr.Dataset(
        {
            "sst": (("case", "lat", "lon"), 280 + values, {"units": "K"}),
            "site": ("case", np.array(["é/1", "b"])[t % 2]),
        },
        {"lat": [-5.5, 5.5], "lon": [0, 10]},
    )
    y = np.exp(values[:, 0, 0]) + 0.3 * np.sin(t * np.sqrt(11)) * (2 + values[:, 0, 1])
    return x, xr.DataArray(y, dims="case", name="rain", attrs={"units": "mm"})


def with_gaps(x):
    return x.assign(sst=x.sst.where(np.arange(x.sst.size).reshape(x.sst.shape) % 7 > 0))


def filled(x, y):
    """Few rows give factors, and many the whole covariance."""
    options = {"method": "pls", "missing": "fill"}
    return {
        "filled_interval.nc": sdrx.fit(with_gaps(x), y, **options),
        "filled_factors.nc": sdrx.fit(with_gaps(x).head(case=20), y[:20], **options),
    }


def dated(data):
    return data.assign_coords(case=xr.date_range("2001", periods=120, freq="MS", calendar="noleap"))


def stepped(x, y):
    steps = {"steps": [Anomalies(), Detrend(), Lags([0, 2])], "y_steps": [Anomalies("season")]}
    return {"steps_interval.nc": sdrx.fit(dated(x), dated(y), method="pls", **steps)}


def results(name, loaded):
    x, _ = data()
    x = dated(x) if "steps" in name else x
    x = with_gaps(x) if "filled" in name else x
    model = sdrx.fit(loaded, method="dr", link="linear") if "statistics" in name else loaded
    found = {"scores": model.transform(x)[:5], "patterns": model.patterns.sst}
    if "classes" in name:
        return found | {"probability": model.predict_proba(x)[:5]}
    found["prediction"] = model.predict(x)[:5]
    if "curves" in name:
        found |= {"selected": model.selected.sst, "q_limit": model.diagnostics(x).q_limit}
    return found | ({"interval": model.predict_interval(x)[:5]} if "interval" in name else {})


@pytest.mark.parametrize(
    ("version", "name"),
    [(v, name) for name, since in NAMES.items() for v in VERSIONS if v >= since],
)
def test_an_old_file_gives_the_results_that_it_gave(version, name, tmp_path):
    folder = HERE / f"v{version}"
    path = folder / name
    if name.endswith(".zarr"):
        shutil.unpack_archive(f"{path}.zip", path := tmp_path / name)
    expected = json.loads((folder / "results.json").read_text())[name]
    found = results(name, sdrx.load(path))
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-8, atol=1e-10)
    assert found["patterns"].lat.values.tolist() == [-5.5, 5.5]


def many_classes(days):
    """Weighted days in 20 classes."""
    day = xr.DataArray(
        days, coords={"time": np.datetime64("2000-01-01", "ns") + days.astype("m8[D]")}
    )
    number = day * 7 % 20
    rate = xr.DataArray(np.sqrt([2, 3, 5, 7]), dims="k")
    x = 50 + np.sin(day * rate) + np.cos(number * rate) / rate**2
    return {"x": x, "y": number.astype(str), "sample_weight": 2 + np.sin(day)}


@pytest.mark.parametrize("method", ["pls", "pcr", "ols", "pfc", "spca"])
def test_statistics_with_an_indicator_for_each_of_many_classes(method):
    """They are sums by class now. The file has the first 200 days, for these methods."""
    old = sdrx.load(HERE / "v1" / "many_classes.nc")
    new = sdrx.moments(**many_classes(np.arange(200)), methods=["pls"])
    later = sdrx.moments(**many_classes(np.arange(200, 300)), methods=["pls"], like=old)
    for pair in ((old, new), (old + later, new + later), (later + old, later + new)):
        a, b = (sdrx.fit(own, method=method).to_dataset() for own in pair)
        xr.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-9)


def write():
    (folder := HERE / f"v{FORMAT_VERSION}").mkdir()
    x, y = data()
    classes = y.copy(data=np.where(y > 1, "wet", "dry"))
    saved = {
        "linear.nc": sdrx.fit(x, y, method="pls"),
        "linear.zarr": sdrx.fit(x, y, method="sir", link="linear"),
        "classes.nc": sdrx.fit(x, classes, method="mkdr", n_components=1, link="smooth"),
        "interval.nc": sdrx.fit(x, y, method="lsr"),
        "curves_interval.nc": sdrx.fit(x, y, method="ols", select=True, steps=[Splines()]),
        "given_interval.nc": sdrx.fit(x, y, method="sir", given="site", link="linear"),
        "groups.nc": sdrx.fit(x, y, method="pls", by="site"),
        "bundled_interval.nc": sdrx.fit(x, y, method="pls", by="site", n_components=2),
        "trees_interval.nc": sdrx.fit(x, y, among="rules"),
        "statistics.nc": sdrx.moments(x, y, methods=["dr", "pls", "pfc"]),
        **filled(x, y),
        **stepped(x, y),
    }
    expected = {}
    for name, item in saved.items():
        item.save(folder / name)
        expected[name] = {key: v.values.tolist() for key, v in results(name, item).items()}
    shutil.make_archive(folder / "linear.zarr", "zip", folder / "linear.zarr")
    shutil.rmtree(folder / "linear.zarr")
    (folder / "results.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write()
