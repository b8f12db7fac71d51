"""How far to trust predictions, from how they did on rows that are worth n independent ones."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax, ndtr, ndtri, stdtrit

from sdrx.numerics import Array
from sdrx.numerics.linalg import column_products
from sdrx.numerics.stages import Activation, Affine, Chain, Softmax

#: The probabilities at which the quantiles of the errors are kept.
PROBABILITIES = ndtr(np.linspace(-5, 5, 101))
# An error is wild at so many times the size that a tenth of them pass.
_WILD = 5
# A method's own spread counts to one of these powers, and its logits by one of these multiples.
_POWERS = np.linspace(0, 1, 5)
_TEMPERATURES = np.append(0, np.geomspace(1e-2, 1e3, 121))
# Evidence that shows no skill still ranks the samples, and decides between equal base rates.
_FAINT = 1e-3
#: Held-out rows may also show that a penalised fit is too timid, by up to this factor.
BOLDEST = 3.0
# However well n rows were told apart, so much of one more might have been of any class.
_DOUBT = 0.5


def errors_of(
    predicted: Array,
    observed: Array,
    *,
    share: Array,
    n: float,
    optimism: float,
    spread: Array | None = None,
    usual: Array | float = 1.0,
) -> tuple[Array, Array, Array]:
    """Each response's trust, power and quantiles, from values about the training mean.

    The errors are multiplied by `optimism`. Any `spread` is the method's own, over its `usual` one.
    """
    trust, power = trust_in(predicted, observed, share, n), np.zeros(observed.shape[1])
    left = predicted * -trust
    left += observed
    if spread is not None and ((spread != 1).any() or np.any(usual != 1)):
        power = power_of(spread, left, share)
        left /= (spread * usual) ** power
    return trust, power, quantiles_of(left, share, n) * optimism


def trust_in(predicted: Array, observed: Array, share: Array, n: float) -> Array:
    """The slope of y on its prediction, both about the training mean, less what chance would give.

    It is between 0 and 1. Without signal, held-out predictions slope down, which is no skill.
    """
    # A few wild values of y say nothing of the slope, and would drown it.
    sizes = observed - predicted
    sizes = np.abs(sizes, out=sizes)
    # Only where few errors come near the largest can that be wild, and finding out needs no sort.
    wild = share @ np.greater_equal(sizes, sizes.max(axis=0) / _WILD, out=sizes) < 0.11
    if wild.any():
        own, observed = predicted[:, wild], observed.copy()
        sizes = np.abs(observed[:, wild] - own)
        usual = np.quantile(sizes, 0.9, axis=0, weights=share, method="inverted_cdf")
        observed[:, wild] = np.clip(observed[:, wild], own - _WILD * usual, own + _WILD * usual)
    xx, xy, yy = (
        column_products(share, a, b)
        for a, b in [(predicted, predicted), (predicted, observed), (observed, observed)]
    )
    explained = xy**2 / np.maximum(xx, 1e-300)
    beyond_chance = 1 - (yy - explained) / np.maximum(n * explained, 1e-300)
    return np.asarray(np.clip(xy / np.maximum(xx, 1e-300) * np.maximum(beyond_chance, 0), 0, 1))


def power_of(spread: Array, errors: Array, share: Array) -> Array:
    """The power of a relative spread under which the errors are likeliest, as Laplace noise."""
    scales = spread ** _POWERS[:, None, None]
    losses = np.log(share @ (np.abs(errors) / scales) + 1e-300) + share @ np.log(scales)
    return np.asarray(_POWERS[losses.argmin(axis=0)])


@functools.lru_cache(8)
def student(n: float) -> Array:
    """The quantiles of a new normal value, in deviations that were measured on n others."""
    return np.asarray(stdtrit(max(n - 1, 1), PROBABILITIES))


def quantiles_of(errors: Array, share: Array, n: float) -> Array:
    """The quantiles of a new error, for each column. Past those seen, they go on as t's do.

    The i-th of m independent errors is the quantile i / (m + 1). Rows that depend on each other
    show less of the distribution, so their quantiles are stretched as far as t's would be.
    """
    shape, rows = (len(PROBABILITIES), *errors.shape[1:]), 1 / (share @ share)
    ascending, seen = _ranked(errors.reshape(len(errors), -1).T, share)
    seen = (seen * rows + 0.5) / (rows + 1)
    normal, own = ndtri(PROBABILITIES), student(rows)
    inside = _interpolated(PROBABILITIES, seen, ascending, ndtri)
    middle = _interpolated(np.array([0.5]), seen, ascending, np.asarray)
    about_middle = errors.reshape(len(errors), -1) - middle.T
    deviation = np.sqrt(column_products(share, about_middle, about_middle)).clip(1e-150)[:, None]
    least, most = (np.interp(ndtri(seen[:, [end]]), normal, own) for end in (0, -1))
    found = inside + deviation * (own - np.clip(own, least, most))
    if n < rows:
        stretch = np.divide(student(n), own, out=np.ones(len(own)), where=np.abs(own) > 1e-9)
        found = middle + (found - middle) * stretch
    return np.asarray(np.maximum.accumulate(found.T).reshape(shape))


def _ranked(values: Array, share: Array) -> tuple[Array, Array]:
    """Each row sorted, and the share below the middle of each value: one row, if all are alike."""
    if (share == share[0]).all():
        values, shares = np.array(values, order="C"), share[None]
        values.sort()
    else:
        order = np.argsort(np.ascontiguousarray(values))
        values, shares = np.take_along_axis(values, order, 1), share[order]
    return values, np.cumsum(shares, axis=1) - shares / 2


def _interpolated(at: Array, seen: Array, values: Array, scale: Callable[[Array], Array]) -> Array:
    """Each row of values at some probabilities, from lines on a scale of those that were `seen`."""
    above = np.array([np.searchsorted(own, at) for own in seen])
    ends = np.maximum(above - 1, 0), np.minimum(above, seen.shape[1] - 1)
    start, stop = (scale(np.take_along_axis(seen, end, 1)) for end in ends)
    way = (scale(at) - start) / np.where(stop > start, stop - start, np.inf)
    low, high = (
        values.take(end[0], 1) if len(end) == 1 else np.take_along_axis(values, end, 1)
        for end in ends
    )
    return np.asarray(low + way * (high - low))


def logits_of(chain: Chain, classes: int) -> Chain:
    """The chain to the logarithms of its probabilities, plus any constant. It ends in an Affine."""
    logits = chain[:-1] if isinstance(chain[-1], Softmax) else (*chain, Activation("log"))
    return (
        logits if logits and isinstance(logits[-1], Affine) else (*logits, Affine(np.eye(classes)))
    )


def evidence_in(logits: Array, prior: Array) -> Array:
    """What logits add to the base rates, centred over the classes. An unseen class gets 0."""
    seen, evidence = prior > 0, np.zeros(logits.shape)
    own = logits[:, seen] - np.log(prior[seen])
    evidence[:, seen] = own - own.mean(axis=1, keepdims=True)
    return evidence


def temperature_of(evidence: Array, classes: Array, share: Array, prior: Array, n: float) -> float:
    """The multiple of the evidence with the least log loss, less what chance would give."""
    seen = prior > 0
    # As in Platt (1999), doubt keeps the multiple finite when every answer is right.
    targets = hedge(prior[seen], n)(1.0 * (classes[:, None] == np.flatnonzero(seen)))
    evidence, base = evidence[:, seen], np.log(prior[seen])

    @functools.cache
    def loss(step: int) -> float:
        logits = log_softmax(base + _TEMPERATURES[step] * evidence, axis=1)
        return float(-share @ np.einsum("ij,ij->i", targets, logits))

    # The loss is convex, so the best step is the first from which it does not fall.
    steps = range(len(_TEMPERATURES) - 1)
    best = bisect.bisect_left(steps, True, key=lambda step: loss(step + 1) >= loss(step))
    gain = 2 * n * (loss(0) - loss(best))
    return max(float(_TEMPERATURES[best] * (1 - 1 / max(gain, 1))), _FAINT)


def hedge(prior: Array, n: float) -> Affine:
    """Mixes a little of the base rates into probabilities that n rows have vouched for.

    It bounds what one odd sample can cost, however far out its logits are.
    """
    doubt = _DOUBT / (n + _DOUBT)
    return Affine((1 - doubt) * np.eye(len(prior)), doubt * prior)


def tempered_losses(evidence: Array, classes: Array, share: Array, prior: Array, n: float) -> Array:
    """The log loss of each held-out row, once these rows have tempered and hedged the evidence.

    They stand for n independent rows, and `share` adds up to 1. The evidence is never silenced:
    on a few rows, that would make all models look the same, and their differences certain.
    """
    power = np.clip(temperature_of(evidence, classes, share, prior, n), 1 / BOLDEST, BOLDEST)
    probability = hedge(prior, n)(Softmax()(np.log(prior + 1e-300) + power * evidence))
    return np.asarray(-np.log(probability[np.arange(len(classes)), classes.astype(np.intp)]))


def tempered(chain: Chain, power: float, *, prior: Array, base: Array) -> Chain:
    """The chain whose probabilities are in proportion to `base * (own / prior) ** power`."""
    *head, last = logits_of(chain, len(prior))
    assert isinstance(last, Affine)
    seen, bias = prior > 0, np.full(len(prior), -np.inf)
    own = np.broadcast_to(last.bias, len(prior))[seen]
    bias[seen] = np.log(base[seen]) + power * (own - np.log(prior[seen]))
    return (*head, Affine(last.matrix * power, bias), Softmax())
