"""Semi-supervised classification of scikit-learn's digits from two scores."""

import warnings

import numpy as np
import pandas as pd

import sdrx


def neighbour_accuracy(method, seed):
    """Held-out accuracy of 15 neighbours among the labelled fifth of the training rows."""
    from sklearn.datasets import load_digits
    from sklearn.neighbors import KNeighborsClassifier

    x, digit = load_digits(return_X_y=True)
    train, test = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) * 3 // 4])
    known = np.arange(len(train)) % 5 == 0
    y = None if method == "pca" else pd.Series(pd.Categorical(digit[train])).where(known)
    with warnings.catch_warnings():
        # Some pixels are inked in one image only, and some digits have few labels.
        warnings.simplefilter("ignore", sdrx.SDRWarning)
        model = sdrx.fit(x[train], y, method=method, n_components=2, seed=seed)
    scores, labelled = model.transform(x).values, train[known]
    neighbours = KNeighborsClassifier(15).fit(scores[labelled], digit[labelled])
    return neighbours.score(scores[test], digit[test])
