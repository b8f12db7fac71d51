"""The code in the README, the manual and the docstrings runs."""

import doctest
import re
import sys
import types
from pathlib import Path

import matplotlib
import pytest

import sdrx
import sdrx.fitting
import sdrx.inference.dimension
import sdrx.plugin.registry

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    for block in BLOCK.findall(page.read_text()):
        exec(compile(block, page, "exec"), vars(module))
    assert any(getattr(value, "__name__", "").startswith("sdrx") for value in vars(module).values())


@pytest.mark.parametrize(
    "module",
    [sdrx.fitting, sdrx.inference.dimension, sdrx.plugin.registry],
    ids=lambda m: m.__name__,
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_every_built_in_method_is_in_the_guide():
    guide = (ROOT / "docs" / "choosing.md").read_text()
    assert [name for name in sdrx.methods() if f"`{name}`" not in guide] == []
