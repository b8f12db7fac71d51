"""One clean data set, and each method's fit on it, that the awkward forms are compared with."""

import functools

import numpy as np
import pytest

import sdrx
from sdrx.testing import ITERATIVE_TOLERANCE, example
from tests.support import assert_same_scores, installed

FIELD, INDEX = example()
X, Y = FIELD.values.reshape(len(FIELD), -1), INDEX.values
for array in (X, Y):
    array.flags.writeable = False


def each(**traits):
    """Run a test for every installed method that has these traits."""
    return pytest.mark.parametrize("method", installed(**traits), ids=lambda method: method.name)


def fit(method, x=X, y=Y, **options):
    return sdrx.fit(x, y, method=method, **{"n_components": 1} | options)


@functools.cache
def clean_model(method):
    return fit(method, FIELD, INDEX)


def clean_scores(method):
    return clean_model(method).transform(FIELD).values


def assert_agree(method, a, b, exact=1e-6):
    assert_same_scores(a, b, exact if method.traits.moments else max(exact, ITERATIVE_TOLERANCE))


def assert_as_clean(method, x, y=Y, exact=1e-6, **options):
    model = fit(method, x, y, **options)
    assert_agree(method, clean_scores(method), model.transform(x), exact)
    return model


def assert_alike(a, b, least=0.9):
    """Two fits that may differ by their sampling error found the same thing."""
    assert abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]) > least
