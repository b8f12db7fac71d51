"""The fitted model."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sdrx import engine
from sdrx.data import storage
from sdrx.data.coords import Coords, distinct_names, positions
from sdrx.data.labelled import COMPONENT, FEATURE, RESPONSE, labelled
from sdrx.data.layout import Layout
from sdrx.data.matching import Matched
from sdrx.data.portable import portable
from sdrx.errors import InputError, check_number
from sdrx.model import saving, uncertainty
from sdrx.model.responses import on_response_axes
from sdrx.model.sides import beside_given
from sdrx.model.summary import Summary, summarize
from sdrx.numerics import Array
from sdrx.numerics.stages import Affine, Chain, Predictor, run
from sdrx.parameters import Parameters
from sdrx.plot.accessor import Plots


class Model:
    """A fitted reduction. It is immutable, pickles, and runs without the plugin that made it."""

    __slots__ = ("_fitted",)

    def __init__(self, parameters: Parameters) -> None:
        self._fitted = parameters

    @property
    def method(self) -> str:
        """The method's name."""
        return self._fitted.method

    @property
    def options(self) -> Mapping[str, Any]:
        """The method's options."""
        return dict(self._fitted.options)

    @property
    def link(self) -> str | None:
        """How it predicts: "linear", "smooth", the method's "own" way, or None."""
        return self._fitted.link

    @property
    def n_samples(self) -> int:
        """The number of samples that the fit used."""
        return self._fitted.n_samples

    @property
    def notes(self) -> tuple[str, ...]:
        """What the summary says about how the data was treated."""
        return self._fitted.notes

    @property
    def n_components(self) -> int:
        """The number of components."""
        return self._fitted.n_components

    @property
    def mean(self) -> xr.DataArray | xr.Dataset:
        """The mean of x, labelled like it."""
        return self._fitted.x.label(self._fitted.on_grid(self._fitted.mean), "mean", in_units=True)

    @property
    def directions(self) -> xr.DataArray | xr.Dataset:
        """Like x, plus `component`. The scores are `(x - mean) . directions`."""
        return self._fitted.labelled("directions")

    @property
    def basis(self) -> xr.DataArray:
        """The directions as one `(feature, component)` array, with NaN for masked features."""
        coords = self._fitted.x.flat_coords() | self._fitted.components()
        return coords.label(
            self._fitted.on_grid(self._fitted.directions), (FEATURE, COMPONENT), "basis"
        )

    @property
    def patterns(self) -> xr.DataArray | xr.Dataset:
        """The regression of each feature on the scores: the map to read."""
        return self._fitted.labelled("patterns")

    @property
    def response_patterns(self) -> xr.DataArray | xr.Dataset:
        """Like y, plus `component`: the regression of each response on the scores."""
        target, values = self._fitted.y, self._fitted.response_patterns
        if target is None or values is None:
            raise InputError(
                f"This {self.method} model has no response patterns: it had no numeric y, or was "
                "saved in format 1. Fit it with a numeric y."
            )
        values = target.unmasked(values.T).T.copy()
        return target.label(values, "response_patterns", [COMPONENT], self._fitted.components())

    @property
    def selected(self) -> xr.DataArray | xr.Dataset:
        """Booleans like x: the features that the scores depend on, which new data must have."""
        own = self._fitted
        mask = np.zeros(own.x.size, bool)
        mask[own.kept] = own.deviation > 0 if own.selected is None else own.selected
        return own.x.label(mask, "selected")

    @property
    def eigenvalues(self) -> xr.DataArray | None:
        """The method's whole spectrum, largest magnitude first, or None if it has none."""
        if self._fitted.eigenvalues is None:
            return None
        coords = self._fitted.components(len(self._fitted.eigenvalues))
        return coords.label(self._fitted.eigenvalues.copy(), [COMPONENT], "eigenvalues")

    @property
    def coefficients(self) -> xr.DataArray | xr.Dataset:
        """For a linear predictor: `predict(x)` is `x . coefficients + intercept`."""
        self._target()
        values, dims, coords = self._by_response(self._fitted.on_grid(self._fitted.linear()[0]))
        return self._fitted.x.label(values, "coefficients", dims, coords)

    @property
    def intercept(self) -> xr.DataArray:
        """For a linear predictor: the prediction where x is 0."""
        at_mean, at_centre = self._fitted.linear(self._fitted.mean)
        values, dims, coords = self._by_response(at_centre - at_mean)
        return coords.label(values, dims, "intercept")

    @property
    def details(self) -> xr.Dataset:
        """What is particular to the method, and the rank and regularisation of x."""
        found = {}
        for name, fact in self._fitted.details.items():
            dims, values, *along = fact if isinstance(fact, tuple) else ((), fact)
            dims, values = [dims] if isinstance(dims, str) else list(dims), np.array(values)
            coords = self._fitted.components().along(dims)
            if along:
                coords = Coords(indexes={dims[0]: pd.Index(along[0])})
            elif dims[:1] == [FEATURE] and len(values) == len(self._fitted.kept):
                values, layout = self._fitted.on_grid(values), self._fitted.x
                if not layout.several:
                    found[name] = layout.label(values, name, dims[1:], coords)
                    continue
                coords |= layout.flat_coords()
            if RESPONSE in dims:
                axis = dims.index(RESPONSE)
                values, dims[axis : axis + 1], labels = self._by_response(values, axis)
                coords |= labels
            if len(dims) == 1 and not coords.indexes:
                coords = Coords(indexes={dims[0]: pd.RangeIndex(1, len(values) + 1)})
            found[name] = coords.label(values, dims)
        return _merged(found)

    def transform(self, x: Any) -> xr.DataArray:
        """The scores of new data, matched to the features by label. Lazy if x is."""
        data, scores = self._scores(x)
        coords = data.coords | self._fitted.components()
        return coords.label(scores, (*data.dims, COMPONENT), "scores")

    def inverse_transform(self, scores: Any) -> xr.DataArray | xr.Dataset:
        """The linear estimate of x from its scores, which may be those of some components."""
        source = labelled(scores, "scores", COMPONENT)
        variable, loadings = source.variables[0], self._fitted.patterns
        if source.several or COMPONENT not in variable.dims:
            raise InputError(f"scores must be an array with the dimension {COMPONENT!r}.")
        given, own = (
            source.coords.indexes.get(COMPONENT),
            self._fitted.components().indexes[COMPONENT],
        )
        if given is not None and (source.kind == "dataarray" or given.isin(own).all()):
            at = positions(given, own, COMPONENT, "the scores and the model")
            loadings = loadings if at is None else loadings[:, at[at >= 0]]
        if variable.sizes[COMPONENT] != loadings.shape[1]:
            raise InputError(f"The scores do not match the components 1 to {self.n_components}.")
        dims = [dim for dim in variable.dims if dim != COMPONENT]
        stage = Affine(self._fitted.on_grid(loadings).T, self._fitted.on_grid(self._fitted.mean))
        values = engine.map_rows(stage, variable.array(dims, [COMPONENT]), self._fitted.x.size)
        name, coords = self._fitted.x.fields[0].name, source.coords.along(dims, scalars=True)
        return self._fitted.x.label(values, name, dims, coords, features_first=False, in_units=True)

    def predict(self, x: Any, *, given: Any = None) -> Any:
        """y in its own units and on its own grid, or the likeliest class. Lazy if x is.

        Parameters
        ----------
        x
            New data, as in `transform`.
        given
            The side variables, if the model has some and x does not hold them by name.
        """
        target, predictor = self._target(), self._predictor()
        if target.levels is not None:
            data, scores = self._inputs(x, given)
            # Whether any sample is missing, and so needs NaN, is not known while it is lazy.
            levels = target.levels.astype(object) if engine.is_lazy(scores) else target.levels
            choose = functools.partial(_likeliest, predictor.chain, levels)
            values = engine.map_rows(choose, scores, 1, levels.dtype)
        elif self._fitted.slopes is not None:
            data = self._fitted.match(x)
            values = (
                data.project(self._fitted.kept, self._fitted.mean, self._fitted.slopes)
                + self._fitted.linear()[1]
            )
        else:
            data, scores = self._inputs(x, given)
            values = engine.map_rows(functools.partial(run, predictor.chain), scores, target.cells)
        return target.label_cells(self._fitted.in_own_units(values, data), data.dims, data.coords)

    def predict_proba(
        self, x: Any, edges: Sequence[float] | None = None, *, given: Any = None
    ) -> Any:
        """The probability of each class, along `class`. Lazy if x is.

        Parameters
        ----------
        x
            New data, as in `transform`.
        edges
            For a numeric y, the ascending edges of the bins that serve as classes, from below the
            first to above the last. A bin includes its upper edge.
        given
            As in `predict`.
        """
        chain, levels = self._predictor().chain, self._target().levels
        if levels is None:
            return uncertainty.bin_probabilities(self._fitted, x, edges, given)
        if edges is not None:
            raise InputError("edges= makes bins of a numeric y, but y held classes. Leave it out.")
        data, scores = self._inputs(x, given)
        values = engine.map_rows(functools.partial(run, chain), scores, len(levels))
        coords = data.coords | Coords(indexes={"class": pd.Index(levels)})
        return coords.label(values, (*data.dims, "class"), "probability")

    def predict_interval(self, x: Any, level: float = 0.9, *, given: Any = None) -> Any:
        """Limits on y, along `bound`: "lower" and "upper".

        They come from the errors on held-out blocks, and widen away from the training data.

        Parameters
        ----------
        x
            New data, as in `transform`.
        level
            The probability that they hold y.
        given
            As in `predict`.
        """
        check_number("level", level, 0, 1)
        self._predictor()
        if self._target().levels is not None:
            raise InputError("Intervals need a numeric y, but y held classes. Use predict_proba.")
        return uncertainty.interval(self._fitted, x, level, given)

    def diagnostics(self, x: Any, level: float = 0.95) -> xr.Dataset:
        """Whether each sample is like the training ones. Lazy if x is.

        `t2` is Hotelling's distance within the scores, and `q` the sum of squares of the scaled
        features that the scores leave. `outside` marks the samples that pass either's limit.

        Parameters
        ----------
        x
            New data, as in `transform`.
        level
            The probability that an ordinary new sample stays under `t2_limit`, and likewise under
            `q_limit`.
        """
        return self._fitted.diagnostics(x, level)

    def summary(self) -> Summary:
        """A text account of the fit, of what was done to the data, and of the leading results."""
        return summarize(self._fitted)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def plot(self) -> Plots:
        """The plots: `summary`, `scores`, `residuals`, `spectrum`, `patterns` and others."""
        return Plots(model=self._fitted)

    def to_dataset(self) -> xr.Dataset:
        """The results as one Dataset. For a Dataset x, names are like `patterns_sst`."""
        found: dict[str, Any] = {str(name): array for name, array in self.details.items()}
        linear = (
            self.link == "linear"
            and "score_coefficients" in self._fitted.details
            and not self._fitted.embedding
        )
        if (own := self._fitted.response_patterns) is not None and self._target().is_field:
            # They take the place of the coefficients, which have a map of x for each cell of y.
            values, dims, coords = self._by_response(own.copy(), 0)
            coords |= self._fitted.components()
            found["response_patterns"], linear = coords.label(values, [*dims, COMPONENT]), False
        names = ["mean", "patterns"] + ["directions"] * (not self._fitted.embedding)
        names += ["selected"] * (self._fitted.selected is not None)
        for name in names + ["coefficients", "intercept"] * linear:
            value = getattr(self, name)
            several = isinstance(value, xr.Dataset)
            found |= {f"{name}_{k}": v for k, v in value.items()} if several else {name: value}
        if self.eigenvalues is not None:
            found["eigenvalues"] = self.eigenvalues.rename({COMPONENT: "order"})
        return portable(_merged(found)).assign_attrs(method=self.method, n_samples=self.n_samples)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to NetCDF, or to Zarr if the name ends in `.zarr`. `sdrx.load` reads it.

        The write is atomic, and replaces nothing but an earlier model or statistics.
        """
        storage.write(saving.model_tree(self._fitted), path)

    def _scores(self, x: Any) -> tuple[Matched, Any]:
        own = self._fitted.needed
        data = own.match(x)
        scores = data.project(own.kept, own.mean, own.weights)
        if self._fitted.embedding:
            embed = functools.partial(run, self._fitted.embedding)
            scores = engine.map_rows(embed, scores, self.n_components)
        return data, scores

    def _inputs(self, x: Any, given: Any) -> tuple[Matched, Any]:
        data, scores = self._scores(x)
        return data, beside_given(self._fitted.given, data, scores, x, given)

    def _target(self) -> Layout:
        if self._fitted.y is None:
            raise InputError(
                f'This {self.method} model was fitted without y. Fit it with y and link="linear" '
                'or link="smooth" to predict.'
            )
        return self._fitted.y

    def _by_response(self, values: Array, axis: int = -1) -> tuple[Array, list[Hashable], Coords]:
        return on_response_axes(self._target(), self._fitted.x, values, axis)

    def _predictor(self) -> Predictor:
        if self._fitted.predictor is None:
            raise InputError(
                f'This {self.method} model only reduces x. Fit it with y and link="linear" or '
                'link="smooth" to predict.'
            )
        return self._fitted.predictor


def parameters_of(model: Model) -> Parameters:
    """A model's arrays, for the rest of the package."""
    return model._fitted


@distinct_names()
def _merged(arrays: Mapping[str, Any]) -> xr.Dataset:
    """The arrays as a Dataset, refusing to join two dimensions that only share a name."""
    aligned = xr.align(*arrays.values(), join="exact", copy=False)
    return xr.Dataset(dict(zip(arrays, aligned, strict=True)))


def _likeliest(chain: Chain, levels: Array, scores: Array) -> Array:
    """The likeliest class. A sample with missing predictors has none, so it gets NaN."""
    missing: Any = ~np.isfinite(scores).all(axis=1)
    parts = np.array_split(np.where(missing[:, None], 0, scores), 1 + len(scores) // 1024)
    # The probabilities of every class for every sample would be far larger than the answer.
    chosen = levels[np.concatenate([run(chain, part).argmax(axis=1) for part in parts])]
    if missing.any():
        chosen = chosen.astype(object)
        chosen[missing] = np.nan
    return np.asarray(chosen[:, None])
