"""Tables of any library, as pandas or Dask frames; and their columns, as arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.numerics import Array

# The name of an index that only numbers the rows, because their table had no labels.
_UNLABELLED = "(row number)"
_NATIVE = (np.ndarray, xr.DataArray, xr.Dataset, pd.DataFrame, pd.Series, str, list, type(None))


def converted(obj: Any) -> Any:
    """A frame or column of Polars, Arrow and the like as that of pandas. All else is unchanged."""
    if isinstance(obj, _NATIVE) or engine.is_lazy(obj):
        return obj
    import narwhals.stable.v2 as nw

    table = nw.from_native(obj, pass_through=True, allow_series=True)
    if table is obj:
        return obj
    labelled = nw.maybe_get_index(table) is not None
    table = (table.collect() if isinstance(table, nw.LazyFrame) else table).to_pandas()
    if isinstance(table, pd.Series) and table.name == "":
        table.name = None
    return table if labelled else table.rename_axis(_UNLABELLED)


def is_table(obj: Any) -> bool:
    """Whether this is a DataFrame or a Series, of pandas or Dask."""
    return isinstance(obj, pd.DataFrame | pd.Series) or hasattr(obj, "to_dask_array")


def is_frame(obj: Any) -> bool:
    return is_table(obj) and obj.ndim == 2


@dataclass(frozen=True, kw_only=True)
class Column:
    """The values of one column: a pandas array, or a Dask array."""

    values: Any
    dtype: Any
    #: For a Dask frame, gives the same values without reading the other columns.
    alone: Callable[[], Any] | None = None


def measured_together(x: Any, y: Any) -> Sequence[Any]:
    """For x and y, their `Partitions` if both are columns of one Dask frame."""
    if not all(engine.is_lazy(table) and is_table(table) for table in (x, y)):
        return None, None
    from sdrx.engine.frames import Partitions, of_one_table

    frames = [table if table.ndim == 2 else table.to_frame() for table in (x, y)]
    if not (of_one_table(frames) and all(len(frame.columns) for frame in frames)):
        return None, None
    return Partitions.of(frames, keep=[False, True])


class Columns:
    """A table's row labels and values. Those of a Dask table stay lazy."""

    def __init__(self, table: Any, keep: bool = False, measured: Any = None) -> None:
        """With `keep`, a single short column is brought into memory. It may be `measured`."""
        self._table, self._partitions = table, None
        #: The row labels, or None if rows have only their positions.
        self.index: pd.Index | None
        if not engine.is_lazy(table):
            self.index = None if table.index.name == _UNLABELLED else table.index
            return
        from sdrx.engine.frames import Partitions

        self._table = table if table.ndim == 2 else table.to_frame()
        self._partitions = measured or Partitions.of([self._table], [keep])[0]
        first, *rest = indexes = self._partitions.indexes
        # Readers of files number the rows of each partition from 0.
        self.index = None if all(map(is_default, indexes)) else first.append(rest)
        if self._partitions.kept is not None:
            self._table, self._partitions = self._partitions.kept, None

    def matrix(self, dtype: Any, alike: bool) -> Any:
        """All the columns side by side, with NaN for missing. They may be `alike` in that dtype."""
        if alike and self._partitions is None:
            return self._table.to_numpy()
        convert = functools.partial(_matrix, dtype)
        if self._partitions is None:
            return convert(self._table)
        from sdrx.engine.frames import each_chunk

        return each_chunk(convert, self._partitions.chunks(), dtype, len(self._table.columns))

    def each(self) -> list[Column]:
        if self._partitions is None:
            series = [self._table] if self._table.ndim == 1 else [c for _, c in self._table.items()]
            return [Column(values=column.array, dtype=column.dtype) for column in series]
        shared = self._partitions.chunks()
        return [
            Column(
                values=_lazy_column(shared, name, dtype),
                dtype=dtype,
                alone=functools.partial(self._alone, name, dtype),
            )
            for name, dtype in self._table.dtypes.items()
        ]

    def _alone(self, name: Hashable, dtype: Any) -> Any:
        assert self._partitions is not None
        return _lazy_column(self._partitions.chunks([name]), name, dtype)


def is_default(index: pd.Index) -> bool:
    """Whether this is the index that pandas gives to rows that have no labels."""
    unnamed = index.nlevels == 1 and index.name is None
    return unnamed and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def _matrix(dtype: Any, frame: pd.DataFrame) -> Array:
    plain = all(isinstance(own, np.dtype) and own.kind != "O" for own in set(frame.dtypes))
    return np.asarray(frame.to_numpy(dtype) if plain else frame.to_numpy(dtype, na_value=np.nan))


def _lazy_column(chunks: Any, name: Hashable, dtype: Any) -> Any:
    """Integers become floats and booleans objects, since any partition may have missing ones."""
    from sdrx.engine.frames import each_chunk

    stored: Any = {"i": float, "u": float, "f": dtype.type, "b": object, "U": object}
    stored = stored.get(dtype.kind, dtype.kind)
    return each_chunk(functools.partial(_column, name, stored), chunks, stored)


def _column(name: Hashable, dtype: Any, frame: pd.DataFrame) -> Array:
    return np.asarray(frame[name].to_numpy(dtype, na_value=np.nan))
