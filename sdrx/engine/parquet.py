"""Parquet files as a Dask DataFrame.

Dask's own reader holds about five copies of a partition while it reads. This one holds one.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask.dataframe import dispatch, utils
from dask.utils import natural_sort_key

from sdrx.engine.parcels import Parcel, deliver
from sdrx.errors import InputError

# Row groups are joined into partitions of up to this size. A larger one is a partition alone.
_PARTITION_BYTES = 2**26
# About so many values are decoded at once, so that they are copied while in a core's cache.
_DECODED = 2**17
_FORMAT = ds.ParquetFileFormat(default_fragment_scan_options={"pre_buffer": False})


def parquet_frame(paths: Sequence[str], system: Any) -> tuple[Any, list[str]]:
    """Files or folders here or on an fsspec `system`; and the columns that were pandas' index."""
    hive = ds.HivePartitioning.discover(infer_dictionary=True)
    files, schemas = [], {}
    for path in paths:
        found = ds.dataset(path, format=_FORMAT, filesystem=system, partitioning=hive)
        for file in sorted(found.get_fragments(), key=lambda file: natural_sort_key(file.path)):
            own = file.physical_schema
            keys = ds.get_partition_keys(file.partition_expression).keys() - set(own.names)
            folders = [field for field in found.schema if field.name in keys]
            schemas[file.path] = pa.schema(map(_as_read, [*own, *folders]))
            files.append(file)
    if not files:
        raise InputError(f"{paths[0]} holds neither Parquet files nor a Zarr store.")
    schema = _joint_schema(schemas)
    parcel = Parcel(functools.partial(_read, schema))

    def read(piece: Any, columns: list[str] | None = None) -> pd.DataFrame:
        """Being nested, this travels by value. Dask passes the `columns` that are needed."""
        return deliver(parcel, piece, columns)

    empty = utils.clear_known_categories(schema.empty_table().to_pandas())
    pieces = [piece for file in files for piece in _pieces(file, len(schema))]
    if not pieces:
        raise InputError(f"{paths[0]} has no rows.")
    frame = dd.from_map(read, pieces, meta=empty, enforce_metadata=False)
    index = (files[0].physical_schema.pandas_metadata or {}).get("index_columns", [])
    return frame, [name for name in index if name in schema.names]


def _as_read(field: Any) -> Any:
    """A column with a type that NumPy has."""
    if pa.types.is_decimal(field.type):
        return field.with_type(pa.float64())
    return field.with_type(pa.timestamp("us")) if pa.types.is_date(field.type) else field


def _joint_schema(schemas: dict[str, Any]) -> Any:
    """One type for each column, less those in which pandas saved mere row numbers."""
    kept = {
        path: pa.schema(field for field in schema if not field.name.startswith("__index_level_"))
        for path, schema in schemas.items()
    }
    first, ours = next(iter(kept.items()))
    for path, schema in kept.items():
        if odd := set(ours.names) ^ set(schema.names):
            raise InputError(
                f"Only one of {first} and {path} has the column {min(odd)!r}. Tables must have "
                "the same columns."
            )
    return pa.unify_schemas(list(kept.values()), promote_options="permissive")


def _pieces(file: Any, width: int) -> Iterator[tuple[Any, int]]:
    """Runs of a file's row groups, each with its number of rows."""
    run: list[int] = []
    rows = 0
    for group in file.row_groups:
        if rows and 8 * width * (rows + group.num_rows) > _PARTITION_BYTES:
            yield file.subset(row_group_ids=run), rows
            run, rows = [], 0
        run, rows = [*run, group.id], rows + group.num_rows
    if rows:
        yield file.subset(row_group_ids=run), rows


def _read(schema: Any, piece: tuple[Any, int], columns: list[str] | None) -> pd.DataFrame:
    """A partition, with its floats decoded into one block, a few columns at a time."""
    (fragment, rows), columns = piece, schema.names if columns is None else columns
    types = {name: schema.field(name).type for name in columns}
    widest = pa.float64() if pa.float64() in types.values() else pa.float32()
    floats = [name for name in columns if types[name] == widest]
    block, step = np.empty((len(floats), rows), widest.to_pandas_dtype()), _DECODED // rows + 1
    with fragment.open() as source:
        file = pq.ParquetFile(source, metadata=fragment.metadata, pre_buffer=False)
        groups = [group.id for group in fragment.row_groups]
        for start in range(0, len(floats), step):
            some = file.read_row_groups(groups, floats[start : start + step], use_threads=False)
            for i, name in enumerate(floats[start : start + step], start):
                block[i] = some[name].cast(widest, safe=False).to_numpy()
    frame = pd.DataFrame(block.T, columns=floats, copy=False)
    if others := [name for name in columns if types[name] != widest]:
        rest = fragment.to_table(schema, columns=others, use_threads=False).to_pandas()
        frame = pd.concat([frame, rest], axis=1)[columns]
    return frame


def indexed(frame: Any, columns: list[Hashable]) -> Any:
    """The frame with these columns as its index. Unlike with `set_index`, no row moves."""
    empty = dispatch.make_meta(frame).set_index(columns)
    return frame.map_partitions(
        pd.DataFrame.set_index, columns, required_columns=columns, meta=empty
    )
