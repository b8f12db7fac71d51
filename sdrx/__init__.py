"""Sufficient dimension reduction for labelled data at any scale."""

import importlib
from types import ModuleType

from sdrx import accessor, plugin
from sdrx.errors import InputError, SDRWarning
from sdrx.fitting import fit, fit_many, load, moments
from sdrx.inference.bootstrap import bootstrap
from sdrx.inference.dimension import select_dimension
from sdrx.inference.predictors import predictor_tests
from sdrx.inference.validation import cross_validate
from sdrx.model import Model
from sdrx.model.distance import subspace_distance
from sdrx.pipeline.statistics import Statistics
from sdrx.plugin.registry import method, methods

__version__ = "0.1.0"

__all__ = [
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
    "subspace_distance",
]


def __getattr__(name: str) -> ModuleType:
    """The modules that import heavy packages load on first use."""
    if name in ("plot", "sklearn", "testing"):
        return importlib.import_module(f"sdrx.{name}")
    raise AttributeError(f"module 'sdrx' has no attribute {name!r}")
