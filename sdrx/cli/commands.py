"""The commands. Each checks all that it can before it starts workers or reads data."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from contextlib import ExitStack
from typing import Any

import xarray as xr

from sdrx import engine, fitting
from sdrx.cli import results
from sdrx.cli.describing import describe
from sdrx.cli.files import check_apart, expand, kind_by_name
from sdrx.cli.inputs import WEIGHTS, Inputs
from sdrx.data import storage
from sdrx.data.statistics import Statistics
from sdrx.errors import InputError, printable
from sdrx.model import Model, parameters_of
from sdrx.model.grouped import inputs_to
from sdrx.model.report import Section, column, tabulate
from sdrx.pipeline.arguments import parse
from sdrx.plugin import registry
from sdrx.plugin.method import DEFAULT_METHOD

#: What `sdrx transform` can write, and the model's function for each.
RESULTS = {
    "scores": "transform",
    "prediction": "predict",
    "probability": "predict_proba",
    "interval": "predict_interval",
}
# `sdrx cv` prints at most so many scores.
_LISTED = 1000
# The arguments that mean nothing once the rows have been summed.
_ABOUT_ROWS = ("x", "y", "y_from", "dim", "given", "drop", "blocks", "by", "align", "classes")


def fit(arguments: Namespace) -> None:
    """Fit a model to data or to saved statistics, and save it."""
    options = _fit_options(arguments)
    chosen, parsed = parse([arguments.method], options)
    if kind_by_name(arguments.output) != "grid":
        raise InputError("A model is not a table. Give it a name that ends in .nc or .zarr.")
    paths, y_paths = _paths(arguments)
    storage.check_destination(arguments.output)
    with ExitStack() as stack:
        inputs = Inputs(arguments, stack)
        parts = inputs.grids(paths)
        if _saved_by_sdrx(parts):
            data: dict[str, Any] = {"x": _statistics(paths, arguments)}
        else:
            data = inputs.for_fitting(paths, parts, y_paths)
            if not arguments.y:
                parsed.check_response(next(iter(chosen.values())), None)
            stack.enter_context(_running(arguments))
        model = fitting.fit(**options | data, method=arguments.method)
    model.save(arguments.output)


def cv(arguments: Namespace) -> None:
    """Score methods on samples that they were not fitted to, and write those predictions."""
    from sdrx.inference.validation import cross_validate

    options = _fit_options(arguments)
    counts = options.pop("n_components", None)
    arguments.method = arguments.method or [DEFAULT_METHOD]
    parse(arguments.method, options)
    options |= {name: getattr(arguments, name) for name in ("folds", "gap", "metric")}
    paths, y_paths = _paths(arguments)
    if arguments.output:
        results.check_destination(arguments.output)
    with ExitStack() as stack:
        inputs = Inputs(arguments, stack)
        parts = inputs.grids(paths)
        if _saved_by_sdrx(parts):
            raise InputError("sdrx cv holds rows out, so it takes data and not what sdrx saved.")
        data = inputs.for_fitting(paths, parts, y_paths)
        stack.enter_context(_running(arguments))
        found = cross_validate(
            **options | data,
            method=arguments.method,
            n_components=counts,
            predictions=bool(arguments.output),
        )
        if arguments.output:
            _write_held_out(found, data["y"], arguments.output)
    _show(_scores(found))


def transform(arguments: Namespace) -> None:
    """Write a saved model's scores for new data."""
    model = fitting.load(arguments.model)
    if isinstance(model, Statistics):
        raise InputError(f"{arguments.model} holds statistics. Make a model of them with sdrx fit.")
    options = {}
    for name, wanted in {"level": "interval", "edges": "probability"}.items():
        if (value := getattr(arguments, name)) is not None:
            if arguments.result != wanted:
                raise InputError(f"--{name} goes with --result {wanted}.")
            options[name] = value
    paths = expand(arguments.inputs)
    fitted, by = (parameters_of(model), []) if isinstance(model, Model) else inputs_to(model)
    check_apart(arguments.output, [arguments.model, *paths])
    results.check_destination(arguments.output)
    with ExitStack() as stack:
        x = Inputs(arguments, stack).for_model(paths, fitted.inputs, by)
        stack.enter_context(engine.reporting("transform", arguments.progress))
        stack.enter_context(_running(arguments))
        result = getattr(model, RESULTS[arguments.result])(x, **options)
        if isinstance(result, xr.Dataset):
            names = {name: f"{arguments.result}_{name}" for name in result.data_vars}
            _write_fields(result.rename(names).assign_attrs(method=model.method), arguments.output)
            return
        # The result's own dimensions come after those of the samples.
        own = int(arguments.result != "prediction")
        if fitted.y is not None and arguments.result in ("prediction", "interval"):
            own += len(fitted.y.dims)
            result.encoding["levels"] = fitted.y.levels
        dataset = result.to_dataset(name=arguments.result).assign_attrs(method=model.method)
        results.write(dataset, result.dims[: result.ndim - own], arguments.output)


