"""The R packages that the iterative methods are compared with, where they are installed."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import sdrx

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
#: Our method and options for each R peer.
TWINS = {
    "opg": ("opg", {}),
    "mave": ("mave", {}),
    "csopg": ("opg", {"subspace": "central"}),
    "csmave": ("mave", {"subspace": "central"}),
    "cve": ("cve", {}),
    "ecve": ("cve", {"subspace": "central"}),
    "kdr": ("kdr", {}),
    "lad": ("lad", {}),
}


def twin(peer):
    name, options = TWINS[peer]
    return sdrx.method(name, **options)


def run_peer(peer, X, y, truth):
    """The peer's `(error, CPU seconds)` on one thread, or None if it is not installed."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(data := f"{folder}/data", np.column_stack([y, X]))
        np.savetxt(basis := f"{folder}/basis", truth)
        done = subprocess.run(
            ["Rscript", Path(__file__).with_name("peers.R"), peer, data, basis],
            capture_output=True,
            text=True,
            env=os.environ | ONE_THREAD,
        )
    if done.returncode == 3:
        return None
    done.check_returncode()
    return tuple(map(float, done.stdout.split()[-2:]))
