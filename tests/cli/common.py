"""Running the command in this process, in a folder of its own."""

import shlex
from pathlib import Path

import numpy as np

import sdrx
from sdrx.cli import main


def run(line):
    assert main(shlex.split(line)) == 0


def assert_saved(expected, path="model.nc"):
    found = sdrx.load(path)
    assert (found.method, found.options) == (expected.method, expected.options)
    np.testing.assert_allclose(found.basis, expected.basis, atol=1e-9)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(line, message, capsys, status=1):
    before = contents()
    assert main(shlex.split(line)) == status
    out, err = capsys.readouterr()
    assert not out and err.startswith("sdrx: error: ") and err.count("\n") == 1
    assert message in err
    assert contents() == before
