"""The moments of x with many responses or classes, which are not gathered as columns beside it."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from sdrx.data.layout import MANY_RESPONSES
from sdrx.data.projection import Projection
from sdrx.errors import InputError
from sdrx.numerics import Array
from sdrx.numerics.cross_moments import CrossMoments
from sdrx.numerics.indicators import IndicatorProducts
from sdrx.numerics.moments import Moments


class _DiagonalOnly:
    """Stands for the covariance of many responses, of which only the diagonal is gathered."""

    def __init__(self, variance: Array) -> None:
        self._variance = variance

    def diagonal(self) -> Array:
        return self._variance

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"This needs the covariances between the {len(self._variance)} responses, and the "
            f"limit is {MANY_RESPONSES}. Use fewer, such as the leading principal components of y."
        )

    __array__ = __getitem__ = _refuse


def with_responses(own: CrossMoments, origin: CrossMoments, view: Projection) -> tuple[Array, Any]:
    """The products of x with many responses, and of those with themselves, about some means."""
    if view.rotation is None:
        products, squares = own.about(origin)
        return (products.take(view.used, axis=1) * view.unit).T, _DiagonalOnly(squares)
    # The products are large, so one multiplication cuts them to the working coordinates.
    products, squares = own.about(origin, view.on_columns(np.eye(view.size), len(own.x_mean)))
    return products.T, _DiagonalOnly(squares)


def with_classes(
    classes: Moments, share: Array, origin: Moments, view: Projection
) -> tuple[Array, Any]:
    """The products of x with the indicators, and of those with themselves.

    They come from the sums by class, and are about the mean of `origin` and the classes' `share`.
    """
    own, centre = classes.weight / classes.weight.sum(), origin.rebased(classes.shift)
    sums = classes.sums / classes.weight.sum() - np.outer(own, centre.sums[0] / centre.weight[0])
    products = IndicatorProducts(share=own, origin=share)
    cross = view.working(sums - np.outer(share, sums.sum(axis=0))).T
    return cross, products if len(own) > MANY_RESPONSES else np.asarray(products)
