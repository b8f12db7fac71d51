"""Everything that the author of a method imports."""

from sdrx.data.response import Response, check_slices
from sdrx.data.table import Block
from sdrx.engine import iterations
from sdrx.errors import InputError, check_choice, check_count, check_number, warn
from sdrx.numerics import Array
from sdrx.numerics.hashing import uniform
from sdrx.numerics.kernels import farthest_points, kernel_tiles
from sdrx.numerics.linalg import complement, distance, eigen, inverse_root, orthonormal
from sdrx.numerics.optimize import Optimum, minimize, minimize_subspace
from sdrx.numerics.stages import (
    Activation,
    Affine,
    Chain,
    Gaussian,
    Predictor,
    Softmax,
    joined,
    run,
)
from sdrx.plugin.estimate import Estimate
from sdrx.plugin.method import Method, Traits
from sdrx.plugin.needs import (
    Curvature,
    FeatureMoments,
    Features,
    Folds,
    Joint,
    Need,
    Responses,
    SliceMoments,
    Slices,
)
from sdrx.plugin.problem import Problem
from sdrx.plugin.registry import hookimpl
from sdrx.plugin.theory import ChiSquare, Likelihood, Product, Theory, weighted_tests

__all__ = [
    "Activation",
    "Affine",
    "Array",
    "Block",
    "Chain",
    "ChiSquare",
    "Curvature",
    "Estimate",
    "FeatureMoments",
    "Features",
    "Folds",
    "Gaussian",
    "InputError",
    "Joint",
    "Likelihood",
    "Method",
    "Need",
    "Optimum",
    "Predictor",
    "Problem",
    "Product",
    "Response",
    "Responses",
    "SliceMoments",
    "Slices",
    "Softmax",
    "Theory",
    "Traits",
    "check_choice",
    "check_count",
    "check_number",
    "check_slices",
    "complement",
    "distance",
    "eigen",
    "farthest_points",
    "hookimpl",
    "inverse_root",
    "iterations",
    "joined",
    "kernel_tiles",
    "minimize",
    "minimize_subspace",
    "orthonormal",
    "run",
    "uniform",
    "warn",
    "weighted_tests",
]
