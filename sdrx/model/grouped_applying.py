"""Calls a method of each group's model on that group's part of new data: at once, or lazily."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdrx.data.dispatch import dispatch
from sdrx.data.groups import XARRAY, Membership, axes_of, spans_time
from sdrx.data.layout import Layout
from sdrx.data.mosaic import Interleaving, Mosaic, Piece, joined, variables_of
from sdrx.data.parts import Parts
from sdrx.data.sheets import GroupSheet
from sdrx.engine import many
from sdrx.errors import InputError, quiet
from sdrx.model.grouped_linear import Formula, applied_together
from sdrx.model.grouped_members import JOINED
from sdrx.model.grouped_store import GroupStore
from sdrx.model.model import Model
from sdrx.numerics import Array
from sdrx.pipeline.grouped import interleaving

# The lazy results of up to so many groups are those of their own models, side by side.
_FEW_GROUPS = 32
# Otherwise chunks are joined into blocks of up to so many numbers, and each is one task.
_BLOCK_VALUES = 2**23


@dataclass(frozen=True, kw_only=True, eq=False)
class Application:
    """A method of `Model`, for the groups of new data in its own order."""

    member: Callable[..., Any]
    #: The same for stacked linear models, if it has been written for those.
    formula: Formula | None
    store: GroupStore

    def on(self, inputs: Mapping[Any, Any], grid: Layout, members: Mapping[Any, Membership]) -> Any:
        """The labelled result, which is lazy if the inputs are."""
        parts = self._with_rows(Parts.of(inputs, grid, members))
        for why, lacking in parts.absent.items():
            raise InputError(f"At {grid.place(int(lacking.argmax()))}: {why}")
        if not (wanted := self._wanted(parts)).any():
            raise InputError("No sample of x is in a group that has a fit. See model.status.")
        samples = interleaving(parts)
        # Of the coordinates of x, only those of the samples and the groups are the result's.
        samples = replace(samples, coords=samples.coords.detached())
        if any(map(many.is_chunked, parts.inputs.values())):
            return self._lazily(parts, np.flatnonzero(wanted), samples)
        pieces = self._pieces(parts)
        mosaic = Mosaic.of([piece.like for piece in pieces], grid, samples)
        return mosaic.label(mosaic.filled(pieces))

    @property
    def _by_row(self) -> bool:
        """Whether each sample's result depends on no other."""
        return not any(bundle.has_steps for bundle in self.store.bundles)

    def _with_rows(self, parts: Parts) -> Parts:
        """The parts, with every row if a sample's result needs those of other groups."""
        every_row = not self._by_row and spans_time(parts.inputs, parts.members)
        return replace(parts, every_row=every_row)

    def _wanted(self, parts: Parts) -> Array:
        return np.asarray((self.store.failure < 0) & parts.has_samples())

    def _pieces(self, parts: Parts) -> list[Piece]:
        pieces, singles = list[Piece](), list[Piece]()

        def take(_: Array, piece: Piece) -> None:
            (pieces if piece.rows or len(piece.numbers) > 1 else singles).append(piece)
            if len(singles) == JOINED:
                pieces.append(joined(singles))
                singles.clear()

        together = None
        if self.formula is not None and not parts.every_row:
            together = functools.partial(applied_together, self.store, self.member, self.formula)
        alone = functools.partial(self._alone, parts.every_row)
        if (wanted := self._wanted(parts)).any():
            dispatch(parts, wanted=wanted, alone=alone, take=take, together=together)
        return pieces + singles

    def _alone(self, every_row: bool, sheet: GroupSheet) -> Piece:
        model = self.store.one(sheet.numbers.item())
        assert not isinstance(model, str)
        result = self.member(Model(model), **sheet.inputs)
        result = result.isel(sheet.rows) if every_row else result
        return replace(Piece.of(sheet.numbers.item(), result), rows=sheet.rows)

    def _lazily(self, parts: Parts, wanted: Array, samples: Interleaving) -> Any:
        few = parts.grid.size <= _FEW_GROUPS and not parts.members
        shown = wanted if few else [wanted[own[0]] for *_, own in self.store.among(wanted)]
        pieces = [self._alone(parts.every_row, parts.single(number)) for number in shown]
        mosaic = Mosaic.of([piece.like for piece in pieces], parts.grid, samples)
        if few and all(many.is_chunked(own) for piece in pieces for own in piece.values.values()):
            return mosaic.label(mosaic.composed(pieces))
        cuts = self._cuts(parts, mosaic)
        numbers = np.arange(parts.grid.size).reshape(parts.grid.shape)
        tasks, by_groups, slices = [], dict[Any, Any](), dict[Any, Any]()
        for window in itertools.product(*cuts.values()):
            box = dict(zip(cuts, window, strict=True))
            groups = tuple(box.get(dim, slice(None)) for dim in parts.grid.dims)
            if (key := repr(groups)) not in by_groups:
                by_groups[key] = replace(self, store=self.store.part(numbers[groups].ravel()))
            members = {
                name: replace(own, codes=own.codes[box.get(own.dim, slice(None))])
                for name, own in parts.members.items()
            }
            inputs = {role: _cut(slices, role, v, box) for role, v in parts.inputs.items()}
            tasks.append(
                (functools.partial(by_groups[key]._block, mosaic.within(box), members), inputs)
            )
        layouts = {}
        for name, slot in mosaic.slots.items():
            dims = (*mosaic.outer, *slot.dims)
            axes = [list(cuts).index(dim) if dim in cuts else None for dim in dims]
            layouts[name] = axes, mosaic.shape(name), slot.with_nan
        lengths = [[cut.stop - cut.start for cut in own] for own in cuts.values()]
        return mosaic.label(many.lazy_blocks(tasks, lengths, layouts))

    def _block(
        self, mosaic: Mosaic, members: Mapping[Any, Membership], inputs: Mapping[Any, Any]
    ) -> dict[Hashable, Array]:
        # The inputs are in the order of the grid already, and have been checked.
        parts = Parts(inputs=inputs, grid=mosaic.grid, members=members, absent={})
        with quiet():
            return mosaic.filled(self._pieces(self._with_rows(parts)), exact=False)

    def _cuts(self, parts: Parts, mosaic: Mosaic) -> dict[Hashable, list[slice]]:
        """The blocks along the groups' dimensions, and along the samples where that is safe."""
        lazy = [value for value in parts.inputs.values() if many.is_chunked(value)]
        chunks = _chunks_of(max(lazy, key=lambda value: value.nbytes))
        samples = []
        if self._by_row and list(parts.inputs) == ["x"]:
            model = self.store.bundles[0].first
            layouts = [model.x] if model.y is None else [model.x, model.y]
            others = {dim for own in layouts for item in own.fields for dim in item.dims}
            samples = [
                dim
                for dim in chunks
                if dim not in (*others, *model.components().indexes, *parts.whole)
                and all(dim in slot.dims for slot in mosaic.slots.values())
            ]
        # Along a dimension that the chunks lack, only the result grows with a block.
        dims = [*samples, *reversed(parts.whole)]
        lengths = {dim: chunks.get(dim, (1,) * mosaic.sizes[dim]) for dim in dims}
        shares = {dim: max(own) / mosaic.sizes[dim] for dim, own in lengths.items()}
        # The numbers that a block reads and makes. They grow as chunks are joined.
        read = sum(value.nbytes for value in lazy) / 8 * math.prod(shares.get(d, 1) for d in chunks)
        result = sum(math.prod(mosaic.shape(name)) for name in mosaic.slots)
        made = result * math.prod(shares.values())
        cuts = {}
        for dim, own in lengths.items():
            room = _BLOCK_VALUES / max(made, read * (dim in chunks), 1)
            count = int(np.clip(room, 1, len(own)))
            made, read = made * count, read * (count if dim in chunks else 1)
            ends = np.cumsum((0, *own)).tolist()
            cuts[dim] = [slice(*cut) for cut in itertools.pairwise([*ends[:-1:count], ends[-1]])]
        return cuts


def _chunks_of(value: Any) -> dict[Hashable, tuple[int, ...]]:
    if not isinstance(value, XARRAY):
        return dict.fromkeys(axes_of(value)[0], value.chunks[0])
    arrays = [array for array in variables_of(value).values() if array.chunks]
    return dict(max(arrays, key=lambda array: array.size).chunksizes) if arrays else {}


def _cut(known: dict[Any, Any], role: Any, value: Any, box: Mapping[Hashable, slice]) -> Any:
    """An input's part in a box. Boxes with the same part get one object, which is read once."""
    dims = value.dims if isinstance(value, XARRAY) else axes_of(value)[0] if role == "x" else ()
    own = {dim: cut for dim, cut in box.items() if dim in dims}
    if (key := (role, repr(own))) not in known:
        if isinstance(value, XARRAY):
            known[key] = value.isel(own)
        else:
            known[key] = value[tuple(own.values())] if own else value
    return known[key]
