import os
import subprocess
import sys
import zipfile
from pathlib import Path

FIT = """
import numpy as np, sdrx, sdrx_plugins
x = np.random.default_rng(0).standard_normal((200, 3))
print(sdrx.__file__, sdrx_plugins.__file__, sdrx.fit(x, x[:, 0], method="sir").n_components)
"""


def test_the_wheel_fits_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    env = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", FIT], cwd=tmp_path, env=env, text=True)
    assert output.split() == [f"{site}/sdrx/__init__.py", f"{site}/sdrx_plugins/__init__.py", "2"]
