"""The command's arguments. Those of a method come from its fields, so any plugin's work."""

from __future__ import annotations

import argparse
import ast
import contextlib
import dataclasses
import functools
import inspect
import re
from importlib.metadata import metadata
from typing import Any, NoReturn

from sdrx import steps
from sdrx.cli import commands
from sdrx.cli.describing import default_of
from sdrx.data.stamps import PERIODS
from sdrx.errors import InputError, unknown
from sdrx.pipeline.options import public_fields
from sdrx.plugin.descriptions import descriptions
from sdrx.plugin.method import DEFAULT_METHOD, option_fields
from sdrx.plugin.registry import installed

# What goes straight to the library has this before its name among the parsed arguments.
_PASSED_ON = "="
_WORDS = {"true": True, "false": False, "none": None}
_NAMES: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
_STEP_FORMS = "anomalies:month, detrend, lags:0:3:6, ranks, splines"
_HELP = {
    "n_components": "a number, or auto",
    "standardize": "give each feature unit variance first",
    "missing": "raise, drop_samples, drop_features or fill",
    "max_rank": "work on at most this many principal components",
    "ridge": "whiten with this multiple of the mean variance added",
    "link": "linear or smooth: also fit y on the scores, so that the model predicts",
    "seed": "for methods that draw random numbers",
}


