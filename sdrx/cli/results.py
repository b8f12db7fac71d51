"""Writes results as NetCDF or Zarr with their dimensions, or as a table with a row per sample."""

from __future__ import annotations

import codecs
import io
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx.cli.cells import FORMULA
from sdrx.cli.files import kind_by_name
from sdrx.data import storage
from sdrx.data.labelled import SAMPLE
from sdrx.data.places import Place
from sdrx.data.portable import plain_values, portable
from sdrx.errors import InputError

# The attribute by which a later command knows that it may replace a file.
_MARK = "sdrx_result"
# A CSV file has no attributes, so an earlier output is known by how it is written: every name is
# in quotes, and the last ones are those of results.
_OUR_HEADER = re.compile(
    r'("([^"]|"")*",)*"(score|prediction|probability|interval)(_([^"]|"")*)?"\n'
)
# The cells of a table that are turned into text or Arrow at once.
_CELLS = 2**21


def check_destination(path: str) -> Place:
    """The place, unless writing there would destroy anything but an earlier result."""
    if (kind := kind_by_name(path)) == "grid":
        return storage.check_destination(path, _MARK)
    place = Place.of(path)
    place.check_replaceable(_is_our_csv if kind == "CSV" else _is_our_parquet)
    return place


def write(results: xr.Dataset, samples: Sequence[Hashable], path: str) -> None:
    """Write arrays that all lie along `samples`. A lazy one must come alone."""
    if pd.RangeIndex(results.sizes.get(SAMPLE, 0)).equals(results.indexes.get(SAMPLE)):
        results = results.drop_vars(SAMPLE)  # the rows had no labels
    if (kind := kind_by_name(path)) == "grid":
        _write_grid(results, path)
        return
    with check_destination(path).replaced() as fresh:
        frames = _frames(results, samples)
        if kind == "CSV":
            _write_csv(frames, fresh, path)
        else:
            _write_parquet(frames, fresh)


def _write_grid(results: xr.Dataset, path: str) -> None:
    from sdrx.engine.batch import through_client

    first = next(iter(results.data_vars))
    for name, array in results.data_vars.items():
        if array.dtype.kind not in "fiu":  # classes, with NaN where a sample has none
            results[name] = array.compute()
    labels = {
        key: array.variable.compute() for key, array in results.coords.items() if array.chunks
    }
    results = portable(results.assign_coords(labels)).assign_attrs({_MARK: first})
    # Zarr has no stable type for text of a fixed width.
    for name, variable in results.variables.items():
        if variable.dtype.kind in "SU":
            results[name] = variable.astype(object)
    with through_client(results[first].data) as data:
        results[first] = results[first].variable.copy(data=data)
        storage.write_dataset(results.drop_encoding(), path, _MARK)


def _frames(results: xr.Dataset, samples: Sequence[Hashable]) -> Iterator[pd.DataFrame]:
    """The table, some rows at a time: the samples' labels, and then each result's columns."""
    from sdrx.engine.batch import slabs

    if not samples:
        results, samples = results.expand_dims(SAMPLE), [SAMPLE]
    results = results.transpose(*samples, ...)
    for slab in slabs(results, samples[0]):
        length = slab.sizes[samples[0]]
        step = max(1, _CELLS * length // max(1, sum(array.size for array in slab.values())))
        for start in range(0, max(1, length), step):
            rows = slab.isel({samples[0]: slice(start, start + step)})
            columns = [*_labels(rows, samples), *_values(rows, samples)]
            names = pd.Index([name for name, _ in columns])
            if not names.is_unique:
                raise InputError(
                    f"The table would have two columns called {names[names.duplicated()][0]!r}. "
                    "Write NetCDF instead, or rename that label."
                )
            yield pd.DataFrame(dict(columns))


def _labels(rows: xr.Dataset, samples: Sequence[Hashable]) -> Iterator[tuple[str, Any]]:
    sizes = {dim: rows.sizes[dim] for dim in samples}
    for name, label in rows.coords.items():
        stacked = name in rows.dims and isinstance(rows.indexes.get(name), pd.MultiIndex)
        if set(label.dims) <= set(samples) and not stacked:
            plain = xr.Variable(label.dims, plain_values(label.variable.compute()))
            values = plain.set_dims(sizes).values.ravel()
            if isinstance(label.dtype, pd.DatetimeTZDtype):
                values = pd.to_datetime(values, utc=True).tz_convert(label.dtype.tz)
            yield str(name), values.astype(str) if values.dtype.kind in "OS" else values


def _values(rows: xr.Dataset, samples: Sequence[Hashable]) -> Iterator[tuple[str, Any]]:
    """A column for each cell of a result's other dimensions, such as `probability_wet`."""
    for name, array in rows.data_vars.items():
        across = [array[dim].values.tolist() for dim in array.dims if dim not in samples]
        matrix = array.values.reshape(-1, int(np.prod([len(labels) for labels in across])))
        stem = "score" if name == "scores" else name
        for cell, values in zip(itertools.product(*across), matrix.T, strict=True):
            classes = values.dtype.kind == "O"
            yield "_".join(map(str, [stem, *cell])), _classes(values, array) if classes else values


def _classes(values: Any, array: xr.DataArray) -> Any:
    """Classes with a type that allows missing ones, and is the same in every part of the table."""
    levels = array.encoding.get("levels", values[pd.notna(values)])
    return pd.array(values, pd.array(list(levels)).dtype)


def _write_parquet(frames: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = pa.Table.from_pandas(next(frames), preserve_index=False)
    schema = first.schema.with_metadata({_MARK: ""})
    with pq.ParquetWriter(path, schema) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))


def _is_our_parquet(place: Place) -> bool:
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(place.path, filesystem=place.system)
    except (OSError, ValueError):
        return False
    # pandas adds metadata of its own to a table that it has edited.
    return set(schema.metadata or ()) == {_MARK.encode()}


def _write_csv(frames: Iterator[pd.DataFrame], path: Path, name: str) -> None:
    import fsspec.utils
    import pyarrow as pa
    import pyarrow.csv

    separator = "\t" if ".tsv" in name.lower() else ","
    compression = fsspec.utils.infer_compression(name)
    with fsspec.filesystem("file").open(str(path), "wb", compression=compression) as file:
        for count, frame in enumerate(frames):
            frame = frame.apply(_for_a_spreadsheet).set_axis(
                _inert(pd.Series(frame.columns)), axis=1
            )
            options = pyarrow.csv.WriteOptions(include_header=not count, delimiter=separator)
            table = pa.Table.from_pandas(frame, preserve_index=False)
            pyarrow.csv.write_csv(table, text := io.BytesIO(), options)
            # Without this mark, Excel does not take the text for UTF-8.
            marked = not count and not text.getvalue().isascii()
            file.write(codecs.BOM_UTF8 * marked + text.getvalue())


def _for_a_spreadsheet(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biuf":
        return column
    return _inert(column.astype(str).mask(column.isna()))


def _inert(text: pd.Series) -> pd.Series:
    """Text that a spreadsheet will not run as a formula. A number such as -1 is none."""
    text = text.astype("string[pyarrow]")
    active = text.str.match(f"'?({FORMULA})") & ~text.str.fullmatch(r"-[0-9]+(\.[0-9]+)?")
    return text.mask(active.fillna(False), "'" + text)


def _is_our_csv(place: Place) -> bool:
    if place.is_folder():
        return False
    try:
        with place.system.open(place.path, compression="infer") as file:
            header = file.readline().decode("utf-8-sig")
    except (OSError, ValueError, EOFError):
        return False
    return bool(_OUR_HEADER.fullmatch(header.replace('"\t"', '","')))
