"""A member of each group's model, such as its directions, as one labelled result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sdrx.data.layout import Layout
from sdrx.data.mosaic import Mosaic, Piece, joined, variables_of, where_possible
from sdrx.model.bundles import Bundle, PerGroup
from sdrx.model.grouped_store import GroupStore
from sdrx.model.model import Model
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine
from sdrx.parameters import Parameters

#: The results of so many single groups are joined at a time.
JOINED = 256


def link_of(model: Parameters) -> tuple[Array, Array]:
    """For a stacked linear model: the coefficients, and the prediction at the mean."""
    assert model.predictor is not None
    (stage,) = model.predictor.chain
    assert isinstance(stage, Affine)
    slopes = model.weights @ stage.matrix if model.slopes is None else model.slopes
    return slopes, np.reshape(stage.bias, (len(slopes), 1, -1))


def _intercept(model: Parameters) -> Array:
    slopes, at_mean = link_of(model)
    return np.asarray(at_mean - model.mean[:, None] @ slopes)


# The members of a stacked linear model, as the numbers that a plain one puts labels on.
_NUMBERS: dict[str, Callable[[Parameters], Any]] = {
    "mean": lambda model: model.mean,
    "directions": lambda model: model.weights,
    "basis": lambda model: model.weights,
    "patterns": lambda model: model.patterns,
    "response_patterns": lambda model: model.response_patterns,
    "eigenvalues": lambda model: model.eigenvalues,
    "selected": lambda model: model.deviation > 0,
    "coefficients": lambda model: link_of(model)[0],
    "intercept": _intercept,
}


def member_of(store: GroupStore, grid: Layout, name: str) -> Any:
    """`Model`'s member of this name with the groups' dimensions first, or None if none has one."""
    found = where_possible(lambda own: list(_pieces(own, name)), dict(enumerate(store.bundles)))
    if not (pieces := [piece for own in found.values() for piece in own]):
        return None
    mosaic = Mosaic.of([piece.like for piece in pieces], grid)
    return mosaic.label(mosaic.filled(pieces))


def _plain(model: Parameters, name: str) -> Any:
    return Model(model).to_dataset() if name == "to_dataset" else getattr(Model(model), name)


def _pieces(bundle: Bundle, name: str) -> Iterator[Piece]:
    if (like := _plain(bundle.first, name)) is None:
        return
    if bundle.is_linear:
        values = _stacked(bundle, name, like)
        if values.keys() >= (variables := variables_of(like)).keys():
            shaped = {k: values[k].reshape(len(bundle), *v.shape) for k, v in variables.items()}
            yield Piece(numbers=bundle.numbers, like=like, values=shaped)
            return
    for start in range(0, len(bundle), JOINED):
        places = range(start, min(start + JOINED, len(bundle)))
        yield joined([Piece.of(bundle.numbers[at], _plain(bundle.one(at), name)) for at in places])


def _stacked(bundle: Bundle, name: str, like: Any) -> dict[Hashable, Array]:
    """For the variables of a linear bundle's member, their values with a first axis of groups."""
    variables = variables_of(like)
    if name in _NUMBERS:
        flat = _NUMBERS[name](bundle.stacked()).reshape(len(bundle), -1)
        ends = np.cumsum([array.size for array in variables.values()])
        return dict(zip(variables, np.split(flat, ends[:-1], axis=1), strict=True))
    found: dict[Hashable, Array] = {}
    for key, fact in bundle.tree["facts"].items():
        values = fact[1] if isinstance(fact, tuple) else fact
        if not isinstance(values, PerGroup):
            values = np.broadcast_to(variables[key].values, (len(bundle), *variables[key].shape))
        found[key] = np.asarray(values)
    # A Dataset of the results has the details, and other members under their own names.
    for member in _NUMBERS if name == "to_dataset" else ():
        if any(str(key).startswith(member) for key in variables.keys() - found.keys()):
            own = _stacked(bundle, member, _plain(bundle.first, member))
            found |= {member if key is None else f"{member}_{key}": v for key, v in own.items()}
    return found


def for_plots(store: GroupStore, together: bool) -> Iterator[tuple[Array, Parameters]]:
    """The numbers of some groups and their model: of one each, unless they may be `together`.

    The model of several has the rows of all their features and responses, one group after another.
    """
    for bundle in store.bundles:
        if not (together and bundle.is_linear):
            yield from ((bundle.numbers[[at]], bundle.one(at)) for at in range(len(bundle)))
            continue
        model = bundle.stacked()
        names = "deviation", "weights", "patterns", "response_patterns"
        arrays = {name: own for name in names if (own := getattr(model, name)) is not None}
        arrays |= {} if model.predictor is None else {"slopes": link_of(model)[0]}
        rows: Any = {name: own.reshape(-1, *own.shape[2:]) for name, own in arrays.items()}
        yield bundle.numbers, replace(bundle.first, **rows)
