"""What a method hands back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sdrx.numerics import Array
from sdrx.numerics.linalg import eigen, eigen_of_factor
from sdrx.numerics.stages import Chain, Predictor


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A fit in working coordinates. The framework scales, signs and labels it.

    Parameters
    ----------
    basis
        Directions as columns, most important first. Those past `n_components` are not used. It may
        also be labelled like x, plus `component`: weights on the features in their own units.
    embedding
        In place of a basis: a nonlinear map from working coordinates to the scores.
    eigenvalues
        The whole spectrum, largest magnitude first.
    predictor
        From the method's own scores (of the components used) to y, in its own units.
    coefficients
        In place of a predictor: y is its mean plus `x @ coefficients`.
    details
        Numbers, strings, `(dims, array)` pairs, or labelled arrays, which may be like x.
    importance
        Details with a value for each feature: the length of its row of `basis @ matrix`, times the
        root of the number of features.
    notes
        Sentences for the summary.
    converged
        Whether an iterative fit converged. False gives a warning, and `details` records it.
    original
        The basis is in the coordinates of `problem.features`.
    selected
        For a method that selects: which of `problem.features` the scores depend on. If none is
        selected, the scores are made 0 and the prediction is the mean or the base rates.
    settled
        For a method that searches: a `Method` that goes straight to what was found. The refits that
        measure this fit's errors use it.
    settled_on
        The positions among `problem.features` that `settled` must be handed, if not all. With none
        it is handed the working coordinates. This spares its refits the reading of wide data.
    """

    basis: Any = None
    embedding: Chain = ()
    eigenvalues: Array | None = None
    predictor: Predictor | None = None
    coefficients: Array | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    importance: Mapping[str, Array] = field(default_factory=dict)
    notes: Sequence[str] = ()
    converged: bool | None = None
    original: bool = False
    selected: Array | None = None
    settled: Any = None
    settled_on: Array | None = None

    @classmethod
    def from_matrix(cls, matrix: Array, **rest: Any) -> Estimate:
        """The eigenvectors of a symmetric candidate matrix, by the size of their eigenvalues."""
        values, vectors = eigen(matrix)
        return cls(basis=vectors, eigenvalues=values, **rest)

    @classmethod
    def from_factor(cls, factor: Array, **rest: Any) -> Estimate:
        """The same for the matrix `factor @ factor.T`, which is never formed."""
        values, vectors = eigen_of_factor(factor)
        return cls(basis=vectors, eigenvalues=values, **rest)
