"""Everything that the author of a method imports."""

from sdrx.data.response import Response, check_slices
from sdrx.data.rows import Block
from sdrx.data.sampling import Draw
from sdrx.engine import iterations
from sdrx.errors import InputError, check_choice, check_count, check_number, warn
from sdrx.numerics import Array
from sdrx.numerics.anchors import Rows, covering_rows, farthest_points, pivots
from sdrx.numerics.calibration import tempered_losses
from sdrx.numerics.curves import ramps, ranks
from sdrx.numerics.hashing import uniform
from sdrx.numerics.kernels import kernel_tiles
from sdrx.numerics.landmarks import (
    RidgePath,
    Surface,
    choose_landmarks,
    landmark_kernel,
    landmark_products,
    landmark_scatter,
    landmark_tiles,
    prior_root,
)
from sdrx.numerics.linalg import (
    complement,
    diagonal,
    distance,
    eigen,
    eigen_of_factor,
    inverse_root,
    orthonormal,
)
from sdrx.numerics.optimize import (
    Optimum,
    conjugate_gradients,
    minimize,
    minimize_subspace,
    secant_gain,
)
from sdrx.numerics.smoothing import smooth
from sdrx.numerics.stages import (
    Activation,
    Affine,
    Chain,
    Curves,
    Gaussian,
    Predictor,
    Softmax,
    Trees,
    joined,
    members,
    run,
)
from sdrx.plugin.bulk import without_wild_rows
from sdrx.plugin.estimate import Estimate
from sdrx.plugin.features import OriginalFeatures
from sdrx.plugin.finishing import Finished, Guess, Refined, Sampled, finish
from sdrx.plugin.fold_moments import Folds, Joint
from sdrx.plugin.method import Method, Traits, stackable
from sdrx.plugin.needs import (
    Curvature,
    FeatureMoments,
    Features,
    Need,
    Responses,
    SliceMoments,
    Slices,
)
from sdrx.plugin.pool import FeaturePool
from sdrx.plugin.problem import Problem
from sdrx.plugin.registry import hookimpl
from sdrx.plugin.selection import select_features
from sdrx.plugin.stacked import set_aside
from sdrx.plugin.theory import (
    ChiSquare,
    Likelihood,
    Product,
    Theory,
    variance_weights,
    weighted_tests,
)
from sdrx.plugin.trial import Trial

__all__ = [
    "Activation",
    "Affine",
    "Array",
    "Block",
    "Chain",
    "ChiSquare",
    "Curvature",
    "Curves",
    "Draw",
    "Estimate",
    "FeatureMoments",
    "FeaturePool",
    "Features",
    "Finished",
    "Folds",
    "Gaussian",
    "Guess",
    "InputError",
    "Joint",
    "Likelihood",
    "Method",
    "Need",
    "Optimum",
    "OriginalFeatures",
    "Predictor",
    "Problem",
    "Product",
    "Refined",
    "Response",
    "Responses",
    "RidgePath",
    "Rows",
    "Sampled",
    "SliceMoments",
    "Slices",
    "Softmax",
    "Surface",
    "Theory",
    "Traits",
    "Trees",
    "Trial",
    "check_choice",
    "check_count",
    "check_number",
    "check_slices",
    "choose_landmarks",
    "complement",
    "conjugate_gradients",
    "covering_rows",
    "diagonal",
    "distance",
    "eigen",
    "eigen_of_factor",
    "farthest_points",
    "finish",
    "hookimpl",
    "inverse_root",
    "iterations",
    "joined",
    "kernel_tiles",
    "landmark_kernel",
    "landmark_products",
    "landmark_scatter",
    "landmark_tiles",
    "members",
    "minimize",
    "minimize_subspace",
    "orthonormal",
    "pivots",
    "prior_root",
    "ramps",
    "ranks",
    "run",
    "secant_gain",
    "select_features",
    "set_aside",
    "smooth",
    "stackable",
    "tempered_losses",
    "uniform",
    "variance_weights",
    "warn",
    "weighted_tests",
    "without_wild_rows",
]
