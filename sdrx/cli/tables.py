"""CSV files as one pandas table, and Parquet files as one that Dask reads chunk by chunk."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from sdrx.cli import cells, delimited
from sdrx.data.places import Place
from sdrx.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What a command will do with the columns of a table."""

    #: The predictors, responses and weights that have been named.
    values: Collection[Hashable]
    #: Whether all the other columns are needed too.
    everything: bool = False
    #: Names that put rows in groups, such as "site" or "date.year".
    groups: Collection[str] = ()
    #: The same for `--by`, whose columns the library finds for itself.
    by: Collection[str] = ()
    index: Sequence[str] = ()
    drop: Collection[str] = ()
    categorical: Collection[str] = ()
    #: Those in which a model knows only text, even if a new file has only digits there.
    text: Collection[Hashable] = ()

    @property
    def named(self) -> set[Hashable]:
        groups = [*self.groups, *self.by]
        stems = (name.rpartition(".")[0] or name for name in groups)
        return {*self.values, *groups, *stems, *self.index, *self.drop, *self.categorical}

    def labels(self, columns: Collection[Hashable]) -> list[Hashable]:
        """The columns that label the rows, whatever they hold."""
        usual = [name for name in columns if str(name).lower() in ("", "date")]
        found = [name for name in self.index if name in columns]
        return list(dict.fromkeys(found + [name for name in usual if name not in self.values]))

    def used(self, columns: Collection[Hashable]) -> set[Hashable]:
        return set(columns) if self.everything else {*self.named, *self.labels(columns)}


def group_column(name: str) -> str:
    """The column that is added for groups, since their own may be a predictor or a label."""
    return f"groups by {name}"


def read_csv(
    paths: Sequence[str], wanted: Wanted, spelling: delimited.Spelling
) -> tuple[pd.DataFrame, list[Hashable]]:
    """The wanted columns of the files' rows, in order; and the names of all."""
    sheet = cells.joined([_respelled(delimited.read(path, spelling), wanted) for path in paths])
    columns = list(sheet.text.columns)
    table = cells.typed(
        sheet.each(lambda part: part.drop(columns=list(wanted.drop), errors="ignore")),
        spelling,
        used=wanted.used(columns),
        labels=wanted.labels(columns),
        categorical=wanted.categorical,
        text=wanted.text,
    )
    return _labelled(table, wanted), columns


def read_parquet(paths: Sequence[str], wanted: Wanted) -> tuple[Any, list[Hashable]]:
    """As `read_csv`, but nothing is read yet."""
    from sdrx.engine.parquet import parquet_frame

    places = [Place.of(path) for path in paths]
    try:
        system = None if places[0].local else places[0].system
        table, index = parquet_frame([place.path for place in places], system)
    except InputError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot open {paths[0]} as Parquet: {error}") from error
    columns = list(table.columns)
    saved = [name for name in index if name not in {*wanted.values, *wanted.drop}]
    wanted = replace(wanted, index=[*wanted.index, *saved])
    used = {*wanted.used(columns), *_dated(table)} - set(wanted.drop)
    return _labelled(table[[name for name in columns if name in used]], wanted), columns


def _respelled(sheet: delimited.Sheet, wanted: Wanted) -> delimited.Sheet:
    """The sheet with the names that were asked for, where its own differ only in their case."""
    columns = sheet.text.columns
    absent = {str(name).casefold(): name for name in wanted.named if name not in columns}
    repeated = columns.str.casefold().duplicated(keep=False)
    exact = repeated | columns.isin(wanted.named)
    names = [
        name if keep else absent.get(name.casefold(), name)
        for name, keep in zip(columns, exact, strict=True)
    ]
    return sheet.each(lambda part: part.set_axis(names, axis=1))


def _dated(table: Any) -> list[Hashable]:
    return [name for name, dtype in table.dtypes.items() if dtype.kind == "M"]


def _labelled(table: Any, wanted: Wanted) -> Any:
    """The table with its labels and dates as the index, so that they are not predictors."""
    columns = table.columns
    labels = list(dict.fromkeys([*wanted.labels(columns), *_dated(table)]))
    if both := [name for name in labels if name in wanted.values]:
        raise InputError(
            f"The column {both[0]!r} labels the rows, as dates and --index do, so it cannot be a "
            "predictor, a response or a weight too."
        )
    for name in wanted.groups:
        stem, _, part = (name, "", "") if name in columns else name.rpartition(".")
        if stem in _dated(table) and hasattr(table[stem].dt, part):
            table = table.assign(**{group_column(name): getattr(table[stem].dt, part)})
        elif name in columns:
            table = table.assign(**{group_column(name): table[name]})
    if types := {name: "category" for name in wanted.categorical if name in columns}:
        table = table.astype(types)
    if not labels:
        return table
    if isinstance(table, pd.DataFrame):
        return table.set_index(labels).rename_axis([name or "row" for name in labels])
    from sdrx.engine.parquet import indexed

    return indexed(table, labels)


def paired(y: Any, x: Any) -> Any:
    """A table of y from another file, with only the labels by which it can be paired with x."""
    import pyarrow as pa

    ours = _label_names(y)
    theirs = _label_names(x) if hasattr(x, "columns") else ours
    y = y if isinstance(y, pd.DataFrame | pd.Series) else y.compute()
    if not (ours and theirs):  # by position, so that the lengths must agree
        return pa.Table.from_pandas(pd.DataFrame(y), preserve_index=False)
    shared = [name for name in theirs if name in ours]
    if len(ours) == len(theirs) in (1, len(shared)):
        return y
    if shared:
        y = y.droplevel([name for name in ours if name not in shared])
    if not shared or not y.index.is_unique:
        raise InputError(
            f"The rows of x are labelled by {theirs} and those of y by {ours}, which do not pair "
            "them one to one. Name columns that do, and that both files have, with --index."
        )
    index = x.index if isinstance(x, pd.DataFrame) else x.index.compute()
    y = y.reorder_levels(shared) if len(shared) > 1 else y
    return y.reindex(index.droplevel([name for name in theirs if name not in shared])).set_axis(
        index
    )


def _label_names(table: Any) -> list[Hashable]:
    empty = table if isinstance(table, pd.DataFrame | pd.Series) else table.head(0)
    return [name for name in empty.index.names if name is not None]
