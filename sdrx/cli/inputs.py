"""Opens a command's inputs, and gives each variable its role."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any

import xarray as xr

from sdrx.cli import grids, tables
from sdrx.cli.delimited import Spelling
from sdrx.cli.files import kind_of
from sdrx.cli.joining import join
from sdrx.data.layout import Layout
from sdrx.engine import is_lazy
from sdrx.errors import InputError, unknown

#: The arguments that name one variable each, which is then no predictor.
WEIGHTS = ("sample_weight", "repeats", "feature_weight", "response_weight")
# Those that may name a label by which samples belong together.
_GROUPS = ("blocks", "folds")


@dataclass(frozen=True, kw_only=True)
class Source:
    """A Dataset or a table, and all the names in its files."""

    data: Any
    names: Collection[Hashable]

    @property
    def is_table(self) -> bool:
        return not isinstance(self.data, xr.Dataset)

    def check(self, names: Sequence[Hashable]) -> None:
        for name in names:
            if name not in self.names:
                raise unknown("column" if self.is_table else "variable", name, self.names)

    def pick(self, names: Sequence[Hashable]) -> Any:
        """One variable alone, or several together."""
        self.check(names)
        return self.data[names[0]] if len(names) == 1 else self.data[list(names)]

    def groups(self, name: str) -> Any:
        """The labels that a name such as "site" or "time.year" stands for, or None."""
        try:
            return self.data[tables.group_column(name) if self.is_table else name]
        except (KeyError, AttributeError, TypeError):
            return None


@dataclass
class Inputs:
    """Opens files as a command's arguments say, and closes them with `stack`."""

    arguments: Namespace
    stack: ExitStack

    def grids(self, paths: Sequence[str]) -> list[xr.Dataset]:
        """The files as Datasets, or none if they are tables."""
        engine = self.arguments.engine
        if engine is None and kind_of(paths) != "grid":
            return []
        return [grids.open_grid(path, engine, self.stack) for path in paths]

    def joined(self, parts: Sequence[xr.Dataset], samples: Sequence[Hashable]) -> Source:
        """The Datasets as one. A single file is left for the library to read in pieces."""
        arguments = self.arguments
        names = {name: None for part in parts for name in part.variables}
        parts = [part.drop_vars(arguments.drop, errors="ignore") for part in parts]
        if len(parts) > 1 or arguments.chunks or arguments.scheduler or arguments.workers:
            parts = [grids.chunked(part, arguments.chunks or {}) for part in parts]
        return Source(data=parts[0] if len(parts) == 1 else join(parts, samples), names=names)

    def table(self, paths: Sequence[str], **roles: Any) -> Source:
        arguments = self.arguments
        wanted = tables.Wanted(
            index=arguments.index, drop=arguments.drop, categorical=arguments.categorical, **roles
        )
        if kind_of(paths) == "Parquet":
            data, names = tables.read_parquet(paths, wanted)
        else:
            spelling = Spelling(**{f.name: getattr(arguments, f.name) for f in fields(Spelling)})
            data, names = tables.read_csv(paths, wanted, spelling)
        return Source(data=data, names=names)

    def check_used(self, *sources: Source) -> None:
        """Refuse an argument that names nothing in the inputs, and so would have no effect."""
        arguments = self.arguments
        columns = {name for source in sources if source.is_table for name in source.names}
        for flag in ("index", "categorical"):
            if getattr(arguments, flag) and not columns:
                raise InputError(f"--{flag} is for the columns of CSV and Parquet. Leave it out.")
            for name in set(getattr(arguments, flag)) - columns:
                raise unknown(f"column in --{flag}", name, columns)
        names = {name for source in sources for name in source.names}
        for name in set(arguments.drop) - names:
            raise unknown("name in --drop", name, names)
        dims = {dim for source in sources if not source.is_table for dim in source.data.dims}
        for dim in set(arguments.chunks or ()) - dims:
            raise unknown("dimension in --chunks", dim, dims)

    def for_fitting(
        self, paths: Sequence[str], parts: Sequence[xr.Dataset], y_paths: Sequence[str]
    ) -> dict[str, Any]:
        """The arguments of `sdrx.fit` that come from the inputs. `parts` are their `grids`."""
        arguments, given = self.arguments, vars(self.arguments)
        x_names, y_names = arguments.x or [], arguments.y or []
        weights = {role: given[role] for role in WEIGHTS if given[role] is not None}
        groups = {role: given[role] for role in _GROUPS if _is_name(role, given.get(role))}
        beside_x = [*weights.values(), *arguments.given, *([] if y_paths else y_names)]
        _check_roles(x_names, y_names, y_paths, [*x_names, *y_names, *beside_x], arguments.drop)

        def opened(paths: Sequence[str], parts: Sequence[xr.Dataset], **roles: Any) -> Source:
            if parts:
                return self.joined(parts, arguments.dim or [])
            return self.table(paths, groups=list(groups.values()), by=arguments.by, **roles)

        x = y = opened(paths, parts, values=[*x_names, *beside_x], everything=not x_names)
        if y_paths:
            y = opened(y_paths, self.grids(y_paths), values=[*y_names, *beside_x])
        self.check_used(x, y)

        def from_y(values: Any) -> Any:
            return tables.paired(values, x.data) if y.is_table and y is not x else values

        def side(names: Sequence[Hashable]) -> Any:
            return x.pick(names) if names[0] in x.names or y is x else from_y(y.pick(names))

        found = {role: side([name]) for role, name in weights.items()}
        found["y"] = from_y(y.pick(y_names)) if y_names else None
        found["given"] = side(arguments.given) if arguments.given else None
        for role, name in groups.items():
            if (labels := x.groups(name)) is None and (labels := y.groups(name)) is None:
                raise unknown(f"name in --{role}", name, x.names)
            found[role] = labels if x.groups(name) is not None else from_y(labels)
        taken = [
            *beside_x,
            *arguments.by,
            *groups.values(),
            *map(tables.group_column, groups.values()),
        ]
        if x.is_table:
            x.check(x_names)
            columns = x_names or [name for name in x.data.columns if name not in taken]
            return _grouped(found | {"x": x.data[columns]}, x, arguments.by)
        found["dim"] = arguments.dim or _dated_dimension(x.data, found["y"])
        samples = found["dim"] or getattr(found["y"], "dims", ())
        found["x"] = x.pick(x_names) if x_names else _predictors(x.data, taken, samples)
        return _grouped(found, x, arguments.by)

    def for_model(self, paths: Sequence[str], layout: Layout, by: Sequence[str]) -> Any:
        """New data for a model whose features have this layout, and whose groups these names."""
        arguments = self.arguments
        if not (parts := self.grids(paths)):
            names = arguments.x or _columns(layout)
            text = [f.name for f in layout.fields if f.levels is not None and _is_text(f.levels)]
            values = [*map(str, names)]
            source = self.table(paths, values=values, everything=not names, text=text, by=by)
            self.check_used(source)
            source.check(arguments.x or [])
            table = source.data
            # A header is text, even where the model knew its columns by numbers.
            spelled = {str(name): name for name in names if name != str(name)}
            table = table.rename(columns=spelled) if spelled else table
            return _grouped({"x": table[arguments.x] if arguments.x else table}, source, by)["x"]
        names = arguments.x or _variables(layout, parts)
        features = {dim for field in layout.fields for dim in field.dims}
        used = [part[name] for part in parts for name in names if name in part.variables]
        samples = list({dim: None for array in used for dim in array.dims if dim not in features})
        source = self.joined(parts, arguments.dim or samples)
        self.check_used(source)
        x = source.pick(names)
        x = x.to_dataset() if isinstance(x, xr.DataArray) and len(layout.fields) > 1 else x
        return _grouped({"x": x}, source, by)["x"]


