"""Sufficient dimension reduction for labelled data at any scale."""

import importlib
from typing import TYPE_CHECKING, Any

from sdrx import accessor
from sdrx.errors import InputError, SDRWarning

if TYPE_CHECKING:
    from sdrx import plugin, steps
    from sdrx.data.statistics import Statistics
    from sdrx.fitting import fit, fit_many, load, moments
    from sdrx.inference.bootstrap import bootstrap
    from sdrx.inference.dimension import select_dimension
    from sdrx.inference.predictors import predictor_tests
    from sdrx.inference.significance import significance
    from sdrx.inference.validation import cross_validate
    from sdrx.model import Model
    from sdrx.model.distance import subspace_distance
    from sdrx.model.grouped import GroupedModel
    from sdrx.plugin.registry import method, methods

__version__ = "0.1.0"

__all__ = [
    "GroupedModel",
    "InputError",
    "Model",
    "SDRWarning",
    "Statistics",
    "accessor",
    "bootstrap",
    "cross_validate",
    "fit",
    "fit_many",
    "load",
    "method",
    "methods",
    "moments",
    "plugin",
    "predictor_tests",
    "select_dimension",
    "significance",
    "steps",
    "subspace_distance",
]

# Importing only registers the accessor. Everything else loads on first use, from these modules.
_MODULES = ("plot", "plugin", "sklearn", "steps", "testing")
_HOMES = {
    **dict.fromkeys(("fit", "fit_many", "load", "moments"), "fitting"),
    **dict.fromkeys(("method", "methods"), "plugin.registry"),
    "bootstrap": "inference.bootstrap",
    "cross_validate": "inference.validation",
    "predictor_tests": "inference.predictors",
    "select_dimension": "inference.dimension",
    "significance": "inference.significance",
    "subspace_distance": "model.distance",
    "GroupedModel": "model.grouped",
    "Model": "model",
    "Statistics": "data.statistics",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"sdrx.{name}")
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"sdrx.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'sdrx' has no attribute {name!r}")


def __dir__() -> list[str]:
    # `help` gets each name that is listed, so modules that need an optional package are not.
    return sorted({*__all__, "plot", "__version__"})