class UsageError(InputError):
    """The arguments cannot be understood."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation could come to mean another option when a plugin is installed.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def parse(words: list[str]) -> argparse.Namespace:
    """The arguments. `run` is the command, and `options` holds those for `sdrx.fit`."""
    package = metadata("sdrx")
    parser = _Parser(prog="sdrx", description=package["Summary"])
    parser.add_argument("--version", action="version", version=f"sdrx {package['Version']}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    found = {}
    for name in ("fit", "cv", "transform", "predict", "show", "methods"):
        run = getattr(commands, name)
        text = inspect.getdoc(run)
        found[name] = command = subparsers.add_parser(name, help=text, description=text)
        command.set_defaults(run=run)
        command.add_argument(
            "-v", "--verbose", action="count", default=0, help="log passes; twice, also tracebacks"
        )
    _add_fit(found["fit"], words)
    _add_cv(found["cv"], words)
    _add_transform(found["transform"], "scores")
    _add_transform(found["predict"], "prediction")
    found["show"].add_argument("path", help="a saved model or statistics")
    found["methods"].add_argument("name", nargs="?", help="describe this method and its options")

    arguments, extra = parser.parse_known_args(words)
    if extra:
        command = found[arguments.run.__name__]
        if not (flags := [word.partition("=")[0] for word in extra if word.startswith("-")]):
            command.error(f"unrecognised arguments: {' '.join(extra)}")
        known = set(re.findall(r"--[a-z][a-z-]*\b", command.format_usage()))
        raise UsageError(str(unknown("option", flags[0], known)))
    arguments.options = dict(getattr(arguments, "option", ())) | {
        key.removeprefix(_PASSED_ON): value
        for key, value in vars(arguments).items()
        if key.startswith(_PASSED_ON)
    }
    return arguments


def _add_data(parser: argparse.ArgumentParser) -> None:
    """The arguments of every command that reads data."""
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="NetCDF, Zarr, CSV or Parquet: paths, globs, URLs",
    )
    add("-x", "--x", **_NAMES, help="a predictor; repeat it for several")
    add("--drop", **_NAMES, help="a variable or column to leave out")
    add("--progress", action=argparse.BooleanOptionalAction, help="show a bar, or never")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--scheduler", metavar="ADDRESS", help="a Dask scheduler's address or scheduler file")
    where("--workers", type=_positive, metavar="N", help="start N worker processes on this machine")

    add = parser.add_argument_group("NetCDF and Zarr").add_argument
    add("--dim", **_NAMES, help="a sample dimension; repeat it for several")
    add("--engine", metavar="NAME", help="xarray's backend, where it cannot guess")
    add("--chunks", type=_sizes, metavar="DIM=SIZE,...", help="read in these chunks")

    add = parser.add_argument_group("CSV and Parquet").add_argument
    add("--index", **_NAMES, help="a column that labels the rows, as any of dates does")
    add("--categorical", **_NAMES, help="a column of categories, taken as they are written")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, beside marked thousands")
    add("--date-format", metavar="FORM", help="as in %%d/%%m/%%Y, where the dates do not show it")
    add("--separator", type=_character, metavar="MARK", help="between cells, if it is misjudged")
    add("--encoding", metavar="NAME", help="if it is not UTF-8, UTF-16 or Windows-1252")


def _add_transform(parser: argparse.ArgumentParser, result: str) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model")
    add("-o", "--output", required=True, metavar="PATH", help="ending .nc, .zarr, .csv or .parquet")
    add("--result", choices=commands.RESULTS, default=result, help="what to write")
    add("--level", type=float, help="the probability that an interval holds y")
    numbers = functools.partial(_value, "list[float]")
    add(
        "--edges", type=numbers, metavar="A,B,...", help="of the bins, for probabilities of numbers"
    )
    _add_data(parser)


def _add_fit(parser: argparse.ArgumentParser, words: list[str]) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="PATH", help="NetCDF, or Zarr if it ends in .zarr")
    add(
        "-m",
        "--method",
        default=DEFAULT_METHOD,
        help="see 'sdrx methods'; add --help for its options",
    )
    add("-y", "--y", **_NAMES, help="a response; repeat it for several")
    _add_fitting(parser, words)


def _add_cv(parser: argparse.ArgumentParser, words: list[str]) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PATH", help="write the held-out predictions here")
    add("-m", "--method", action="append", help="auto by default; repeat it to compare several")
    add("-y", "--y", **_NAMES, required=True, help="a response; repeat it for several")
    add("--folds", type=_count_or_name, default=5, help="a count, loo, or a name such as time.year")
    add("--gap", type=_gap, metavar="N", help="steps between training and held-out samples")
    add("--metric", help="r2, rmse or correlation; for classes accuracy, log_loss or auc")
    add(
        "--n-components",
        "--n_components",
        dest=_PASSED_ON + "n_components",
        type=functools.partial(_value, "list[int]"),
        default=argparse.SUPPRESS,
        metavar="N,...",
        help="numbers to compare, or auto",
    )
    _add_fitting(parser, words)


def _add_fitting(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """The arguments of the commands that fit."""
    add = parser.add_argument
    add("--y-from", action="append", default=[], metavar="INPUT", help="where y is, if not with x")
    add("--classes", action="store_true", default=None, help="the numbers in y are class codes")
    add("--align", choices=PERIODS, help="pair dates of x and y that fall in the same one")
    add("--sample-weight", metavar="NAME", help="a variable of weights on the samples")
    add("--repeats", metavar="NAME", help="a variable that counts the samples in each row")
    add("--feature-weight", metavar="NAME", help="a variable of weights on the features")
    add("--response-weight", metavar="NAME", help="a variable of weights on the cells of y")
    add("--by", **_NAMES, help="fit each label of a dimension or column alone: lead, time.month")
    add("--given", **_NAMES, help="a side variable, to condition on and not reduce")
    blocks = parser.add_mutually_exclusive_group().add_argument
    blocks("--blocks", metavar="NAME", help="which samples belong together: site, or time.year")
    blocks("--no-blocks", dest="blocks", action="store_const", const=False, help="none do")
    add(
        "--option",
        action="append",
        type=_pair,
        default=[],
        metavar="NAME=VALUE",
        help="any option of the method, even one named like an argument here",
    )
    _add_data(parser)
    passed_on: dict[str, Any] = {"default": argparse.SUPPRESS}
    add(
        "--select",
        dest=_PASSED_ON + "select",
        nargs="?",
        const=True,
        type=functools.partial(_value, "int"),
        metavar="N",
        help="keep the features that matter, or at most N",
        **passed_on,
    )
    listed: dict[str, Any] = passed_on | {"type": _steps, "metavar": "STEP,..."}
    add("--steps", dest=_PASSED_ON + "steps", help=f"some of {_STEP_FORMS}", **listed)
    add(
        "--y-steps",
        "--y_steps",
        dest=_PASSED_ON + "y_steps",
        help="anomalies or detrend, for y",
        **listed,
    )
    for field in public_fields():
        _add_field(parser, field, _HELP.get(field.name, "see sdrx.fit"))
    _add_method_options(parser, words)


def _add_method_options(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """If the words are for this parser's command: the options of the methods that they choose."""
    if words[:1] != parser.prog.split()[-1:]:
        return
    first = _Parser(prog=parser.prog, add_help=False)
    first.add_argument("-m", "--method", action="append", default=[])
    for name in first.parse_known_args(words)[0].method or [DEFAULT_METHOD]:
        group = parser.add_argument_group(f"options of {name}".replace("%", "%%"))
        method = installed().find(name)
        for field in option_fields(method):
            text = f"{descriptions(method).get(field.name, '')} {default_of(field)}"
            _add_field(group, field, text.replace("%", "%%"))


