"""Fields as y on the command line."""

import xarray as xr

import sdrx
from tests.cli.common import assert_refused, run
from tests.inputs.test_field_response import fields


def test_several_fields_are_fitted_predicted_and_held_out(capsys):
    x, y = fields()
    both = xr.Dataset({"rain": y, "snow": y**2})
    x.to_netcdf("x.nc")
    both.to_netcdf("y.nc")
    data = "x.nc --y-from y.nc --dim case -m pls -y rain"
    run(f"fit {data} -y snow -o model.nc")
    run("predict model.nc x.nc -o forecast.nc")
    expected = sdrx.fit(x, both, dim="case", method="pls").predict(x)
    xr.testing.assert_allclose(xr.load_dataset("forecast.nc").prediction_snow, expected.snow)
    run(f"cv {data} -y snow -o both.nc")
    xr.testing.assert_allclose(xr.load_dataset("both.nc").observed_rain, y)
    run(f"cv {data} -o one.nc")
    xr.testing.assert_allclose(xr.load_dataset("one.nc").observed, y)
    capsys.readouterr()
    assert_refused("predict model.nc x.nc -o forecast.csv", "not a table", capsys)
