"""Finds the few columns of x that a target depends on: forward selection, and score tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from sdrx.numerics import Array

# How many terms of each kind are looked at closely in a step.
_CANDIDATES = 6
# Of all the pairs, so many have their correlation with the residual worked out.
_SHORTLIST = 256
# The search goes so many steps past its best total, and tries all pairs at every so many.
_PATIENCE, _PAIRS_EVERY = 6, 3
# A term that is nearly worth its cost often opens the way to others.
_OPTIMISM = 0.7
# Products are of values held within this, so that a few wild ones make no term.
_WILDEST = 4.0
# So many products of pairs stay in a core's cache.
_CACHED_VALUES = 2**16
_RIDGES = np.geomspace(1e-6, 1e3, 19)

#: One column, or two to be multiplied, in ascending order.
Term = tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class ForwardTerms:
    """What a forward search found. A term is a column, or the product of two."""

    #: The columns that count, in the order in which they came in.
    columns: list[int]
    #: Those, and then the ones that came closest.
    ranked: list[int]
    #: Orthonormal columns that span the constant and the terms, each row times its root weight.
    basis: Array
    #: The deviance that the terms gain, less their cost.
    gain: float


def steadied(y: Array) -> Array:
    """Halfway between a response and its normal scores, so that wild values do not decide."""
    _, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
    scores = ndtri((np.cumsum(counts) - counts / 2) / len(y))[inverse]
    return np.asarray(scores + np.clip((y - y.mean()) / (y.std() or 1), -_WILDEST, _WILDEST))


def forward_terms(
    x: Array,
    target: Array,
    weight: Array,
    *,
    n: Array,
    among: int,
    known: Sequence[int] = (),
    most: int = 60,
) -> ForwardTerms:
    """Add the best of x_j, x_j^2 and x_j x_k in turn, and cut the path at its best total.

    x is standardised, and for each column its rows are worth n independent ones. A term costs
    log n, and more for each column that is not yet `known`, since it was the best `among` so many.
    A column that is in already costs a little, as the best of those.
    """
    # The search takes columns, which are quick to reach only if each lies together.
    x, root = np.asfortranarray(x), np.sqrt(weight / weight.sum())
    tame = np.clip(x, -_WILDEST, _WILDEST).astype(np.float32)
    squares = tame**2 - (root**2).astype(np.float32) @ tame**2
    squares /= np.sqrt(np.einsum("ij,ij->j", squares, squares)) + 1e-3
    basis, residual = root[None], root * (target - root**2 @ target)
    floor, columns, total = 1e-12 * (residual @ residual) + 1e-300, list[int](), 0.0
    best, path = (0.0, 0, 0), dict[Term, Array]()
    for step in range(min(2 * most, int(n.max() / 3))):
        pull = (root * residual).astype(np.float32)
        partners = [*known, *columns]
        # The share of its cost that is held against each candidate.
        charged = dict.fromkeys(_candidates(tame, squares, pull, partners), _OPTIMISM)
        if step % _PAIRS_EVERY == 0:
            leading, closest = _pairs(tame, pull)
            charged |= dict.fromkeys(leading, _OPTIMISM)
            # The best of so many pairs always looks promising, so it must be worth its whole cost.
            charged.setdefault(closest, 1.0)
        terms = list(charged)
        raw = np.array(
            [x[:, t[0]] if len(t) == 1 else tame[:, t[0]] * tame[:, t[1]] for t in terms]
        )
        raw = raw * root
        # The residual is orthogonal to the basis, so only the chosen term need be made so.
        along, size = raw @ basis.T, np.einsum("ij,ij->i", raw, raw)
        left = size - np.einsum("ij,ij->i", along, along)
        left = np.where(left > 1e-6 * size, left, np.inf)
        before = residual @ residual + floor
        after = np.maximum(before - (raw @ residual) ** 2 / left, floor)
        worth = np.array([n[list(term)].min() for term in terms])
        gains = (worth - step - 2) * np.log(before / after)
        new = np.array([len(set(term).difference(partners)) for term in terms])
        old = np.array([len(set(term)) for term in terms]) - new
        costs = (
            np.log(worth) + 1.6 * math.log(among) * new + 0.8 * math.log(1 + len(partners)) * old
        )
        promise = gains - costs * list(charged.values())
        chosen = int(np.argmax(np.where(np.isfinite(left), promise, -np.inf)))
        if not np.isfinite(left[chosen]):
            break
        unit = raw[chosen] - along[chosen] @ basis
        unit -= basis @ unit @ basis  # what rounding left
        unit /= np.linalg.norm(unit)
        basis, residual = np.vstack([basis, unit]), residual - unit * (unit @ residual)
        path[terms[chosen]] = raw[chosen].copy()
        columns = list(dict.fromkeys([*columns, *terms[chosen]]))
        total += gains[chosen] - costs[chosen]
        best = max(best, (total, step + 1, len(columns)))
        if step + 1 >= best[1] + _PATIENCE or best[2] >= most:
            break
    gain, steps, _ = best
    needed = (np.log(n) + 1.6 * math.log(among)) / (n * (root**4).sum())
    path = _pruned(dict(list(path.items())[:steps]), root, root * target, needed, known)
    return ForwardTerms(
        columns=list(dict.fromkeys(column for term in path for column in term)),
        ranked=columns,
        basis=np.linalg.qr(np.column_stack([root, *path.values()]))[0],
        gain=gain,
    )


def _pruned(
    path: dict[Term, Array], root: Array, y: Array, needed: Array, known: Sequence[int]
) -> dict[Term, Array]:
    """The terms less those of any column that fails a test which allows for uneven noise.

    Noise that grows with one column passes for that column times another. The test is Wald's,
    with the variance of MacKinnon and White (1985).
    """
    while doubtful := {column for term in path for column in term}.difference(known):
        basis, triangle = np.linalg.qr(np.column_stack([*path.values(), root]))
        rows = np.linalg.inv(triangle) @ basis.T
        misses = (y - basis @ (basis.T @ y)) / np.sqrt(np.maximum(1 - (basis**2).sum(axis=1), 1e-9))
        # If all rows but a few are fitted exactly, their misses alone would give no covariance.
        noise = misses**2 + 1e-9 * np.mean(misses**2) + 1e-20 * (y @ y)
        slopes, covariance = rows @ y, (rows * noise) @ rows.T
        worth = {}
        for column in doubtful:
            own = [at for at, term in enumerate(path) if column in term]
            worth[column] = slopes[own] @ np.linalg.solve(covariance[np.ix_(own, own)], slopes[own])
        weakest = min(worth, key=lambda column: worth[column] / needed[column])
        if worth[weakest] >= needed[weakest]:
            break
        path = {term: values for term, values in path.items() if weakest not in term}
    return path


def _uneven(steepness: Array, residual: Array, root: Array) -> float:
    """How much noisier than usual the rows are where a link is steep, or 1."""
    there = steepness @ (residual / root) ** 2 / (steepness.sum() + 1e-300)
    return max(float(there / (residual @ residual + 1e-300)), 1.0)


def _candidates(x: Array, squares: Array, pull: Array, partners: list[int]) -> list[Term]:
    """The columns, squares and products with a partner that go most with the residual."""
    p = x.shape[1]
    terms: list[Term] = [(j,) for j in (*_largest(pull @ x), *partners)]
    terms += [(j, j) for j in _largest(pull @ squares)]
    if partners:
        products = (x[:, partners].T * pull) @ x
        terms += [(partners[at // p], at % p) for at in _largest(products)]
        own = products[:, partners]
        terms += [(partners[at // len(own)], partners[at % len(own)]) for at in _largest(own)]
    return [tuple(sorted(term)) for term in terms]


def _pairs(x: Array, pull: Array) -> tuple[list[Term], Term]:
    """The products that covary most with the residual, and the one that correlates most.

    Products with wild values have large covariances by chance, and can crowd out a true one.
    """
    covariances = np.abs((x.T * pull) @ x)

    def largest(count: int) -> Array:
        rows = np.array(_largest(covariances.max(axis=1), count))
        at, second = np.divmod(_largest(covariances[rows], count), x.shape[1])
        return np.sort([rows[at], second], axis=0)

    first, second = shortlist = largest(_SHORTLIST)
    parts = np.array_split(shortlist, 1 + len(x) * len(first) // _CACHED_VALUES, axis=1)
    deviations = np.concatenate([(x.T[one] * x.T[other]).std(axis=1) for one, other in parts])
    correlations = covariances[first, second] / (deviations + 1e-6)
    leading = [tuple(pair) for pair in largest(2 * _CANDIDATES).T.tolist()]
    return leading, tuple(shortlist[:, correlations.argmax()].tolist())


def _largest(values: Array, count: int = _CANDIDATES) -> list[int]:
    count = min(count, values.size)
    found: list[int] = np.argpartition(-np.abs(values).ravel(), count - 1)[:count].tolist()
    return found


def link_tests(
    x: Array,
    chosen: Sequence[int],
    *,
    fitted: Array,
    slopes: Array,
    scores: Array,
    y: Array,
    weight: Array,
    n: Array,
) -> Array:
    """Each column's worth to a smooth link of some scores, as a chi-square with one degree a score.

    `slopes` is the link's gradient. For a `chosen` column this is the cost of leaving it out, and
    for any other the gain from taking it in, both by one step of Gauss-Newton.
    """
    root, d = np.sqrt(weight / weight.sum())[:, None], slopes.shape[1]
    slopes, constant = slopes * root, np.column_stack([root, root * fitted[:, None], slopes * root])
    moved = (slopes[:, None, :] * x[:, chosen, None]).reshape(len(x), -1)
    target = root[:, 0] * (y - fitted) + (slopes * scores).sum(axis=1)
    # The fitted values would stand in for the chosen columns, so only the others allow for them.
    known = np.hstack([constant, moved])
    # For a straight link these are dependent, and their rounding must span nothing.
    basis, sizes, _ = np.linalg.svd(
        known / (np.linalg.norm(known, axis=0) + 1e-300), full_matrices=False
    )
    basis = basis[:, sizes > 1e-6 * sizes[0]]
    residual = target - basis @ (basis.T @ target)
    variance = (residual @ residual + 1e-300) / np.maximum(n - basis.shape[1], 1)
    cross = (slopes * residual[:, None]).T @ x
    along = np.stack([(basis * own[:, None]).T @ x for own in slopes.T])
    pairs = (slopes[:, :, None] * slopes[:, None, :]).reshape(len(x), -1)
    whole = ((x * x).T @ pairs).reshape(-1, d, d)
    grams = whole - np.einsum("kqj,lqj->jkl", along, along)
    grams += (1e-6 * np.einsum("jkk->j", whole) + 1e-300)[:, None, None] * np.eye(d)
    worth = np.einsum("kj,jk->j", cross, np.linalg.solve(grams, cross.T[..., None])[..., 0])
    design = np.hstack([moved, root, slopes])
    gram = design.T @ design
    inverse = np.linalg.inv(gram + (1e-9 * gram.trace() + 1e-300) * np.eye(len(gram)))
    coefficients = inverse @ (design.T @ target)
    for at, column in enumerate(chosen):
        own = slice(at * d, at * d + d)
        worth[column] = coefficients[own] @ np.linalg.solve(inverse[own, own], coefficients[own])
    return np.asarray(worth / variance / _uneven((slopes**2).sum(axis=1), residual, root[:, 0]))


def ridge_gain(
    x: Array, targets: Array, weight: Array, n: float, folds: Sequence[tuple[Array, Array]] = ()
) -> Array:
    """The deviance that the best ridge on all the columns gains for each target, out of sample.

    `folds` are masks of training and held-out rows. Without them each row is left out in turn.
    """
    root = np.sqrt(weight / weight.sum())
    errors, total = np.zeros((len(_RIDGES), targets.shape[1])), 1e-300
    everyone = np.ones(len(x), bool)
    for training, held_out in folds or [(everyone, everyone)]:
        share = weight[training] / weight[training].sum()
        z, y = ((part - share @ part[training]) * root[:, None] for part in (x, targets))
        own, wide = z[training], x.shape[1] > len(x)
        values, vectors = np.linalg.eigh(own @ own.T if wide else own.T @ own)
        values, vectors = (part[..., values > 1e-10 * values[-1]] for part in (values, vectors))
        left = vectors if wide else own @ (vectors / np.sqrt(values))
        shares, along = values / (values + _RIDGES[:, None]), left.T @ y[training]
        if not folds:
            spare = np.maximum(1 - root**2 - shares @ (left**2).T, 1e-9)
            missed = (y - left @ (shares[..., None] * along)) / spare[..., None]
        else:
            scores = z[held_out] @ own.T @ left / values
            missed = y[held_out] - scores @ (shares[..., None] * along)
        errors += (missed**2).sum(axis=1)
        total += (y[held_out] ** 2).sum(axis=0)
    return np.asarray(n * np.log(total / (errors.min(axis=0) + 1e-300)))
