"""How the error of each iterative method falls with the rows, on normal and skewed predictors.

The error is the sine of the largest angle to the true subspace, as a root mean square over draws.
A hundred times the rows should make it ten times smaller. The last five methods assume the
linearity condition, so with two directions of skewed predictors they stay off the subspace. The
spread between draws tells that bias from a limit on the rows that a method uses, since only such a
limit stops the spread from falling.
"""

import itertools
import warnings

import numpy as np
from scipy.linalg import subspace_angles

import sdrx
from tests.benchmarks.harness import row, table

#: The true directions. Skewed features meet the linearity condition for the first, not for both.
TRUTH = np.array([[1, 1, 1, 0, 0, 0], [0, 1, -1, 1, 0, 0]]).T / np.sqrt(3)
#: Each link's dimension, and y from the scores and standard normal noise.
LINKS = {
    "wave": (1, lambda u, v, e: u + np.sin(2 * u) + 0.5 * e),
    "ratio": (2, lambda u, v, e: u / (0.5 + (v + 1.5) ** 2) + 0.2 * e),
    "product": (2, lambda u, v, e: u * (u + v + 1) + 0.5 * e),
}
METHODS = {name: (name, {}) for name in ("mave", "opg", "kdr", "lsr", "cve", "gkdr", "dcov")}
METHODS |= {
    "ecve": ("cve", {"subspace": "central"}),
    "general contour": ("contour", {"variant": "general"}),
}
METHODS |= {name: (name, {}) for name in ("nnsdr", "psvm", "lad", "ire", "graphical", "spca")}


def draw(link, predictors, n, seed):
    rng, shape = np.random.default_rng([seed, n]), (n, len(TRUTH))
    x = rng.standard_normal(shape) if predictors == "normal" else rng.exponential(size=shape) - 1
    d, function = LINKS[link]
    return x, function(*(x @ TRUTH).T, rng.standard_normal(n)), TRUTH[:, :d]


def error_and_spread(label, link, predictors, n, draws):
    (method, options), bases = METHODS[label], []
    for seed in range(draws):
        x, y, truth = draw(link, predictors, n, seed)
        model = sdrx.fit(x, y, method=method, n_components=truth.shape[1], **options)
        bases.append(model.basis.values)
    return apart([(basis, truth) for basis in bases]), apart(itertools.combinations(bases, 2))


def apart(pairs):
    squares = [np.sin(subspace_angles(*pair).max()) ** 2 for pair in pairs]
    return float(np.sqrt(np.mean(squares))) if squares else np.nan


def main(sizes=(10**4, 10**5, 10**6), draws=3, methods=METHODS, links=LINKS):
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    columns = [f"{n:,} rows" for n in sizes]
    columns += ["fall", "fall of the spread"]
    table("Error against rows (p = 6)", "method", "link", "predictors", *columns)
    for label in methods:
        for link in links:
            for predictors in ("normal", "exponential"):
                found = np.array(
                    [error_and_spread(label, link, predictors, n, draws) for n in sizes]
                )
                row(label, link, predictors, *found[:, 0], *found[0] / found[-1])


if __name__ == "__main__":
    main()
