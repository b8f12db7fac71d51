"""Datasets and frames of thousands of variables. Time should grow as their number does."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

import sdrx
from tests.benchmarks.harness import row, seconds, table


def inputs(count, rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, count))).add_prefix("v")
    dataset = xr.Dataset({name: ("sample", column.to_numpy()) for name, column in frame.items()})
    mixed = frame.assign(v2=rng.choice(["a", "b"], rows))
    return (frame.v0 + frame.v1).to_numpy(), {
        "Dataset": dataset,
        "chunked Dataset": dataset.chunk(sample=rows // 4),
        "frame with a text column": mixed,
        "the same in Dask": dd.from_pandas(mixed, npartitions=4),
    }


def timed(x, y):
    models = []
    fit = seconds(lambda: models.append(sdrx.fit(x, y, method="pls", n_components=2)), 2)
    return fit, seconds(lambda: models[0].transform(x).compute(), 2)


def main(count=5000, rows=400):
    few, many = (
        {kind: timed(x, y) for kind, x in kinds.items()}
        for y, kinds in (inputs(count // 10, rows), inputs(count, rows))
    )
    columns = f"{count // 10} variables, s", f"{count} variables, s", "ratio"
    table(f"`pls` on {rows} samples", "x", "call", *columns)
    for kind in few:
        for call, short, long in zip(("fit", "transform"), few[kind], many[kind], strict=True):
            row(kind, call, short, long, long / short)
