"""Principal component regression."""

from __future__ import annotations

from dataclasses import dataclass

from sdrx.plugin import Array, Estimate, Joint, Method, Problem, Traits, stackable
from sdrx_plugins.linear.pca import principal_axes, principal_components
from sdrx_plugins.linear.selection import cross_validated


@dataclass(frozen=True, kw_only=True)
class PCR(Method):
    """Principal component regression (Massy 1965): least squares on the leading components.

    It misses a signal in a direction of small variance. By default it chooses the number of
    components as `pls` does, and `details.cv_error` shows how.
    """

    name = "pcr"
    traits = Traits(
        classes=True,
        several=True,
        fields=True,
        moments=True,
        whitens=False,
        standardize=False,
        unit_scores=False,
        predicts=True,
        chooses_components=True,
        nested=True,
    )

    @stackable
    def fit(self, problem: Problem) -> Estimate:
        if not problem.auto:
            return principal_components(problem, problem.n_components)
        count, details = cross_validated(problem, problem.n_components, _components)
        return principal_components(problem, count, **details)


def _components(train: Joint, most: int) -> Array:
    values, vectors = principal_axes(train.xx, most)
    real = values > 1e-14 * values.shape[-1] * values[..., :1]
    kept: Array = vectors * real[..., None, :most]
    return kept
