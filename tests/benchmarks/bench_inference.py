"""How often the default finds the true dimension, and how often tests reject a true null."""

import warnings

import numpy as np

import sdrx
from tests.benchmarks.harness import row, table
from tests.inference.simulation import LINKS, draw, unrelated

#: Links of dimension 0, 1 and 2 that each method can see, and its share of the draws.
SEEN = {
    "sir": (("noise", "linear", "ratio"), 1),
    "save": (("noise", "square", "product"), 1),
    "dr": (("noise", "linear", "mixed"), 1),
    "phd": (("noise", "square", "product"), 1),
    "pfc": (("noise", "linear", "ratio"), 1),
    "mave": (("noise", "square", "mixed"), 0.12),
    "kdr": (("noise", "linear", "product"), 0.07),
}
#: A method, a test of dimension, a link of dimension 1, and the share of the draws.
TESTS = [
    ("sir", "chi2", "linear", 1),
    ("sir", "weighted_chi2", "linear", 1),
    ("sir", "permutation", "linear", 0.4),
    ("save", "chi2", "square", 1),
    ("save", "weighted_chi2", "square", 0.4),
    ("dr", "chi2", "square", 1),
    ("dr", "weighted_chi2", "square", 0.4),
    ("phd", "chi2", "square", 1),
    ("phd", "weighted_chi2", "square", 0.4),
    ("pir", "chi2", "linear", 1),
    ("pfc", "weighted_chi2", "linear", 1),
    ("pfc", "lrt", "linear", 1),
    ("lad", "lrt", "square", 0.4),
]
#: A method, a link, and the share of the draws. Features past the fourth are redundant.
PREDICTORS = [
    ("sir", "ratio", 0.5),
    ("pfc", "ratio", 0.5),
    ("dr", "mixed", 0.25),
    ("phd", "product", 0.15),
]
TAILS = (None, 7)
#: Data in which y is unrelated to x, as `unrelated` takes it.
UNRELATED = {
    "independent": ("normal", 0),
    "lognormal x and y": ("skewed", 0),
    "red noise, 0.8": ("series", 0.8),
    "red noise, 0.95": ("series", 0.95),
    "30 cases x 8 members": ("members", 0),
    "smooth maps": ("map", 0),
}


def percent(outcomes):
    return f"{100 * np.mean(outcomes):.0f}%"


def found(method, link, tails, draws):
    data = (draw(link, seed, tails=tails) for seed in range(draws))
    chosen = [sdrx.select_dimension(x, y, method=method).selected for x, y in data]
    return percent(np.equal(chosen, LINKS[link][0]))


def size(method, criterion, link, tails, draws):
    d, data = LINKS[link][0], (draw(link, seed, tails=tails) for seed in range(draws))
    options = {"method": method, "criterion": criterion, "n_components": d + 1, "resamples": 39}
    return percent([sdrx.select_dimension(x, y, **options).p_value[d] <= 0.05 for x, y in data])


def redundant(method, link, tails, draws):
    data = (draw(link, seed, p=10, tails=tails) for seed in range(draws))
    options = {"method": method, "n_components": LINKS[link][0]}
    return percent([sdrx.predictor_tests(x, y, **options).p_value[4:] <= 0.05 for x, y in data])


def false_alarms(kind, rho, draws):
    alarms = []
    for seed in range(draws):
        x, y, dim = unrelated(kind, seed, rho=rho)
        overall = sdrx.significance(x, y, dim=dim, method="sir", resamples=199)
        given = sdrx.predictor_tests(x, y, dim=dim, method="sir", n_components=1)
        chosen = sdrx.select_dimension(x, y, dim=dim, method="pls").selected
        p_values = overall.p_value, overall.feature_p_value, given.p_value
        alarms.append([*(float((p <= 0.05).mean()) for p in p_values), chosen > 0])
    return map(percent, np.transpose(alarms))


def main(draws=400):
    warnings.simplefilter("ignore", sdrx.SDRWarning)
    cases = [f"d = {d}, {name}" for name in ("normal", "t(7)") for d in range(3)]
    table("The default finds the true dimension (n = 800, p = 6)", "method", "draws", *cases)
    for method, (links, share) in SEEN.items():
        count = max(1, round(draws / 4 * share))
        row(method, count, *(found(method, link, t, count) for t in TAILS for link in links))
    cases = [f"d = {d}, {name}" for name in ("normal", "t(7)") for d in range(2)]
    table("Tests at level 0.05 reject the true dimension", "method", "criterion", "draws", *cases)
    for method, criterion, link, share in TESTS:
        count = max(1, round(draws * share))
        rates = (size(method, criterion, k, t, count) for t in TAILS for k in ("noise", link))
        row(method, criterion, count, *rates)
    table("Tests at level 0.05 reject a redundant predictor", "method", "tests", "normal", "t(7)")
    for method, link, share in PREDICTORS:
        count = max(1, round(draws * share))
        row(method, 6 * count, *(redundant(method, link, t, count) for t in TAILS))
    columns = "p_value", "feature_p_value", "predictor_tests", "a dimension above 0"
    table("False alarms at level 0.05, with y unrelated to x (p = 5)", "data", "draws", *columns)
    for name, (kind, rho) in UNRELATED.items():
        row(name, count := max(1, draws // 4), *false_alarms(kind, rho, count))
