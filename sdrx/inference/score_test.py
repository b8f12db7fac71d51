"""A test of predictors for any method, any distribution of x, and rows that depend on each other.

The method's directions start a least-squares fit with a smooth link. A group of predictors is then
tested by its part in that fit's directions, over an error that is measured row by row. Where no
link is clear, the fit is a straight line.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sdrx.data.dependence import inflation_of
from sdrx.inference.index_model import NullModel
from sdrx.numerics import Array
from sdrx.numerics.linalg import inverse_root
from sdrx.plugin import ChiSquare
from sdrx.tuning.refits import Sample
from sdrx.tuning.targets import leading_axes, targets_of

# A smooth link in more directions than this cannot be learned.
_MOST_DIRECTIONS = 4
# A direction is kept if each number that it adds to the fit gains this much chi-square. Searching
# pure noise gains about 2. A direction that noise could give would make any predictor look real.
_PRICE = 3.5
# Errors are measured with the tested part left in the residuals, which keeps the level even for a
# rare category. A part is left in only up to this chi-square for each degree of freedom, or else a
# clear one would hide itself.
_LEFT_IN = 10
# Unless the link gains this much for each number in the fit, it has partly followed the noise, and
# errors from its slopes are too small. A p-value below `_DOUBTED` is then found again by a refit.
_SURE, _DOUBTED = 500, 0.2
# The refit decides, unless it fits so much worse, in chi-square, that it says nothing of the link.
_RUINED = 20
_ASSUMES = "that y depends on x through n_components directions"


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimates:
    """Numbers that are zero under the null, and are linear in the errors of a least-squares fit."""

    values: Array
    #: Their covariance, if the errors were independent with unit variance.
    covariance: Array
    #: The fit's residuals, (rows, targets), and each row's leverage.
    residuals: Array
    leverage: Array
    #: From errors to what each row adds to the values.
    parts: Callable[[Array], Array]
    #: From the inverse covariance times the values, to the part of the fit that they account for.
    fitted: Callable[[Array], Array]

    def test(self, scale: float, left_in: float = _LEFT_IN) -> ChiSquare:
        """The values over their sandwich covariance. Dependence multiplies that by `scale`."""
        values, df = self.values, len(self.values)
        weighted = np.linalg.solve(self.covariance + 1e-24 * np.eye(df), values)
        plain = values @ weighted / max(np.mean(self.residuals**2) * scale, 1e-24)
        share = np.sqrt(min(1, left_in * df / max(plain, 1e-24)))
        errors = self.residuals / np.sqrt(np.maximum(1 - self.leverage, 0.1))[:, None]
        parts = self.parts(errors + share * self.fitted(weighted))
        standard = values @ inverse_root(parts.T @ parts)
        return ChiSquare(float(standard @ standard), max(1, len(standard)), _ASSUMES, scale)


def score_tests(
    rows: Sample, x: Array, start: Array, spans: Sequence[Array], *, mean_only: bool
) -> tuple[list[ChiSquare], int]:
    """The test of each span of whitened x, and the link's number of directions: 0 for a line."""
    root = np.sqrt(rows.block.w / rows.block.w.mean())[:, None]
    n = min(rows.problem.n, len(rows) ** 2 / (root**4).sum())

    def scales(targets: Array, residuals: Array, size: float) -> list[float]:
        """What the dependence between rows does to each span's variance."""
        noise = residuals @ leading_axes(targets - residuals + 1e-6 * targets, 1)
        columns = x @ np.hstack(spans) * root
        inflation = inflation_of(rows.problem.blocks, rows.block.row, columns, noise)
        # A fit of this size uses up a larger share of the independent samples than of the rows.
        used_up = (1 - size / len(x)) / max(1 - size / n, 0.05)
        ends = np.cumsum([span.shape[1] for span in spans])
        return [float(own.mean() * used_up) for own in np.split(inflation, ends[:-1])]

    plain = targets = targets_of(rows, mean_only=True) * root
    if not (mean_only or rows.problem.response.n_classes):
        targets = np.hstack([plain * np.sqrt(0.5), targets_of(rows, mean_only=False) * root])
    model, evidence = _clear_model(x, targets, root, start, n)
    if model is not None:
        found = scales(model.targets, model.residuals, model.size)
        pairs = zip(spans, found, strict=True)
        tests = [_in_link(model, evidence, span, scale) for span, scale in pairs]
        return tests, model.directions.shape[1]
    targets = plain @ leading_axes(plain, int(max(1, n / 10)))
    line = np.hstack([root, x * root]) / np.sqrt(len(x))
    residuals, leverage = targets - line @ (line.T @ targets), (line**2).sum(axis=1)
    return [
        _slopes(line[:, 1:] @ span, targets, residuals, leverage).test(scale)
        for span, scale in zip(spans, scales(targets, residuals, line.shape[1]), strict=True)
    ], 0


