"""Fits in memory, against the first release, which is taken from the repository's history."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import sdrx

RELEASE = "5097eaa"
SHAPES = [(600, 10), (200_000, 30), (1_000_000, 50)]


def print_times(shapes):
    """Run as a script, with either version of sdrx first on the path."""
    from harness import seconds

    warnings.simplefilter("ignore")  # the release cannot load later plugins
    rng, times = np.random.default_rng(0), {}
    for n, p in shapes:
        x = rng.standard_normal((n, p))
        y = x[:, 0] + x[:, 1] ** 2 + rng.standard_normal(n)
        for method in "sir", "pls", "dr":
            time = seconds(lambda x=x, y=y, m=method: sdrx.fit(x, y, method=m), 7)
            times[f"`{method}`, {n:,} x {p}"] = 1e3 * time
    print(json.dumps(times))


def times_of(source, shapes):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(source), f"{source}/plugins"])}
    command = [sys.executable, __file__, json.dumps(shapes)]
    return json.loads(subprocess.check_output(command, env=env))


def main(shapes=SHAPES):
    from tests.benchmarks.harness import row, table

    root = Path(__file__).parents[2]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "sdrx", "plugins"], cwd=root)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        runs = [times_of(source, shapes) for source in (root, folder, root, folder)]
    table("float64 in memory", "fit", "ms", "the release, ms", "ratio")
    for name in runs[0]:
        now, then = (min(run[name] for run in own) for own in (runs[::2], runs[1::2]))
        row(name, now, then, now / then)


if __name__ == "__main__":
    print_times(json.loads(sys.argv[1]))
