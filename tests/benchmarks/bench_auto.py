"""`auto` beside LightGBM, a linear model and `mave` on tables, and beside `pls` on fields.

SDRX_TABLES may list folders, as PATH does, of CSV files whose response is the column `y`.
Each score is the mean over some random quarters that were held out. The error is the standard error
of the gap between `auto` and the better of LightGBM and the linear model.
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import sem
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import sdrx
from tests.benchmarks.harness import peer, row, table
from tests.reference import fields


def tables():
    """Each table's name, x and y. Classes are strings."""
    for folder in filter(None, os.environ.get("SDRX_TABLES", "").split(os.pathsep)):
        for path in sorted(Path(folder).glob("*.csv*")):
            if "y" in (frame := pd.read_csv(path)):
                yield path.name.split(".")[0], frame.drop(columns="y"), frame["y"].to_numpy()
    numbers = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "Friedman 1": datasets.make_friedman1(1333, noise=1.0, random_state=0),
        "Friedman 3, large": datasets.make_friedman3(26_667, noise=0.1, random_state=0),
    }
    classes = {
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "sphere": datasets.make_hastie_10_2(2000, random_state=0),
        "moons": datasets.make_moons(800, noise=0.25, random_state=0),
        "clusters": datasets.make_classification(
            2000, n_informative=6, n_clusters_per_class=4, random_state=0
        ),
    }
    for name, (x, y) in (numbers | classes).items():
        yield name, pd.DataFrame(x).add_prefix("x"), y.astype(str) if name in classes else y


def held_out(fit, x, y, seeds):
    """The R^2 or log loss of each split, and the mean CPU seconds for a fit on one thread."""
    scores, times = [], []
    for seed in range(seeds):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 4])
        with threadpool_limits(1):
            start = time.process_time()
            model = fit(x.iloc[train].reset_index(drop=True), y[train])
            times.append(time.process_time() - start)
        if y.dtype.kind in "iuf":
            scores.append(r2_score(y[test], model.predict(x.iloc[test])))
        else:
            classes = np.unique(y[train])
            test = test[np.isin(y[test], classes)]
            scores.append(log_loss(y[test], model.predict_proba(x.iloc[test]), labels=classes))
    return np.array(scores), np.mean(times)


def mave(x, y):
    return sdrx.fit(x, y, method="mave", link="smooth")


def compare(name, x, y, lightgbm, seeds):
    numeric, coded = y.dtype.kind in "iuf", pd.get_dummies(x, dtype=float)
    linear = RidgeCV(np.logspace(-3, 4, 15)) if numeric else LogisticRegression(max_iter=1000)
    own, seconds = held_out(sdrx.fit, x, y, seeds)
    peers = [held_out(make_pipeline(StandardScaler(), linear).fit, coded, y, seeds)[0]]
    trees = tree_seconds = np.nan
    if lightgbm:
        kind = lightgbm.LGBMRegressor if numeric else lightgbm.LGBMClassifier
        trees, tree_seconds = held_out(kind(verbose=-1, n_jobs=1).fit, coded, y, seeds)
        peers.append(trees)
    error = sem(own - (max if numeric else min)(peers, key=np.mean))
    scores = map(np.mean, (own, trees, peers[0], held_out(mave, x, y, seeds)[0]))
    measure = "R^2" if numeric else "log loss"
    row(name, len(y), measure, *scores, error, seconds, seconds / tree_seconds)


def coin_flips(n, p, draws):
    """The log loss on new flips: of `auto`, and of the training rows' base rate."""
    losses = []
    for random in map(np.random.default_rng, range(draws)):
        x, new, y = random.normal(size=(n, p)), random.normal(size=(500, p)), random.random(n) < 0.5
        found = sdrx.fit(x, y).predict_proba(new).values
        losses.append([-np.log(found).mean(), -np.log([y.mean(), 1 - y.mean()]).mean()])
    return np.mean(losses, axis=0)


def main(most_seeds=10):
    lightgbm = peer("lightgbm")
    columns = "auto", "LightGBM", "linear", "mave", "error", "auto's seconds", "in LightGBM fits"
    table("Tables", "table", "rows", "score", *columns)
    for name, x, y in tables():
        compare(name, x, y, lightgbm, min(most_seeds, 10 if len(y) < 2000 else 2))
    table("Log loss on coin flips, where 0.693 is the least", "size", "auto", "base rate")
    for n, p in (30, 5), (60, 200):
        row(f"{n} x {p}", *coin_flips(n, p, most_seeds**2))
    table("Held-out R^2 on real fields", "field", "auto", "pls")
    for name, source in (fields.TUNED_ON | fields.FRESH).items():
        row(name, *fields.skills(fields.load(*source), ["auto", "pls"], 0.5, min(most_seeds, 5)))


if __name__ == "__main__":
    main()
