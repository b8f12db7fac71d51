import importlib
import subprocess
import sys
import types
from dataclasses import dataclass
from importlib.metadata import EntryPoint

import numpy as np
import pytest

import sdrx
from sdrx.plugin import Affine, Estimate, Method, Traits, hookimpl, registry
from sdrx.testing import check_method, example

SIR_PLUGIN = EntryPoint("inverse", "sdrx_plugins.inverse", "sdrx")


@dataclass(frozen=True)
class Impostor(Method):
    """Takes a random direction, whatever the data."""

    name = "sir"
    traits = Traits(moments=True)

    def fit(self, problem):
        return Estimate(basis=np.random.default_rng().standard_normal((problem.p, 1)))


@pytest.fixture
def plugin(monkeypatch):
    def make(**hooks):
        module = types.ModuleType("throwaway")
        vars(module).update({name: hookimpl(hook) for name, hook in hooks.items()})
        monkeypatch.setitem(sys.modules, "throwaway", module)
        return EntryPoint("throwaway", "throwaway", "sdrx")

    return make


@pytest.mark.parametrize(
    ("hooks", "reason"),
    [
        ({"sdrx_methods": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"sdrx_method": lambda: [Impostor]}, "unknown hook"),
        ({"sdrx_methods": lambda: [int]}, "not a subclass"),
        ({}, "no sdrx_methods hook"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_others_load(plugin, hooks, reason):
    found = registry.Registry([plugin(**hooks), SIR_PLUGIN])
    with pytest.warns(sdrx.SDRWarning, match="failed to load"):
        assert found.find("sir").__name__ == "SIR"
    with pytest.raises(sdrx.InputError, match=f"throwaway failed to load.*{reason}"):
        found.find("theirs")


def test_discovery_warns_of_a_plugin_that_does_not_import(monkeypatch):
    points = [EntryPoint("gone", "no_such_module", "sdrx"), SIR_PLUGIN]
    monkeypatch.setattr(registry.metadata, "entry_points", lambda group: points)
    with pytest.warns(sdrx.SDRWarning, match="no_such_module"):
        assert "sir" in registry.installed.__wrapped__().describe()


def test_a_plugin_may_look_up_a_method_while_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text(
        "import sdrx\n"
        "from sdrx.plugin import hookimpl\n"
        "class Eager(type(sdrx.method('sir'))):\n"
        "    name = 'eager'\n"
        "@hookimpl\n"
        "def sdrx_methods():\n"
        "    return [Eager]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for first in (lambda: importlib.import_module("eager"), sdrx.methods):
        found = registry.Registry([EntryPoint("eager", "eager", "sdrx"), SIR_PLUGIN])
        monkeypatch.setattr(registry, "installed", lambda found=found: found)
        first()
        assert sdrx.method("eager").name == "eager" and not found.failures
        del sys.modules["eager"]


def test_a_shared_name_is_an_error_only_when_used(plugin):
    found = registry.Registry([SIR_PLUGIN, plugin(sdrx_methods=lambda: [Impostor])])
    assert found.find("save").name == "save"
    with pytest.raises(sdrx.InputError, match=r"sdrx_plugins\.inverse and by throwaway"):
        found.find("sir")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sirr"}, "Did you mean 'sir'"),
        ({"method": "SIR"}, "Did you mean 'sir'"),
        ({"method": "sir", "slice": 4}, "Did you mean 'slices'"),
        ({"method": "sir", "n_component": 1}, "Did you mean 'n_components'"),
        ({"method": "sir", "slices": 1}, "at least 2"),
        ({"method": "sir", "slices": [2, 1]}, "increasing"),
        ({"method": "pfc", "structure": "diag"}, "Did you mean 'diagonal'"),
        ({"method": "sir", "missing": "drop"}, "Unknown missing"),
        ({"method": "sir", "n_components": 0}, "at least 1"),
        ({"method": "sir", "ridge": -1}, "ridge must be"),
        ({"method": None}, "must be a name"),
    ],
)
def test_mistakes_in_options(options, message):
    with pytest.raises(sdrx.InputError, match=message):
        sdrx.fit(*example(), **options)


def test_a_configured_method_is_accepted_wherever_a_name_is():
    x, y = example()
    a, b = x.sdr.fit(y, method=sdrx.method("sir", slices=8)), sdrx.fit(x, y, method="sir", slices=8)
    assert a.basis.equals(b.basis)
    assert a.options == {"slices": 8}


def test_methods_prints_as_a_table_and_lists_the_example_plugin():
    assert any(line.startswith("cume ") for line in str(sdrx.methods()).splitlines())


@pytest.mark.parametrize(
    "slip",
    [
        {},
        {"basis": np.ones(3)},
        {"embedding": Affine(np.eye(3))},
        {"basis": np.eye(3), "notes": "Hello."},
        {"basis": np.eye(3), "details": {"a": np.ones(3)}},
    ],
)
def test_slips_in_an_estimate_are_named(slip):
    class Slip(Impostor):
        name = "slip"
        traits = Traits(linear="embedding" not in slip)

        def fit(self, problem):
            return Estimate(**slip)

    with pytest.raises(TypeError, match=r"The method slip .*(basis|tuple|dims|list)"):
        sdrx.fit(np.random.default_rng(0).normal(size=(300, 3)), example()[1], method=Slip())


def test_a_method_must_give_the_components_asked_for():
    with pytest.raises(sdrx.InputError, match="gave 1 components where 2"):
        sdrx.fit(*example(), method=Impostor(), n_components=2)


def test_the_conformance_suite_catches_a_bad_method():
    with pytest.raises(AssertionError):
        check_method(Impostor())


def test_importing_loads_no_plugin_and_fitting_nothing_heavy():
    code = (
        "import sys, xarray; before = set(sys.modules); import sdrx; "
        "assert 'sdrx_plugins' not in sys.modules; sdrx.methods(); "
        "print([m for m in set(sys.modules) - before if m in "
        "('scipy.stats', 'jax', 'matplotlib', 'sklearn', 'dask.array', 'distributed')])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


def test_every_public_name_loads():
    assert all(getattr(sdrx, name) is not None for name in dir(sdrx))
    assert sdrx.accessor.Accessor.fit is sdrx.fit
