"""The commands. Each checks all that it can before it starts workers or reads data."""

from __future__ import annotations

import dataclasses
import inspect
from argparse import Namespace
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any

import xarray as xr

from sdrx import engine, fitting
from sdrx.cli.files import Files, expand, pick
from sdrx.data import storage
from sdrx.data.statistics import Statistics
from sdrx.errors import InputError
from sdrx.model import Model, parameters_of
from sdrx.pipeline.options import Options
from sdrx.plugin import registry
from sdrx.plugin.method import option_fields

#: What `sdrx transform` can write, and the model's function for each.
RESULTS = {
    "scores": "transform",
    "prediction": "predict",
    "probability": "predict_proba",
    "interval": "predict_interval",
}
# The attribute by which a later `sdrx transform` knows that it may replace a file.
_MARK = "sdrx_result"


def fit(arguments: Namespace) -> None:
    """Fit a model to data or to saved statistics, and save it."""
    own = dict(arguments.options)
    names = [field.name for field in dataclasses.fields(Options)]
    options = {name: own.pop(name) for name in names if name in own}
    options["progress"] = arguments.progress
    Options(**options)
    method = registry.method(arguments.method, **own)
    storage.check_destination(arguments.output)
    paths, y_paths = expand(arguments.inputs), expand(arguments.y_from or [])
    if y_paths and not arguments.y:
        raise InputError("--y-from says where y is. Name its variable too, with -y.")
    with ExitStack() as stack:
        files = Files(stack, arguments.engine, arguments.chunks)
        parts = [files.open(path) for path in paths]
        if any("sdrx_format" in part.attrs for part in parts):
            inputs: dict[str, Any] = {"x": _statistics(paths, arguments)}
        else:
            inputs = _variables(files, parts, y_paths, arguments)
            if not arguments.y:
                Options(**options).check_response(method, None)
            stack.enter_context(_running(arguments))
        model = fitting.fit(**inputs, method=method, **options)
    model.save(arguments.output)


def transform(arguments: Namespace) -> None:
    """Write a saved model's scores or predictions for new data."""
    from sdrx.engine.batch import through_client

    model = fitting.load(arguments.model)
    if not isinstance(model, Model):
        raise InputError(f"{arguments.model} holds statistics. Make a model of them with sdrx fit.")
    options = {} if arguments.level is None else {"level": arguments.level}
    if options and arguments.result != "interval":
        raise InputError("--level goes with --result interval.")
    storage.check_destination(arguments.output, _MARK)
    with ExitStack() as stack:
        files = Files(stack, arguments.engine, arguments.chunks)
        parts = [files.open(path) for path in expand(arguments.inputs)]
        names = arguments.x or _predictors(model, parts)
        features = {dim for field in parameters_of(model).x.fields for dim in field.dims}
        used = [part[name] for part in parts for name in names if name in part.variables]
        samples = list({dim: None for array in used for dim in array.dims if dim not in features})
        x = pick(files.join(parts, arguments.dim or samples), names)
        if isinstance(x, xr.DataArray) and len(parameters_of(model).x.fields) > 1:
            x = x.to_dataset()
        stack.enter_context(engine.reporting("transform", arguments.progress))
        result = getattr(model, RESULTS[arguments.result])(x, **options)
        stack.enter_context(_running(arguments))
        dataset = _storable(result, arguments.result).assign_attrs(method=model.method)
        with through_client(dataset[arguments.result].data) as data:
            storage.write_dataset(
                dataset.copy(data={arguments.result: data}), arguments.output, _MARK
            )


def show(arguments: Namespace) -> None:
    """Print the summary of a saved model or statistics."""
    print(repr(fitting.load(arguments.path)))


def methods(arguments: Namespace) -> None:
    """List the installed methods, or describe one."""
    if arguments.name is None:
        print(repr(registry.methods()))
        return
    found = registry.installed().find(arguments.name)
    print(inspect.getdoc(found))
    for i, field in enumerate(option_fields(found)):
        default = "" if field.default is dataclasses.MISSING else f"  (default: {field.default!r})"
        print("\nOptions:\n" * (i == 0) + f"  --{field.name.replace('_', '-')}{default}")


def _running(arguments: Namespace) -> Any:
    from sdrx.engine.batch import running_on

    return running_on(arguments.scheduler, arguments.workers)


def _variables(
    files: Files, parts: list[xr.Dataset], y_paths: list[str], arguments: Namespace
) -> dict[str, Any]:
    """The arguments of `sdrx.fit` that come from the inputs."""
    dims = arguments.dim or []
    data = beside = files.join(parts, dims)
    if y_paths:
        beside = files.join([files.open(path) for path in y_paths], dims)
    found = {"dim": arguments.dim, "y": arguments.y and pick(beside, arguments.y)}
    taken = list(arguments.y or [])
    if not y_paths and (both := set(taken) & set(arguments.x or [])):
        raise InputError(f"{min(both)!r} is given as both -x and -y, so it would predict itself.")
    for role in ("sample_weight", "feature_weight"):
        if (name := getattr(arguments, role)) is not None:
            found[role] = pick(data if name in data.variables else beside, [name])
            taken.append(name)
    if arguments.x:
        return found | {"x": pick(data, arguments.x)}
    return found | {"x": data.drop_vars([name for name in taken if name in data.data_vars])}


def _statistics(paths: list[str], arguments: Namespace) -> Statistics:
    """The sum of saved statistics."""
    for name in ("x", "y", "dim", "sample_weight", "feature_weight"):
        if getattr(arguments, name):
            raise InputError(f"Saved statistics take no --{name.replace('_', '-')}. Leave it out.")
    loaded = [fitting.load(path) for path in paths]
    for path, item in zip(paths, loaded, strict=True):
        if not isinstance(item, Statistics):
            raise InputError(f"{path} is a model. Fit takes data or statistics.")
    added: Statistics = sum(loaded[1:], loaded[0])
    return added


def _predictors(model: Model, parts: list[xr.Dataset]) -> list[Hashable]:
    """The variables that the model was fitted on, or the inputs' only one."""
    names = [field.name for field in parameters_of(model).x.fields]
    present = list({name: None for part in parts for name in part.data_vars})
    if len(names) > 1 or any(names[0] in part.variables for part in parts):
        return names
    if names != [None] or len(present) != 1:
        raise InputError(f"Say with -x which of the variables {present} the model is to take.")
    return present


def _storable(result: xr.DataArray, name: str) -> xr.Dataset:
    """The result with its labels in memory, and with text in the form that both formats take."""
    if result.dtype.kind != "f":  # classes, with NaN where a sample has none
        result = result.compute()
        missing = result.isnull()
        if result.dtype.kind in "OSU" or missing.any():
            result = result.where(~missing, "").astype(str).astype(object)
    labels = {key: array.variable.compute() for key, array in result.coords.items()}
    labels = {key: v.astype(object) if v.dtype.kind in "SU" else v for key, v in labels.items()}
    dataset = xr.Dataset({name: result.variable}, labels, {_MARK: name})
    return dataset.drop_encoding()
