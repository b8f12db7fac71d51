"""Where one input's labels are among another's, along a dimension of samples or of features."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sdrx.data import stamps
from sdrx.data.coords import Coords, positions, show
from sdrx.data.frames import is_default
from sdrx.data.units import same_units
from sdrx.errors import InputError
from sdrx.numerics import Array


@dataclass(frozen=True, kw_only=True)
class Key:
    """The labels that identify the cells along a dimension."""

    index: pd.Index
    attrs: Mapping[Any, Any]

    def shown(self, cell: int) -> str:
        """A label as it reads in a message."""
        units = f" {self.attrs['units']}" if stamps.is_undecoded(self.attrs) else ""
        return show(self.index[cell]) + units

    @property
    def levels(self) -> list[Key]:
        levels = map(self.index.get_level_values, range(self.index.nlevels))
        return [Key(index=level, attrs=self.attrs) for level in levels]

    @property
    def dated(self) -> bool:
        return any(stamps.holds_dates(level.index, level.attrs) for level in self.levels)


def keys(wanted: Coords, have: Coords, dim: Hashable) -> tuple[Key, Key] | None:
    """Each side's labels: the dimension's own, or else the other coordinates that both have."""
    if dim in wanted.indexes and dim in have.indexes:
        left, right = (
            Key(index=c.indexes[dim], attrs=c.attrs.get(dim, {})) for c in (wanted, have)
        )
        return left, right
    ours, theirs = _candidates(wanted, dim), _candidates(have, dim)
    shared = [name for name in ours if name in theirs]
    shared = [name for name in shared if name in wanted.keys | have.keys] or shared
    if len(shared) < 2:
        return (ours[shared[0]], theirs[shared[0]]) if shared else None
    left, right = (
        Key(
            index=pd.MultiIndex.from_arrays([side[n].index for n in shared], names=shared), attrs={}
        )
        for side in (ours, theirs)
    )
    return left, right


def look_up(
    wanted: Key, have: Key, dim: Hashable, who: str, period: str | None = None
) -> Array | None:
    """Where each wanted label is in `have`, or -1. None stands for the identical labels.

    With a `period`, dates match if they fall in the same one.
    """
    alike = _same_scale(wanted, have)
    if alike and wanted.index.dtype == have.index.dtype and wanted.index.equals(have.index):
        return None
    if wanted.dated and have.dated:
        if period is not None:
            return _by_period(wanted, have, dim, who, period)
        if not alike or stamps.is_undecoded(wanted.attrs) != stamps.is_undecoded(have.attrs):
            return positions(_numbered(wanted, None), _numbered(have, None), dim, who)
    if not alike:
        raise InputError(
            f"The labels of {who} along {dim!r} have the units {wanted.attrs['units']!r} and "
            f"{have.attrs['units']!r}. Convert one."
        )
    return positions(wanted.index, have.index, dim, who)


def refuse_ambiguous(wanted: Key, have: Key, found: Array, role: str) -> None:
    """Refuse equally long tables with different labels, if one has only pandas' row numbers."""
    if len(found) == len(have.index) and (found < 0).any():
        for name, key in ("x", wanted), (role, have):
            if is_default(key.index):
                raise InputError(
                    f"x and {role} both have {len(found)} rows but different labels, and those of "
                    f"{name} are the default 0, 1, 2, ..., so their pairing is ambiguous. Pass "
                    f"{role}.to_numpy() to pair by position, or {role}.reindex(x.index) by label."
                )


def _candidates(coords: Coords, dim: Hashable) -> dict[Hashable, Key]:
    found = {
        name: Key(index=variable.compute().to_index(), attrs=variable.attrs)
        for name, variable in coords.others.items()
        if variable.dims == (dim,)
    }
    if dim in coords.indexes:
        own = Key(index=coords.indexes[dim], attrs=coords.attrs.get(dim, {}))
        found |= {key.index.name: key for key in own.levels if key.index.name is not None}
    return found


def _same_scale(a: Key, b: Key) -> bool:
    """Whether equal numbers would be equal labels, as far as the attributes tell."""
    if "units" not in a.attrs or "units" not in b.attrs or a.index.dtype.kind not in "iuf":
        return True
    if a.dated or b.dated:
        return all(a.attrs.get(name) == b.attrs.get(name) for name in ("units", "calendar"))
    return same_units(a.attrs["units"], b.attrs["units"]) is not False


def _numbered(key: Key, period: str | None) -> pd.Index:
    levels = [
        stamps.numbered(level.index, level.attrs, period) if level.dated else level.index
        for level in key.levels
    ]
    return (
        levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels, None, key.index.names)
    )


def _by_period(wanted: Key, have: Key, dim: Hashable, who: str, period: str) -> Array:
    """Several wanted dates may share the one that `have` has in their period."""
    periods, available = _numbered(wanted, period), _numbered(have, period)
    if not available.is_unique:
        raise InputError(
            f"{who} cannot be paired by {period}: the second has more than one value in the "
            f"{period} of {have.shown(int(available.duplicated().argmax()))}. Average it by "
            f"{period} first, or choose a shorter period."
        )
    distinct = periods.unique()
    found = positions(distinct, available, dim, who)
    return np.asarray(
        (np.arange(len(distinct)) if found is None else found)[distinct.get_indexer(periods)]
    )
