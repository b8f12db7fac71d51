"""The account of a model that `summary()` and a notebook show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sdrx.data.labelled import COMPONENT, FEATURE, RESPONSE
from sdrx.model.report import Section, as_html, column, tabulate, words
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine
from sdrx.parameters import Parameters, largest, response_names

# Every feature is listed if there are up to _ALL_FEATURES, and otherwise the _FEW largest.
_ALL_FEATURES, _FEW = 25, 10
# The most components or responses side by side, eigenvalues, and components one under another.
_ACROSS, _EIGENVALUES, _DOWN = 4, 6, 12
_LINK_FACT = "score_coefficients"


class _Fact(NamedTuple):
    """A detail of a model, with any labels along its first dimension."""

    dims: tuple[str, ...]
    values: Array
    labels: Sequence[Any] | None


Facts = dict[str, _Fact]


class Summary(str):
    """Text that shows as itself at a prompt, and as tables in a notebook."""

    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def summarize(model: Parameters) -> Summary:
    facts = _facts(model)
    parts = [
        _overview(model),
        Section(title="Notes", sentences=model.notes),
        _eigenvalues(model),
        _features(model, facts),
        *(_table(model, facts, dim) for dim in _tabled(facts)),
        _link(model, facts),
        _details(model, facts),
    ]
    sections = [part for part in parts if part and (part.values or part.table or part.sentences)]
    summary = Summary("\n\n".join(section.text() for section in sections))
    summary._html = as_html(sections)
    return summary


def _facts(model: Parameters) -> Facts:
    found = {}
    for name, fact in model.details.items():
        dims, values, *labels = fact if isinstance(fact, tuple) else ((), fact)
        dims = (dims,) if isinstance(dims, str) else tuple(dims)
        found[name] = _Fact(dims, np.asarray(values), labels[0] if labels else None)
    return found


def _overview(model: Parameters) -> Section:
    given = {name: value for name, value in model.options.items() if value is not None}
    options = ", ".join(f"{name}={_option(value)}" for name, value in given.items())
    count, features, target = model.n_components, str(len(model.kept)), model.y
    if len(model.kept) < model.x.size:
        features += f" of {model.x.size}"
    values = [
        ("Samples", str(model.n_samples)),
        ("Features", features),
        ("Rank", words(model.details["rank"])),
    ]
    if target is not None:
        response = ", ".join(response_names(target, _DOWN))
        if target.several or len(target.dims) > 1:
            dims = dict.fromkeys(dim for item in target.fields for dim in item.dims)
            names = ", ".join(
                "y" if item.name is None else str(item.name) for item in target.fields
            )
            response = f"{target.cells} cells of {names}, along {', '.join(map(str, dims))}"
        elif target.cells > _DOWN:
            response += f", ... ({target.cells} in all)"
        if target.levels is not None:
            response += f", in {len(target.levels)} classes: {words(target.levels)}"
        values.insert(0, ("Response" if target.cells == 1 else "Responses", response))
    return Section(
        title=f"{model.method}({options}): {count} component{'s' * (count != 1)}", values=values
    )


def _option(value: Any) -> str:
    if isinstance(value, str):
        return repr(str(value))
    return f"[{words(value)}]" if isinstance(value, list | tuple | np.ndarray) else words(value)


def _first(shown: int, total: int, what: str = "") -> str:
    return f" (first {shown} of {total}{what})" if shown < total else ""


def _eigenvalues(model: Parameters) -> Section | None:
    if model.eigenvalues is None or not len(model.eigenvalues):
        return None
    size = np.abs(model.eigenvalues)
    shown = min(len(size), max(_EIGENVALUES, min(model.n_components + 1, 8)))
    values = np.where(size > 1e-12 * size.max(), model.eigenvalues, 0.0)[:shown]
    table = [
        ["", *(f"{i + 1}{'*' * (i < model.n_components)}" for i in range(shown))],
        ["value", *column(values, comparable=False)],
    ]
    if size.any():
        shares = np.cumsum(size[:shown]) / size.sum()
        table.append([f"cumulative share of {len(size)}", *(f"{s:.3f}" for s in shares)])
    return Section(title="Eigenvalues (* kept)", table=table)


def _features(model: Parameters, facts: Facts) -> Section:
    """The directions or, for a nonlinear model, the patterns; and the details by feature."""
    if model.embedding:
        title, short, values = "Patterns", "pat", model.patterns[:, :_ACROSS]
        standard = values * model.inverse_deviation[:, None]
        key = "The scores are nonlinear in x. Regressing x on them gives pat; std is pat / sd(x)."
    else:
        title, short, values = "Directions", "dir", model.weights[:, :_ACROSS]
        standard = values * model.deviation[:, None]
        key = "A score is the sum of dir * (x - mean); std is dir * sd(x), to compare predictors."
    title += _first(values.shape[1], model.n_components, " components")
    rows, which, listed = np.arange(len(values)), "features", standard
    if model.selected is not None and 0 < model.selected.sum() < len(values):
        rows, which, listed = rows[model.selected], "selected features", standard[model.selected]
    if len(rows) > _ALL_FEATURES:
        title += f": the {_FEW} of {len(rows)} {which} with the largest std"
        rows = rows[largest(listed, _FEW)]
    elif len(rows) < len(values):
        title += f": the {which}"
    # What is only rounding would otherwise set the number of decimals.
    negligible = np.abs(standard[rows]) < 1e-10 * np.abs(standard[rows]).max(axis=0)
    raw = np.where(negligible & (model.deviation[rows, None] > 0), 0.0, values[rows])
    columns = [(f"{short} {i + 1}", column(v, comparable=False)) for i, v in enumerate(raw.T)]
    columns += [(f"std {i + 1}", column(v)) for i, v in enumerate(standard[rows].T)]
    columns += [(name, column(fact.values[rows])) for name, fact in _along(facts, FEATURE).items()]
    names = [model.x.name_of(feature) for feature in model.kept[rows]]
    return Section(title=title, table=tabulate("", names, columns), sentences=[key])


def _along(facts: Facts, dim: str) -> Facts:
    return {name: fact for name, fact in facts.items() if fact.dims == (dim,)}


def _tabled(facts: Facts) -> list[str]:
    """The dimensions that get a table: the components, and any with labels or several details."""
    lists = [fact for fact in facts.values() if fact.values.ndim == 1]
    counts = Counter(fact.dims[0] for fact in lists)
    labelled = {fact.dims[0] for fact in lists if fact.labels is not None}
    others = [dim for dim in counts if counts[dim] > 1 or dim in labelled]
    others = [dim for dim in others if dim not in (FEATURE, COMPONENT)]
    return [COMPONENT] * (COMPONENT in counts) + others


def _table(model: Parameters, facts: Facts, dim: str) -> Section:
    along = _along(facts, dim)
    total = len(next(iter(along.values())).values)
    labels = (fact.labels for fact in along.values() if fact.labels is not None)
    names = [words(label) for label in next(labels, range(1, total + 1))[:_DOWN]]
    if dim == RESPONSE and model.y is not None:
        names = response_names(model.y, _DOWN)
    columns = [(name, column(fact.values[:_DOWN])) for name, fact in along.items()]
    table = tabulate(dim, names, columns)
    return Section(title=f"By {dim}{_first(len(names), total)}", table=table if total else ())


def _link(model: Parameters, facts: Facts) -> Section | None:
    target, predictor = model.y, model.predictor
    if target is None:
        return None
    if predictor is None:
        return Section(
            title="Link: none", sentences=['To predict, fit with link="linear" or "smooth".']
        )
    title = "Link: " + ("the method's own" if model.link == "own" else str(model.link))
    stage = predictor.chain[0]
    if _LINK_FACT not in facts or not isinstance(stage, Affine):
        gives = "y" if target.levels is None else "the class and its probability"
        gives += " from the scores" + ", with intervals" * (model.errors is not None)
        return Section(title=title, sentences=[f"Predicts {gives}."])
    if target.is_field:
        return Section(
            title=title, sentences=["Predicts every cell of y. response_patterns has the maps."]
        )
    shown, names = min(model.n_components, _DOWN), response_names(target, _ACROSS)
    values = np.vstack([stage.bias, facts[_LINK_FACT].values[:shown]])
    columns = [(name, column(values[:, j], comparable=False)) for j, name in enumerate(names)]
    title += _first(shown, model.n_components, " components")
    title += _first(len(names), target.cells, " responses")
    rows = ["intercept", *(f"score {i + 1}" for i in range(shown))]
    return Section(title=title, table=tabulate("", rows, columns))


def _details(model: Parameters, facts: Facts) -> Section:
    """The details that no table has shown, less those that only repeat the overview."""
    rank = model.details["rank"]
    idle = {"rank": rank, "max_rank": rank, "ridge": 0, "effective_samples": model.n_samples}
    values, shown = [], [(dim,) for dim in (FEATURE, *_tabled(facts))]
    for name, (dims, array, _) in facts.items():
        if name == _LINK_FACT or dims in shown:
            continue
        if array.ndim > 1:
            sizes = ", ".join(f"{dim}: {n}" for dim, n in zip(dims, array.shape, strict=True))
            values.append((name, f"an array ({sizes}) in model.details"))
        elif array.size and not (name in idle and np.array_equal(array, idle[name])):
            values.append((name, words(array, rounded=True)))
    return Section(title="Details", values=values)
