"""Unsupervised kernel dimension reduction."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from sdrx.plugin import (
    Affine,
    Array,
    Block,
    Chain,
    Estimate,
    Gaussian,
    Method,
    Problem,
    Traits,
    eigen,
    prior_root,
    run,
)
from sdrx_plugins.forward.large import search_rows
from sdrx_plugins.kernel import criteria
from sdrx_plugins.kernel.descent import SpanCriterion, descend, on_every_row
from sdrx_plugins.kernel.landmarks import Stream, median_distance
from sdrx_plugins.kernel.search import Evidence, by_share

# The kernel on all of x is made on so many landmarks, and then cut to its leading features.
_LANDMARKS, _FEATURES = 256, 48
# The ridge, for each unit of sample size.
_RIDGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class UKDR(Method):
    """Unsupervised KDR (Wang, Sha and Jordan 2010): the scores that best predict a kernel on x.

    Unlike PCA it credits a direction with all that depends on it, linearly or not. Both kernels
    are Gaussian, with the median distance as the bandwidth.

    The search starts from PCA. The kernel on x is cut to its 48 leading features on 256 landmarks,
    and the ridge is 0.001 n. x is standardised but not whitened.
    """

    name = "ukdr"
    traits = Traits(needs_y=False, whitens=False)

    def fit(self, problem: Problem) -> Estimate:
        d, sample = problem.n_components, problem.sample(search_rows(problem))
        stream = Stream.of(problem, functools.partial(_of_x, kernel_features(sample)))
        rows, start = stream.prepare(sample), eigen(problem.covariance)[1][:, :d]
        bandwidth = median_distance(rows.x @ start)
        objective = SpanCriterion(
            criterion=criteria.trace, metric=1 / bandwidth, ridge=_RIDGE * rows.w.sum()
        )
        found = on_every_row(objective, stream, rows, descend(objective, rows, start))
        task = Evidence.of(rows, d)
        basis, share = by_share([task], [task.surface(found.point / bandwidth, objective.ridge)])
        details = {"share": ("component", share), "bandwidth": bandwidth}
        return Estimate(basis=basis, details=details, converged=found.converged)


def kernel_features(sample: Block) -> Chain:
    """A map from x to features whose inner products are about the centred kernel."""
    shrink = Affine(np.eye(sample.x.shape[1]) / median_distance(sample.x))
    centres, few = shrink(sample.x[:_LANDMARKS]), sample[:4000]
    root = prior_root(centres)
    features = run((shrink, Gaussian(centres), Affine(root)), few.x)
    mean = few.w @ features / few.w.sum()
    features -= mean
    leading = eigen(features.T @ (features * few.w[:, None]))[1][:, :_FEATURES]
    return shrink, Gaussian(centres), Affine(root @ leading, -mean @ leading)


def _of_x(chain: Chain, block: Block) -> Array:
    return run(chain, block.x)
