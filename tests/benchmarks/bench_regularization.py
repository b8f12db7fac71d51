"""Held-out skill of the default regularisation on real fields, beside cross-validated pls."""

import warnings

import xarray as xr

import sdrx
from tests.benchmarks.harness import peer, row, table
from tests.reference import fields

METHODS = ["pls", "sir", "pfc", "ols", "dr", "mave"]


def main():
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    tables = {f"{k} (tuned on)": fields.load(*v) for k, v in fields.TUNED_ON.items()}
    tables |= {name: fields.load(*where) for name, where in fields.FRESH.items()}
    if examples := peer("eofs.examples"):
        for name, file in (("sst", "sst_ndjfm_anom.nc"), ("z", "hgt_djf.nc")):
            values = xr.load_dataset(examples.example_data_path(file), decode_times=False)[name]
            tables[f"eofs {name}"] = fields.as_table(values.values)
    table("Held-out R^2, mean of 20 indices", "field", "n x p", "noise sd", *METHODS)
    for name, X in tables.items():
        for noise in (0.3, 1):
            skills = fields.skills(X, METHODS, noise, 20)
            row(name, "{} x {}".format(*X.shape), noise, *(f"{skill:.2f}" for skill in skills))