def predict(arguments: Namespace) -> None:
    """Write a saved model's predictions for new data."""
    transform(arguments)


def show(arguments: Namespace) -> None:
    """Print the summary of a saved model or statistics."""
    _show("\n".join(map(printable, repr(fitting.load(arguments.path)).split("\n"))))


def methods(arguments: Namespace) -> None:
    """List the installed methods, or describe one."""
    if arguments.name is None:
        _show(repr(registry.methods()))
    else:
        _show(describe(registry.installed().find(arguments.name)))


def _running(arguments: Namespace) -> Any:
    from sdrx.engine.batch import running_on

    return running_on(arguments.scheduler, arguments.workers)


def _fit_options(arguments: Namespace) -> dict[str, Any]:
    """The options that no variable of the inputs gives."""
    options = {
        name: getattr(arguments, name) for name in ("progress", "align", "classes", "blocks")
    }
    given = {name: value for name, value in options.items() if value is not None}
    return {**given, **arguments.options}


def _paths(arguments: Namespace) -> tuple[list[str], list[str]]:
    """The files of x and of y, which the output must leave alone."""
    paths, y_paths = expand(arguments.inputs), expand(arguments.y_from)
    if arguments.output:
        check_apart(arguments.output, paths + y_paths)
    return paths, y_paths


def _saved_by_sdrx(parts: list[xr.Dataset]) -> bool:
    return any("sdrx_format" in part.attrs for part in parts)


def _statistics(paths: list[str], arguments: Namespace) -> Statistics:
    """The sum of saved statistics."""
    for name in (*_ABOUT_ROWS, *WEIGHTS):
        if getattr(arguments, name):
            raise InputError(f"Saved statistics take no --{name.replace('_', '-')}. Leave it out.")
    loaded = [fitting.load(path) for path in paths]
    for path, item in zip(paths, loaded, strict=True):
        if not isinstance(item, Statistics):
            raise InputError(f"{path} is a model. Fit takes data or statistics.")
    added: Statistics = sum(loaded[1:], loaded[0])
    return added


def _scores(found: xr.Dataset) -> str:
    """The pooled score of each method and dimension."""
    groups = [dim for dim in found.pooled_score.dims if dim not in ("method", "n_components")]
    rows = found[["pooled_score", "standard_error"]].to_dataframe(
        [*groups, "method", "n_components"]
    )
    rows = rows.head(_LISTED)
    metric = found.attrs["metric"]
    columns = [
        *((str(dim), [str(label) for label in rows.index.get_level_values(dim)]) for dim in groups),
        ("components", [str(count) for *_, count in rows.index]),
        (metric, column(rows.pooled_score)),
        ("standard error", column(rows.standard_error)),
    ]
    title = (
        f"Held-out {metric} of {int(found.n_samples.sum())} samples in {found.sizes['fold']} folds"
    )
    if len(rows) < found.pooled_score.size:
        title += f": the first {len(rows)} of {found.pooled_score.size} scores"
    names = [str(method) for *_, method, _ in rows.index]
    return Section(title=title, table=tabulate("method", names, columns)).text()


def _write_fields(found: xr.Dataset, path: str) -> None:
    """Results for a y of several fields, which only a grid can hold."""
    if kind_by_name(path) != "grid":
        raise InputError("Several fields are not a table. Give a name that ends in .nc or .zarr.")
    engine.check_memory(
        found.nbytes // 4, "The results for several fields", "Pass fewer samples at a time."
    )
    results.write(found.compute(), (), path)


def _write_held_out(found: xr.Dataset, y: Any, path: str) -> None:
    """All that was found, or for a table, what each sample has."""
    if "observed" not in found:
        _write_fields(found, path)
        return
    names = [
        name for name in ("observed", "baseline", "prediction", "probability") if name in found
    ]
    several = isinstance(y, xr.Dataset) or len(getattr(y, "columns", ())) > 1
    samples = found["observed"].dims[: -1 if several else None]
    if kind_by_name(path) != "grid":
        alone = [dim for dim in ("method", "n_components") if found.sizes[dim] == 1]
        found = found[names].squeeze(alone, drop=True)
    results.write(found, samples, path)


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
