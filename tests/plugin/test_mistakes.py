"""The conformance suite fails each kind of wrong method, and passes harmless ones."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import sdrx
from sdrx import testing
from sdrx.errors import MethodError
from sdrx.plugin import (
    Activation,
    Affine,
    Estimate,
    Gaussian,
    Method,
    Predictor,
    Responses,
    Slices,
    Traits,
)


@dataclass(frozen=True, kw_only=True)
class Trial(Method):
    """Whatever `solve` does, with whatever traits it claims."""

    name = "trial"
    solve: object
    claims: Traits = Traits()  # noqa: RUF009

    @property
    def traits(self):
        return self.claims

    def fit(self, problem):
        return self.solve(problem)


def by_slices(problem):
    return Estimate.from_factor(problem.moments(Slices(6)).factor)


def scatter(centre, block):
    return (block.x.T * block.w * abs(block.y[:, 0] - centre)) @ block.x


def unweighted(centre, block):
    return scatter(centre, replace(block, weight=None))


def averaged(centre, block):
    return scatter(centre, block) / block.w.sum()


def overwriting(centre, block):
    block.x[:] = block.x * np.sqrt(block.w * abs(block.y[:, 0] - centre))[:, None]
    return block.x.T @ block.x


def summing(function, problem):
    centre = problem.moments(Responses()).mean[0]
    return Estimate.from_matrix(problem.reduce(partial(function, centre)))


def with_a_closure(problem):
    return summing(lambda centre, block: scatter(centre, block), problem)


def jittered(seed, problem):
    basis = by_slices(problem).basis
    return Estimate(basis=basis + np.random.default_rng(seed).normal(0, 1e-3, basis.shape))


def last_axis(problem):
    return Estimate(basis=np.eye(problem.p)[::-1])


def reversed_components(problem):
    return Estimate(basis=by_slices(problem).basis[:, problem.n_components - 1 :: -1])


def smallest_first(problem):
    found = by_slices(problem)
    return replace(found, eigenvalues=found.eigenvalues[::-1])


def predicting_the_mean(problem):
    flat = Affine(np.zeros((problem.n_components, 1)), problem.moments(Responses()).mean)
    return replace(by_slices(problem), predictor=Predictor((flat,)))


SPREAD = partial(summing, scatter)


@pytest.mark.parametrize(
    ("solve", "claims", "check"),
    [
        (partial(summing, unweighted), {}, testing.check_weights),
        (partial(summing, averaged), {}, testing.check_blocks),
        (with_a_closure, {}, testing.check_blocks),
        (partial(jittered, None), {}, testing.check_repeats_and_leaves_input),
        (last_axis, {}, testing.check_recovery),
        (smallest_first, {}, testing.check_labels_and_scale),
        (reversed_components, {"nested": True}, testing.check_nested),
        (SPREAD, {"moments": True}, testing.check_statistics),
        (by_slices, {"moments": True}, testing.check_statistics),
        (SPREAD, {"classes": True}, testing.check_kinds_of_response),
        (SPREAD, {"several": True}, testing.check_kinds_of_response),
        (by_slices, {"needs_y": False}, testing.check_without_response),
        (predicting_the_mean, {"predicts": True}, testing.check_components_and_predictions),
    ],
)
def test_a_wrong_method_fails_its_check(solve, claims, check):
    method = Trial(solve=solve, claims=Traits(**claims))
    assert check in testing.checks(method)
    with pytest.raises((AssertionError, sdrx.InputError)):
        check(method)


@dataclass(frozen=True, kw_only=True)
class Typed(Method):
    """Its name and traits are annotated, which makes them fields."""

    name: str = "typed"
    traits: Traits = Traits(classes=True, predicts=True)  # noqa: RUF009

    def fit(self, problem):
        return jittered(1, problem)


@pytest.mark.parametrize("method", [Trial(solve=by_slices), Typed()], ids=["plain", "typed"])
def test_a_harmless_method_passes(method):
    testing.check_method(method)


def test_an_authors_own_table_serves_the_checks():
    x, y = testing.example(200)
    table = pd.DataFrame(x.values.reshape(200, -1), columns=list("abcdef"))
    testing.check_method("sir", data=(table, y.values))
    with pytest.raises(AssertionError, match="explains only"):
        testing.check_method("sir", data=(table, y.values[::-1]))


class Wider(Gaussian):
    def __call__(self, u):
        return super().__call__(u / 2)


FIRST = Affine(np.eye(6, 1))


@pytest.mark.parametrize(
    ("estimate", "linear", "message"),
    [
        (np.eye(6), True, "not an Estimate"),
        (Estimate(basis=np.eye(1, 6)), True, "shape"),
        (Estimate(basis=np.eye(6, dtype=complex)), True, "real numbers"),
        (Estimate(basis=np.eye(6), eigenvalues=np.eye(6)), True, "eigenvalues"),
        (Estimate(basis=np.eye(6), coefficients=np.ones(6)), True, "coefficients"),
        (Estimate(basis=np.eye(6), predictor=Predictor((FIRST,))), True, "take 1 scores"),
        (Estimate(basis=np.eye(6)), False, "linear=True"),
        (Estimate(embedding=(FIRST, Activation("tanh"))), True, "linear=False"),
        (Estimate(embedding=(FIRST, np.sinh)), False, "saved model cannot hold"),
        (Estimate(embedding=(Wider(np.eye(1, 6)),)), False, "saved model cannot hold"),
        (Estimate(embedding=(Affine(np.eye(5, 1)),)), False, "6 working coordinates"),
        (Estimate(basis=np.eye(6), details={"tree": object()}), True, "the detail 'tree'"),
    ],
)
def test_a_wrong_estimate_is_refused_in_the_methods_name(estimate, linear, message):
    method = Trial(solve=lambda _: estimate, claims=Traits(linear=linear))
    with pytest.raises(MethodError, match=f"The method trial .*{message}"):
        sdrx.fit(*testing.example(), method=method, n_components=1)


def test_writing_to_a_block_is_refused():
    with pytest.raises(MethodError, match="Work on a copy"):
        sdrx.fit(*testing.example(), method=Trial(solve=partial(summing, overwriting)))


@pytest.mark.parametrize(
    "shared",
    [
        lambda problem: problem.covariance,
        lambda problem: problem.sample(50).x,
        lambda problem: problem.moments(Slices(10)).mean,
        lambda problem: problem.moments(Slices(10)).fraction,
        lambda problem: problem.moments(Responses()).mean,
        lambda problem: problem.moments(Responses()).covariance,
        lambda problem: problem.features.sample(50).y,
        lambda problem: problem.features.scale,
        lambda problem: problem.dataset["field"].values,
        lambda problem: next(problem.batches(50)).y,
    ],
)
def test_a_method_cannot_spoil_the_data_of_another(shared):
    def spoil(problem):
        try:
            shared(problem)[..., 0] *= 3
        except ValueError as error:
            assert "read-only" in str(error)
        return by_slices(problem)

    x, y = testing.example()
    found = sdrx.fit_many(x, y, methods=[Trial(solve=spoil), "sir", "ols"], link="linear")
    for name in ("sir", "ols"):
        alone = sdrx.fit(*testing.example(), method=name, link="linear")
        np.testing.assert_allclose(found[name].predict(x), alone.predict(x), atol=1e-9)


def test_slips_in_a_class_are_named():
    class Undecorated(Typed):
        bins: int = 4

    @dataclass(frozen=True, kw_only=True)
    class Nameless(Method):
        fit = Typed.fit

    @dataclass(frozen=True, kw_only=True)
    class Clashing(Typed):
        ridge: float = 0.5

    with pytest.raises(MethodError, match="@dataclass"):
        testing.checks(Undecorated())
    with pytest.raises(MethodError, match="has no name"):
        testing.checks(Nameless())
    with pytest.raises(AssertionError, match="ridge"):
        testing.check_method(Clashing())
    with pytest.raises(sdrx.InputError, match="option of fit and of typed"):
        sdrx.fit(*testing.example(), method=Clashing, ridge=0.1)
