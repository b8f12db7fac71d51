"""Sets of NetCDF files, as models and archives write them, give the model of the whole."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdrx
from tests.cli.common import assert_refused, assert_saved, run

rng = np.random.default_rng(3)
TIME = pd.date_range("1990", periods=120, freq="MS")
X = xr.DataArray(
    280 + rng.standard_normal((120, 3, 2)),
    {"time": TIME, "lat": [-10.1, 0.1, 10.1], "lon": [0.0, 90]},
    name="t",
)
Y = (X[:, 0, 0].drop_vars(["lat", "lon"]) + 0.3 * rng.standard_normal(120)).rename("y")
DATA = xr.Dataset({"t": X, "y": Y})
FIT = "fit 'part*.nc' -x t -y y -m ols -o model.nc"


def write(*parts, **options):
    for i, part in enumerate(parts):
        part.to_netcdf(f"part{i}.nc", **options)


def months(data, origin):
    units = {"units": f"months since {origin}-01-01"}
    return data.assign_coords(time=("time", np.arange(data.sizes["time"]) + 0.5, units))


def counted(data):
    return data.assign_coords(time=np.zeros(data.sizes["time"]), centred=("time", data.time.values))


def dated(start):
    return DATA.assign_coords(time=xr.date_range(start, periods=120, freq="MS", use_cftime=True))


EARLY, LATE = slice(60), slice(60, None)
SETS = {
    "months since": lambda: [months(DATA, 1990)],
    "months since two dates": lambda: [
        months(DATA.isel(time=LATE), 1995),
        months(DATA.isel(time=EARLY), 1990),
    ],
    "across 2262": lambda: [dated("2257").isel(time=part) for part in (LATE, EARLY)],
    "across 1582": lambda: [dated("1578").isel(time=part) for part in (LATE, EARLY)],
    "single precision": lambda: [
        DATA.isel(time=EARLY),
        DATA.isel(time=LATE).assign_coords(lat=X.lat.astype("f4")),
    ],
    "a counter that stays at 0": lambda: [counted(DATA.isel(time=p)) for p in (LATE, EARLY)],
    "one spelling of units": lambda: [
        DATA.assign(t=X.assign_attrs(units=units)).isel(time=part)
        for units, part in (("K", EARLY), ("kelvin", LATE))
    ],
}


@pytest.mark.parametrize("name", SETS)
def test_files_that_write_their_labels_differently(name, capsys):
    write(*SETS[name]())
    run(f"{FIT} --dim time")
    assert_saved(model := sdrx.fit(X, Y, method="ols"))
    run("predict model.nc 'part*.nc' -o out.nc")
    found = xr.load_dataset("out.nc", decode_times=False).prediction
    np.testing.assert_allclose(found, model.predict(X))
    assert capsys.readouterr() == ("", "")


def test_each_file_has_its_own_packing_and_valid_range():
    x = X.copy(deep=True)
    x[70] = 400
    for i, (part, offset) in enumerate([(EARLY, 270), (LATE, 290)]):
        limits = np.array([(260 - offset) * 100, (300 - offset) * 100], "i2")
        packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": offset, "_FillValue": -32768}
        data = DATA.assign(t=x.assign_attrs(valid_range=limits)).isel(time=part)
        data.to_netcdf(f"part{i}.nc", encoding={"t": packing})
    run(FIT)
    assert_saved(sdrx.fit(x.where(x < 400).round(2), Y, method="ols"))


@pytest.mark.parametrize("labelled", [False, True])
def test_a_file_for_each_member(labelled):
    members = [X + 0.2 * np.random.default_rng(i).standard_normal(X.shape) for i in range(3)]
    files = [DATA.assign(t=member, area=X.lat * 0 + 1) for member in members]
    write(*(file.assign_coords(member=i) if labelled else file for i, file in enumerate(files)))
    run("fit 'part*.nc' -y y --dim time --dim member -m pls -o model.nc")
    whole = xr.concat(members, "member").to_dataset()
    assert_saved(expected := sdrx.fit(whole, Y, method="pls", dim=["time", "member"]))
    assert sdrx.load("model.nc").summary() == expected.summary()


def test_a_file_for_each_step_with_a_static_variable():
    area = np.cos(np.radians(X.lat))
    write(*(DATA.assign(area=area).isel(time=i) for i in range(12)))
    run("fit 'part*.nc' -y y --dim time --feature-weight area -m pca -o model.nc")
    assert_saved(sdrx.fit(DATA[["t"]].isel(time=slice(12)), Y, method="pca", feature_weight=area))


@pytest.mark.parametrize("words", ["-y y", "--drop y --dim time"])
def test_static_variables_are_not_predictors(words):
    write(DATA.assign(area=X[0].drop_vars("time"), height=2.0, written=X.time))
    run(f"fit part0.nc {words} -m pca -o model.nc")
    assert_saved(sdrx.fit(DATA[["t"]], method="pca", dim="time"))


def test_months_stamped_differently(capsys):
    write(X.assign_coords(time=TIME + pd.Timedelta(days=15)))
    Y.to_netcdf("y.nc")
    Y.to_series().rename_axis("month").iloc[::-1].to_csv("y.csv")
    for source in ("y.nc", "y.csv"):
        assert_refused(f"{FIT} --y-from {source}", "pass --align month", capsys)
        run(f"{FIT} --y-from {source} --align month")
        assert_saved(sdrx.fit(X, Y, method="ols"))


@pytest.mark.parametrize("numbered", [False, True])
def test_stations_are_matched_by_their_names(numbered):
    names = ("station", np.array(["AA ", "BB", "CC"], "S8"), {"cf_role": "timeseries_id"})
    stations = xr.Dataset({"t": (("time", "station"), X[..., 0].values), "name": names})
    numbers = {"station": np.arange(3, dtype="i4")} if numbered else {}
    both = stations, stations.isel(station=[2, 0, 1])
    write(*(part.assign_coords(numbers) for part in both), format="NETCDF3_CLASSIC")
    run("fit part0.nc -m pca --dim time -o model.nc")
    run("transform model.nc part1.nc -o out.nc")
    expected = sdrx.fit(X[..., 0].values, method="pca").transform(X[..., 0].values)
    np.testing.assert_allclose(xr.load_dataarray("out.nc"), expected, atol=1e-9)
    assert list(sdrx.load("model.nc").mean.station) == ["AA", "BB", "CC"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (DATA.isel(time=LATE).assign_coords(lat=[1, 2, 3]), "differ along lat"),
        (DATA.isel(time=LATE).convert_calendar("noleap"), "calendar 'noleap'"),
        (DATA.isel(time=EARLY) + 1, "a new one if each file is one member"),
    ],
)
def test_files_that_differ_are_refused_by_name(second, message, capsys):
    write(DATA.isel(time=EARLY), second)
    assert_refused(f"{FIT} --dim time", message, capsys)
