"""Every option, trait, field and keyword is described where `help()` and the reference look."""

import dataclasses
import inspect
import pydoc
import re
from pathlib import Path

import pytest

import sdrx
from sdrx.cli.describing import describe
from sdrx.plot.accessor import Plots
from sdrx.plot.grouped import GroupedPlots
from sdrx.plugin.descriptions import descriptions
from sdrx.plugin.method import option_fields
from sdrx.sklearn import SDR

DOCS = Path(__file__).parents[1] / "docs"
METHODS = [type(sdrx.method(name)) for name in sdrx.methods()]


def exported(*modules):
    return [getattr(module, name) for module in modules for name in module.__all__]


def public(cls):
    return {name: getattr(cls, name) for name in dir(cls) if name in vars(cls) and name[0] != "_"}


def keywords(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


# The fields of these are the framework's own: nobody else builds one.
OPAQUE = (sdrx.Statistics, sdrx.plugin.OriginalFeatures)
RECORDS = [
    cls
    for cls in exported(sdrx.plugin, sdrx.steps, sdrx.testing)
    if dataclasses.is_dataclass(cls) and cls not in OPAQUE
]
FUNCTIONS = [
    function
    for function in exported(sdrx, sdrx.plot, sdrx.testing)
    if inspect.isfunction(function)
    if not function.__name__.startswith("check_") or function is sdrx.testing.check_method
]


def name_of(value):
    return value.__name__


@pytest.mark.parametrize("cls", METHODS, ids=name_of)
def test_every_option_and_trait_of_a_method_is_described(cls):
    in_help = " ".join(pydoc.getdoc(cls).split())
    listing = describe(cls)
    for field in option_fields(cls):
        assert descriptions(cls)[field.name] in in_help, field.name
    for heading in re.finditer(r"^  (\S+).*\n?(?P<text> {6}\S)?", listing, re.MULTILINE):
        assert heading["text"], heading[1]
    built_in = cls.__module__.startswith("sdrx_plugins.")
    assert not built_in or f".{cls.__name__}\n" in (DOCS / "api-methods.md").read_text()


@pytest.mark.parametrize("cls", RECORDS, ids=name_of)
def test_every_field_is_described(cls):
    assert {field.name for field in dataclasses.fields(cls)} <= set(descriptions(cls))


@pytest.mark.parametrize("function", [*FUNCTIONS, SDR], ids=name_of)
def test_every_keyword_of_a_function_has_an_entry(function):
    entries = re.findall(r"^\**(\w+(?:, \w+)*)\n {4}\S", inspect.getdoc(function), re.MULTILINE)
    assert set(keywords(function)) <= set(", ".join(entries).split(", "))


@pytest.mark.parametrize("cls", [sdrx.Model, sdrx.GroupedModel, Plots, GroupedPlots], ids=name_of)
def test_every_member_is_described(cls):
    """A keyword that several members share may be described by their class."""
    for name, member in public(cls).items():
        assert member.__doc__, name
        if inspect.isfunction(member):
            # A group's member is described by that of the plain model.
            plain = getattr(sdrx.Model, name, None) if cls is sdrx.GroupedModel else None
            text = "\n".join(inspect.getdoc(own) for own in (member, cls, plain) if own)
            for keyword in set(keywords(member)) - {"x", "scores", "path", "indexers", "labels"}:
                assert re.search(rf"`{keyword}\b|^{keyword}$", text, re.MULTILINE), (name, keyword)
