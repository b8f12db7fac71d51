"""Fitting a folder of Parquet files through the command, against summing it with Dask."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.harness import isolated, row, table

FEATURES = 50


def write(folder, gigabytes, files):
    rows = int(gigabytes * 1e9 / 8 / (FEATURES + 1) / files)
    for number in range(files):
        x = np.random.default_rng(number).standard_normal((rows, FEATURES + 1))
        frame = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, 0] + x[:, 1] + x[:, 2])
        frame.to_parquet(Path(folder, f"part{number}.parquet"), index=False)


def summed(folder):
    import dask.dataframe as dd

    dd.read_parquet(folder).sum().compute()


def command(line):
    from sdrx.cli import main

    assert main(line.split()) == 0


def whole_process(function, argument):
    """The best seconds of three new processes, imports included, and their peak megabytes."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        _, peak = isolated(function, argument)
        runs.append((time.perf_counter() - start, peak))
    return min(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def main(gigabytes=2.0, files=32):
    # By its full name, so that a new process finds it when this file is run as a script.
    from tests.benchmarks.bench_command_line import command, summed

    title = f"{gigabytes:g} GB of Parquet in {files} files"
    table(title, "Job", "Seconds", "Against the sum", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "data")).mkdir()
        write(folder, gigabytes, files)
        floor, peak = whole_process(summed, str(folder))
        row("sum with dask.dataframe", floor, 1.0, round(peak))
        for name, line in {
            "sdrx fit -m pls": f"fit {folder} -y y -m pls -o {scratch}/model.nc",
            "sdrx fit -m sir": f"fit {folder} -y y -m sir -o {scratch}/model.nc",
            "sdrx transform": f"transform {scratch}/model.nc {folder} -o {scratch}/scores.parquet",
        }.items():
            seconds, peak = whole_process(command, line)
            row(name, seconds, seconds / floor, round(peak))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]))
