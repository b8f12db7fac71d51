"""The code in the README and the manual runs, and gives the output and figures that they show.

A page's `python` blocks run in order. An `output` block that follows one is what it must print, and
an image in `docs/figures` that follows is what it draws. `make pages` writes both anew.
"""

import contextlib
import io
import os
import re
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from distributed import Client

import sdrx

ROOT = Path(__file__).parents[1]
REWRITE = "SDRX_REWRITE_PAGES" in os.environ
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```output\n(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^]]*\]\((?P<figure>[\w/.]*figures/[\w-]+\.png)\))?",
    re.MULTILINE | re.DOTALL,
)
DECIMAL = re.compile(r"(-?\d+\.\d+)")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def agree(shown, printed):
    """Whether the texts are the same, but for spacing and rounding in a number's last digit."""
    shown, printed = DECIMAL.split(shown), DECIMAL.split(printed)
    if [text.split() for text in shown[::2]] != [text.split() for text in printed[::2]]:
        return False
    return all(
        abs(float(a) - float(b)) < 1.5 * 10 ** -len(a.partition(".")[2])
        for a, b in zip(shown[1::2], printed[1::2], strict=True)
    )


@pytest.fixture
def session(tmp_path, monkeypatch):
    """The variables of a reader who works through one page in an empty folder."""
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    yield vars(module)
    for value in vars(module).values():
        if isinstance(value, Client):
            value.close()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_page(page, session):
    def run(example):
        plt.close("all")
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(compile(example["code"], page, "exec"), session)
        if example["figure"]:
            assert plt.get_fignums(), f"nothing was drawn for {example['figure']}"
            folder = page.parent if REWRITE else Path()
            name = example["figure"] if REWRITE else "figure.png"
            plt.savefig(folder / name, dpi=90)
        if example["output"] is None:
            return example[0]
        printed = re.sub(r" +$", "", stream.getvalue(), flags=re.MULTILINE)
        if not (REWRITE or agree(example["output"], printed)):
            assert printed == example["output"], "if the new output is right, run `make pages`"
        start, end = (at - example.start() for at in example.span("output"))
        return example[0][:start] + printed + example[0][end:]

    text = EXAMPLE.sub(run, page.read_text())
    plt.close("all")
    if REWRITE:
        page.write_text(text)
    assert any(getattr(value, "__name__", "").startswith("sdrx") for value in session.values())


def test_only_rounding_may_differ():
    assert agree("bmi  0.45\n", "bmi 0.46\n")
    assert not agree("bmi 0.45", "bmi 0.47")
    assert not agree("bmi 0.45", "bp 0.45")
    assert not agree("5 of 10", "6 of 10")


def test_no_output_or_figure_stands_apart_from_its_code():
    drawn = set()
    for page in PAGES:
        text = page.read_text()
        assert "```output" not in EXAMPLE.sub("", text), page
        drawn |= {Path(found["figure"]).name for found in EXAMPLE.finditer(text) if found["figure"]}
    assert drawn == {path.name for path in (ROOT / "docs" / "figures").iterdir()}


def test_every_built_in_method_is_in_the_overview():
    overview = (ROOT / "docs" / "methods" / "index.md").read_text()
    assert [name for name in sdrx.methods() if f"`{name}`" not in overview] == []