def _clear_model(
    x: Array, targets: Array, root: Array, start: Array, n: float
) -> tuple[NullModel | None, ChiSquare]:
    """The fit with as many of the directions as pay their price, and the evidence for the last."""
    best, evidence, error, size = None, ChiSquare(0, 0), float((targets**2).sum()), 0.0
    if start.shape[1] > _MOST_DIRECTIONS:
        return None, evidence
    # Targets that go together count as fewer.
    covariance = targets.T @ targets
    width = np.trace(covariance) ** 2 / (covariance**2).sum()
    for count in range(1, start.shape[1] + 1):
        bumps = max(3, round(count * n ** (1 / 3)))
        own_size = count * (x.shape[1] - count) + (count + bumps) * width
        if 2 * (count * x.shape[1] + bumps) > n:
            break
        model = NullModel.fitted(x, targets, root, start[:, :count], bumps)
        gain = (n * width - own_size) * np.log(error / max(model.error, 1e-12 * error))
        if gain > _PRICE * (own_size - size):
            evidence = ChiSquare(gain, own_size - size, _ASSUMES)
            best, error, size = model, model.error, own_size
    if best is None:
        return None, evidence
    # A target that the link does not explain has slopes of pure noise.
    left = np.maximum((best.residuals**2).sum(axis=0), 1e-300)
    gains = n * np.log(np.maximum(covariance.diagonal(), left) / left)
    keep = gains >= min(gains.max(), _PRICE * best.size)
    model = NullModel.fitted(x, targets[:, keep], root, best.directions, len(best.centres))
    return model, evidence


def _in_link(model: NullModel, evidence: ChiSquare, span: Array, scale: float) -> ChiSquare:
    """The test of a span's part in a model's directions."""
    if span.shape[1] > model.others.shape[1]:
        # Without the span there is no room for all the directions.
        return evidence
    test = _turns(model, span).test(scale)
    if test.p_value > _DOUBTED or evidence.statistic > _SURE * evidence.df:
        return test
    null = model.without(span)
    loss = (len(model.x) - model.size) * np.log(null.error / max(model.error, 1e-300))
    return test if loss > (_RUINED + 2 * test.df) * scale else _turns(null, span).test(scale, 0)


def _turns(model: NullModel, span: Array) -> Estimates:
    """A span's part in the directions, after one more step of Gauss-Newton."""
    picked = np.kron(np.eye(model.directions.shape[1]), model.others.T @ span)
    through = model.inverse_information @ picked
    influence = model.jacobian @ through
    return Estimates(
        values=((model.directions + model.step).T @ span).ravel(),
        covariance=picked.T @ through,
        residuals=model.residuals,
        leverage=model.leverage,
        parts=lambda errors: np.einsum("qij,iq->ij", influence, errors),
        fitted=lambda weighted: (influence @ weighted).T,
    )


def _slopes(columns: Array, targets: Array, residuals: Array, leverage: Array) -> Estimates:
    """Those of each target on some orthonormal columns of a linear fit."""
    values = columns.T @ targets
    return Estimates(
        values=values.ravel(),
        covariance=np.eye(values.size),
        residuals=residuals,
        leverage=leverage,
        parts=lambda errors: (columns[:, :, None] * errors[:, None]).reshape(len(errors), -1),
        fitted=lambda weighted: columns @ weighted.reshape(values.shape),
    )
