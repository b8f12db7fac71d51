"""Promises about the shape of the source."""

import ast
import collections
import graphlib
import re
import sys
from pathlib import Path

import numpy as np

import sdrx

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__"): path
    for base, package in ((ROOT, "sdrx"), (ROOT / "plugins", "sdrx_plugins"))
    for path in (base / package).rglob("*.py")
}
NODES = {name: list(ast.walk(ast.parse(path.read_text()))) for name, path in MODULES.items()}


def imported(module):
    """The dotted names that a module imports anywhere, even in a function or only for types."""
    for node in NODES[module]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_two_classes_share_a_name():
    homes = collections.defaultdict(list)
    for module, nodes in NODES.items():
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_imports_have_no_cycle():
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imported(module)}
        for module in MODULES
    }
    # A module may import itself by name, to reach its own copy on a worker.
    graph = {module: others - {module} for module, others in graph.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_no_private_name_of_a_library_is_used():
    libraries = "xarray|xr|dask|da|distributed|argparse"
    private = re.compile(rf"({libraries})(\.\w+)*\._[A-Za-z]|(xarray|xr)\.core")
    used = {name for module in MODULES for name in imported(module)}
    for nodes in NODES.values():
        used |= {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    assert sorted(filter(private.match, used)) == []


def test_a_small_fit_meets_few_classes():
    x, made = np.random.default_rng(0).standard_normal((60, 5)), set()
    sdrx.methods()

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == "__init__":
            cls = type(frame.f_locals.get("self"))
            if cls.__module__.startswith("sdrx"):
                made.add(cls.__name__)

    sys.setprofile(watch)
    try:
        sdrx.fit(x, x[:, 0] + x[:, 1] ** 2, method="sir")
    finally:
        sys.setprofile(None)
    assert {"Problem", "Model"} <= made and len(made) <= 25, sorted(made)
