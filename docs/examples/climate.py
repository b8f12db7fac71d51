"""From a masked, area-weighted field and an index to maps and held-out predictions.

    python docs/examples/climate.py OUTPUT_FOLDER

The field is monthly OSTIA sea surface temperature across the equatorial Pacific: 54 months, with
land masked. The index is the Southern Oscillation at Darwin (Trenberth 1984; from NCAR's Climate
Analysis Section). Both files come from the package iris-sample-data: British Crown copyright, under
the Open Government Licence.
"""

import sys
from pathlib import Path

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.dates import YearLocator

import sdrx


def load():
    """The field and the index, with the same kind of time stamp."""
    data = Path(iris_sample_data.path)
    sst = xr.load_dataset(data / "ostia_monthly.nc").surface_temperature.reset_coords(drop=True)
    soi = xr.load_dataset(data / "SOI_Darwin.nc").SOI_Darwin
    sst = sst.sel(longitude=slice(100, 290))
    # The field is stamped in mid-month and the index on the first. Pairing needs the same stamps.
    sst["time"] = sst.indexes["time"].to_period("M").to_timestamp()
    return sst, soi.assign_attrs(long_name="Darwin index")


def anomaly(sst, base):
    """The departure from the seasonal cycle of `base`."""
    departure = sst.groupby("time.month") - base.groupby("time.month").mean()
    return departure.drop_vars("month").assign_attrs(long_name="sea surface temperature", units="K")


def fit(sst, soi):
    """The index spans 148 years, and is paired with the field by date. Land is left out."""
    area = np.cos(np.deg2rad(sst.latitude))
    return sst.sdr.fit(soi, method="sir", n_components=1, feature_weight=area, link="linear")


def held_out(sst, soi):
    """Each year's index, from a model and a seasonal cycle that never saw that year."""
    years = []
    for year, test in sst.groupby("time.year"):
        train = sst.sel(time=sst.time.dt.year != year)
        years.append(fit(anomaly(train, train), soi).predict(anomaly(test, train)))
    return xr.concat(years, "time")


def draw(model, field, results, path):
    figure, axes = plt.subplot_mosaic(
        "pp;dd;st", figsize=(10, 7.5), height_ratios=(1, 1, 1.5), layout="constrained"
    )
    model.plot.patterns(ax=axes["p"])
    model.plot.directions(ax=axes["d"])
    model.plot.summary(field, results.observed, ax=axes["s"])
    axes["s"].set_title("fitted on all months", loc="left", fontsize="medium")
    ax = axes["t"]
    ax.plot(results.time, results.observed, color="0.5", label="observed")
    ax.plot(results.time, results.predicted, color="C3", label="predicted")
    ax.set_title("each year held out in turn", loc="left", fontsize="medium")
    ax.set_ylabel(results.observed.long_name)
    ax.xaxis.set_major_locator(YearLocator())
    ax.legend(frameon=False)
    figure.savefig(path, dpi=90)
    plt.close(figure)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    sst, soi = load()
    field = anomaly(sst, sst)
    model = fit(field, soi)
    print(model.summary())

    results = xr.Dataset({"predicted": held_out(sst, soi), "observed": soi.sel(time=sst.time)})
    error = results.observed - results.predicted
    print(f"\nOn {error.size} months, with each year held out in turn")
    print(f"  correlation: {float(xr.corr(results.observed, results.predicted)):.2f}")
    print(f"  variance explained: {float(1 - (error**2).mean() / results.observed.var()):.2f}")

    model.save(folder / "climate.nc")
    results.to_netcdf(folder / "predictions.nc")
    draw(sdrx.load(folder / "climate.nc"), field, results, folder / "climate.png")
    print(f"Wrote climate.nc, predictions.nc and climate.png to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/climate"))
