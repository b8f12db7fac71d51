"""How far to trust predictions, from how they did on rows that are worth n independent ones."""

from __future__ import annotations

import functools

import numpy as np
from scipy.special import log_softmax, ndtr, ndtri, stdtrit

from sdrx.numerics import Array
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


def trust_in(predicted: Array, observed: Array, share: Array, n: float) -> Array:
    """The slope of y on its prediction, both about the training mean, less what chance would give.

    It is between 0 and 1. Without signal, held-out predictions slope down, which is no skill.
    """
    # A few wild values of y say nothing of the slope, and would drown it.
    misses = observed - predicted
    wildest = _WILD * np.quantile(np.abs(misses), 0.9, axis=0, weights=share, method="inverted_cdf")
    observed = predicted + np.clip(misses, -wildest, wildest)
    xx, xy, yy = share @ predicted**2, share @ (predicted * observed), share @ observed**2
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
    """The quantiles of a new error. Past those seen, they go on as Student's t does.

    The i-th of m independent errors is the quantile i / (m + 1). Rows that depend on each other
    show less of the distribution, so their quantiles are stretched as far as t's would be.
    """
    order = np.argsort(errors)
    errors, share, rows = errors[order], share[order], 1 / (share @ share)
    seen = ((np.cumsum(share) - share / 2) * rows + 0.5) / (rows + 1)
    normal, own = ndtri(PROBABILITIES), student(rows)
    inside = np.interp(normal, ndtri(seen), errors)
    middle = float(np.interp(0.5, seen, errors))
    deviation = max(np.sqrt(share @ (errors - middle) ** 2), 1e-150)
    past = own - np.clip(own, *np.interp(ndtri(seen[[0, -1]]), normal, own))
    stretch = np.divide(student(min(n, rows)), own, out=np.ones(len(own)), where=np.abs(own) > 1e-9)
    found = middle + (inside + deviation * past - middle) * stretch
    return np.maximum.accumulate(found)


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
    # As in Platt (1999), n right answers are taken to show an error rate of 1 / (n + 1).
    targets = ((classes[:, None] == np.flatnonzero(seen)) * n + prior[seen]) / (n + 1)
    evidence, base = evidence[:, seen], np.log(prior[seen])
    losses = np.array(
        [
            -share @ (targets * log_softmax(base + multiple * evidence, axis=1)).sum(axis=1)
            for multiple in _TEMPERATURES
        ]
    )
    gain = 2 * n * (losses[0] - losses.min())
    return max(float(_TEMPERATURES[losses.argmin()] * (1 - 1 / max(gain, 1))), _FAINT)


def tempered(chain: Chain, power: float, *, prior: Array, base: Array) -> Chain:
    """The chain whose probabilities are in proportion to `base * (own / prior) ** power`."""
    *head, last = logits_of(chain, len(prior))
    assert isinstance(last, Affine)
    seen, bias = prior > 0, np.full(len(prior), -np.inf)
    own = np.broadcast_to(last.bias, len(prior))[seen]
    bias[seen] = np.log(base[seen]) + power * (own - np.log(prior[seen]))
    return (*head, Affine(last.matrix * power, bias), Softmax())
