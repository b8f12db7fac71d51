from dataclasses import dataclass

import pytest

from sdrx.cli.arguments import parse
from sdrx.cli.describing import describe
from sdrx.plugin import Method, Traits
from sdrx.plugin.descriptions import descriptions


@dataclass(frozen=True, kw_only=True)
class Banded(Method):
    """Keeps a band.

    Parameters
    ----------
    low_edge, high_edge
        Where the band
        ends.
    taper : float
        How soft its edges are.

    Notes
    -----
    Slow
        on wide data.
    """

    name = "banded"
    traits = Traits(classes=True, whitens=False)

    low_edge: int = 1
    high_edge: int = 9
    taper: float = 0.5

    def fit(self, problem):
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Demanding(Banded):
    """Has no default."""

    centre: float


def test_fields_are_described_by_the_docstring():
    ends = "Where the band ends."
    expected = {"low_edge": ends, "high_edge": ends, "taper": "How soft its edges are."}
    assert descriptions(Banded) == expected


def test_a_method_is_shown_with_its_flags_and_traits():
    text = describe(Banded)
    assert text.startswith("Keeps a band.\n\nNotes\n") and "Parameters" not in text
    assert "  --low-edge  (default: 1)\n      Where the band ends.\n" in text
    assert "\n  classes" in text and "\n  whitens" not in text


def test_an_option_may_lack_a_default_and_a_description():
    assert describe(Demanding).endswith("\n  --centre")


def test_the_default_method_has_its_flags_and_help_describes_them(capsys):
    words = ["fit", "table.csv", "-o", "model.nc"]
    assert parse([*words, "--among", "linear,pls"]).options == {"among": ("linear", "pls")}
    with pytest.raises(SystemExit):
        parse([*words, "-m", "sir", "--help"])
    assert "How many slices of y" in " ".join(capsys.readouterr().out.split())
