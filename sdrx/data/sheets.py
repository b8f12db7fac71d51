"""A box of groups that are read at once, so that they can also be worked on at once."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from sdrx.data.groups import XARRAY, arguments_of
from sdrx.numerics import Array

#: The numbers of some groups, and their one result.
Finished: TypeAlias = tuple[Array, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupSheet:
    """A box of groups along the dimensions of the inputs, which have the same samples."""

    dims: tuple[Hashable, ...]
    #: The groups' numbers, in the shape of the box.
    numbers: Array
    #: The flat positions in it of the groups to work on.
    wanted: Array
    #: By role, with only these groups and their samples. For one group, keyword arguments.
    inputs: Mapping[Any, Any]
    #: Where those samples are, along each sample dimension that is cut.
    rows: Mapping[Hashable, Array]

    def part(self, position: int) -> dict[str, Any]:
        """The keyword arguments that hold one group's data."""
        # xarray is far quicker with Python's integers than with NumPy's.
        place = map(int, np.unravel_index(position, self.numbers.shape))
        cell = dict(zip(self.dims, place, strict=True))
        return arguments_of({role: taken(value, cell=cell) for role, value in self.inputs.items()})

    def singles(self) -> Iterator[GroupSheet]:
        """Each wanted group with only its own data, which is all that another process needs."""
        for position in self.wanted:
            number, inputs = np.array(self.numbers.flat[position]), self.part(position)
            yield replace(self, dims=(), numbers=number, wanted=np.zeros(1, np.intp), inputs=inputs)

    def as_columns(self, arrays: Sequence[Array], sample_axes: int) -> list[Array]:
        """Arrays with the box's axes, the samples' and others, each as (groups, columns, rows).

        An axis of length 1 is shared, and so is the results' first if all of the box's are.
        """
        outer = len(self.dims) + sample_axes
        shape = np.broadcast_shapes(*(array.shape[:outer] for array in arrays))
        box, samples = shape[: len(self.dims)], shape[len(self.dims) :]
        box = self.numbers.shape if math.prod(box) > 1 else box
        whole = (np.broadcast_to(own, (*box, *samples, *own.shape[outer:])) for own in arrays)
        shape = math.prod(box), math.prod(samples)
        return [own.reshape(*shape, math.prod(own.shape[outer:])).mT for own in whole]


def taken(
    value: Any, *, cell: Mapping[Hashable, Any] = {}, rows: Mapping[Hashable, Array] = {}
) -> Any:
    """An input at a cell of the groups' dimensions, and at some positions along its samples."""
    if isinstance(value, XARRAY):
        return value.isel({**cell, **rows}, drop=True, missing_dims="ignore")
    for at in rows.values():
        if isinstance(value, list | tuple):
            value = [value[i] for i in at]
        else:
            value = getattr(value, "iloc", value)[at]
    return value