def _grouped(data: dict[str, Any], source: Source, by: Sequence[str]) -> dict[str, Any]:
    """The data with `by`, and with the variables that it names in x. A table is then read whole."""
    if not by:
        return data
    if not source.is_table:
        labels = {name: source.data[name].compute() for name in by if name in source.data.data_vars}
        return data | {"x": data["x"].assign_coords(labels), "by": list(by)}
    labels = {name: source.data[name] for name in by if name in source.data.columns}
    data = data | {"x": data["x"].assign(**labels), "by": list(by)}
    return {role: own.compute() if is_lazy(own) else own for role, own in data.items()}


def _is_name(role: str, value: object) -> bool:
    return isinstance(value, str) and (role, value) != ("folds", "loo")


def _is_text(levels: Any) -> bool:
    return all(isinstance(level, str) for level in levels)


def _check_roles(
    x: Sequence[str],
    y: Sequence[str],
    y_paths: Sequence[str],
    used: Sequence[str],
    drop: Sequence[str],
) -> None:
    if y_paths and not y:
        raise InputError("--y-from says where y is. Name its variable too, with -y.")
    if not y_paths and (both := set(x) & set(y)):
        raise InputError(f"{min(both)!r} is given as both -x and -y, so it would predict itself.")
    if both := set(used) & set(drop):
        raise InputError(f"{min(both)!r} is given a role, and is in --drop too. Leave out one.")


def _dated_dimension(x: xr.Dataset, y: Any) -> list[Hashable] | None:
    """The one dimension of dates, along which a table of y with dates can only lie."""
    dates = [dim for dim in x.indexes if hasattr(x[dim], "dt")]
    dated = hasattr(y, "iloc") and y.index.dtype.kind == "M"
    return dates if dated and len(dates) == 1 else None


def _predictors(x: xr.Dataset, taken: Collection[Hashable], samples: Collection[Hashable]) -> Any:
    """All the variables without another role, but for dates and static ones such as cell area."""
    x = x.drop_vars([name for name in x.data_vars if name in taken or hasattr(x[name], "dt")])
    static = [name for name, array in x.data_vars.items() if set(array.dims).isdisjoint(samples)]
    return x if len(static) == len(x.data_vars) else x.drop_vars(static)


def _columns(layout: Layout) -> list[Hashable]:
    """The columns that a model needs, or none if it knows them only by position."""
    if layout.several or not layout.dims:
        return [field.name for field in layout.fields if field.name is not None]
    return list(layout.coords.indexes.get(layout.dims[0], ()))


def _variables(layout: Layout, parts: Sequence[xr.Dataset]) -> list[Hashable]:
    """The variables that a model was fitted on, or the inputs' only one."""
    names = [field.name for field in layout.fields]
    present = list({name: None for part in parts for name in part.data_vars})
    if len(names) > 1 or any(names[0] in part.variables for part in parts):
        return names
    if names == [None] and (columns := _columns(layout)) and set(columns) <= set(present):
        return columns
    if names != [None] or len(present) != 1:
        raise InputError(f"Say with -x which of the variables {present} the model is to take.")
    return present