def _add_field(group: Any, field: dataclasses.Field[Any], text: str) -> None:
    """A flag that is passed on only if it is given, so that the defaults stay the library's."""
    flags = list(dict.fromkeys([f"--{field.name.replace('_', '-')}", f"--{field.name}"]))
    kind = field.type.__name__ if inspect.isclass(field.type) else str(field.type)
    common: dict[str, Any] = {
        "dest": _PASSED_ON + field.name,
        "default": argparse.SUPPRESS,
        "help": text,
    }
    if kind in ("bool", "bool | None"):
        common |= {"action": argparse.BooleanOptionalAction}
    else:
        common |= {"type": functools.partial(_value, kind), "metavar": "VALUE"}
    # A field named like an argument that is already there is set with --option.
    with contextlib.suppress(argparse.ArgumentError):
        group.add_argument(*flags, **common)


def _value(kind: str, text: str) -> Any:
    """A Python literal if it is one, unless the field's type says that it is a word.

    A sequence may also be its items with commas between.
    """
    if kind == "str" or repr(text) in kind:
        return text
    sequence = re.match(r"(?:\w+\.)*(?:tuple|list|Sequence)\[(\w+)", kind)
    if sequence and not text.startswith(("[", "(")) and text.lower() != "none":
        return tuple(_value(sequence[1], item) for item in text.split(","))
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _steps(text: str) -> list[Any]:
    """Steps with commas between. Each is a name, and then its settings with colons between."""
    kinds = (steps.Anomalies, steps.Detrend, steps.Lags, steps.Ranks, steps.Splines)
    known, found = {kind.__name__.lower(): kind for kind in kinds}, []
    for name, *words in (item.strip().split(":") for item in text.lower().split(",")):
        settings = [_value("", word) for word in words]
        try:
            found.append(steps.Lags(settings) if name == "lags" else known[name](*settings))
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
        except (KeyError, TypeError):
            raise argparse.ArgumentTypeError(f"expected {_STEP_FORMS}, not {text!r}") from None
    return found


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.replace("-", "_"), _value("", value)


def _sizes(text: str) -> dict[str, int]:
    pairs = [item.rpartition("=") for item in text.split(",")]
    if not all(dim for dim, _, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected DIM=SIZE,..., not {text!r}")
    return {dim: -1 if size == "-1" else _positive(size) for dim, _, size in pairs}


def _character(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1:
        raise argparse.ArgumentTypeError(f"expected one character, or tab, not {text!r}")
    return text


def _count_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _gap(text: str) -> Any:
    """One number, or one for each axis of a map."""
    return _value("list[int]" if "," in text else "int", text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)
