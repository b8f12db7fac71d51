"""Any method as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.utils import ClassifierTags, RegressorTags, Tags, check_array, column_or_1d
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "sdrx.sklearn needs scikit-learn 1.6 or later. In a clone: pip install '.[sklearn]'"
    ) from error

from sdrx.errors import InputError
from sdrx.fitting import fit
from sdrx.model import parameters_of
from sdrx.numerics import Array
from sdrx.pipeline.arguments import MethodLike
from sdrx.plugin import Traits
from sdrx.plugin.registry import configure
from sdrx.steps import sorted_out

__all__ = ["SDR"]

_OPTION = "options__"
_ELSEWHERE = {
    "method": "Pass it to SDR itself.",
    "n_components": "Pass it to SDR itself.",
    "sample_weight": "Pass it to SDR.fit.",
    "dim": "The samples are the rows.",
}


def _predicts(estimator: SDR) -> bool:
    if not (estimator._traits().predicts or estimator._option("link")):
        raise AttributeError('To predict with this method, pass options={"link": "smooth"}.')
    return True


def _classifies(estimator: SDR) -> bool:
    return _predicts(estimator) and (estimator.classes or hasattr(estimator, "classes_"))


class SDR(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer to the scores, which also predicts if the method does or a link is given.

    Rows of X, y and the weights are paired by position, as everywhere in scikit-learn.

    Parameters
    ----------
    method, n_components
        As in `sdrx.fit`.
    options
        Any other options of `sdrx.fit` or of the method. A grid search reaches one of them by a
        name such as `options__slices`.
    classes
        Whether this is a classifier, which takes even integers as classes. Strings, booleans and
        categoricals are classes in any case.

    Attributes
    ----------
    model_
        The fitted `sdrx.Model`.
    n_components_
        The number of components that it has.
    classes_
        The classes, if y held classes.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).standard_normal((300, 4))
    >>> SDR(method="save", n_components=1).fit_transform(x, x[:, 0] ** 2).shape
    (300, 1)
    """

    def __init__(
        self,
        method: MethodLike = "sir",
        n_components: int | Literal["auto"] | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        classes: bool = False,
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.options = options
        self.classes = classes

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A name such as `options__slices` sets one of the options."""
        own = {name: params.pop(name) for name in list(params) if name.startswith(_OPTION)}
        super().set_params(**params)
        if own:
            changes = {name.removeprefix(_OPTION): value for name, value in own.items()}
            self.options = {**(self.options or {}), **changes}
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the reduction, and the link if there is one."""
        if not isinstance(self.options, Mapping | None):
            raise InputError(f"options must be a dict, not {self.options!r}.")
        options: dict[str, Any] = dict(self.options or {})
        for name, way_out in _ELSEWHERE.items():
            if name in options:
                raise InputError(f"{name} cannot be among the options. {way_out}")
        x = self._predictors(X, reset=True)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if not sample_weight.any():
                raise InputError("Every sample weight is zero. A fit needs 2 that are positive.")
        y = self._response(y) if self._needs_y() else None
        if self.classes and y is not None and len(y) == len(x):
            used = y if np.shape(sample_weight) != y.shape else y[sample_weight > 0]
            if len(used.dropna().unique()) < 2:
                raise InputError("The samples used hold only one class. A fit needs at least 2.")
        self.model_ = fit(
            x,
            y,
            method=self.method,
            n_components=self.n_components,
            sample_weight=sample_weight,
            **options,
        )
        self.n_components_ = self._n_features_out = self.model_.n_components
        self._column = np.shape(y)[1:] == (1,)
        self.__dict__.pop("classes_", None)
        target = parameters_of(self.model_).y
        if target is not None and target.levels is not None:
            self.classes_ = np.array(target.levels)
        return self

    def transform(self, X: Any) -> Array:
        """The scores, (samples, components)."""
        x = self._predictors(X)
        return self.model_.transform(x).values

    @available_if(_predicts)  # type: ignore[untyped-decorator]
    def predict(self, X: Any) -> Array:
        """y in its own units and shape, or the likeliest class."""
        x = self._predictors(X)
        values: Array = self.model_.predict(x).values
        return values[:, None] if self._column else values

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        x = self._predictors(X)
        return np.asarray(self.model_.predict_proba(x))

    @available_if(_predicts)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2, averaged over the responses, or the accuracy, on the samples that have a y."""
        found, y = self.predict(X), np.asarray(y)
        if len(y) != len(found):
            raise InputError(f"y has {len(y)} rows and X has {len(found)}.")
        known = ~pd.isna(y).reshape(len(y), -1).any(axis=1)
        if self._option("missing") in ("drop_samples", "fill") or self._option("steps"):
            known &= ~pd.isna(found).reshape(len(y), -1).any(axis=1)
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        metric = accuracy_score if hasattr(self, "classes_") else r2_score
        return float(metric(y[known].tolist(), found[known].tolist(), sample_weight=weight))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_nan()
        tags.target_tags.required = self._needs_y()
        traits = self._traits()
        tags.target_tags.multi_output = not self.classes and (traits.several or not traits.needs_y)
        # Components that are found without y may well miss it.
        poor = not traits.needs_y
        if hasattr(self, "predict") and self.classes:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(poor_score=poor)
        elif hasattr(self, "predict"):
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags(poor_score=poor)
        return tags

    def _option(self, name: str) -> Any:
        return self.options.get(name) if isinstance(self.options, Mapping) else None

    def _traits(self) -> Traits:
        """Mistakes in the parameters are left for `fit` to report."""
        try:
            known = configure(self.method, {}).options()
            own = {name: value for name, value in (self.options or {}).items() if name in known}
            return configure(self.method, own).traits
        except (InputError, AttributeError):
            return Traits()

    def _needs_y(self) -> bool:
        return self._traits().needs_y or self._option("link") is not None

    def _allows_nan(self) -> bool:
        return self._option("missing") not in (None, "raise")

    def _predictors(self, X: Any, reset: bool = False) -> Any:
        """X, checked as scikit-learn does. A table keeps its names and its categorical columns."""
        if not reset:
            check_is_fitted(self)
        # Time steps follow a table's index, which nothing else here looks at.
        steps, _, y_steps = sorted_out(self._option("steps"), self._option("y_steps"))
        index = X.index if isinstance(X, pd.DataFrame) and (steps or y_steps) else None
        if isinstance(X, pd.DataFrame) and any(dtype.kind not in "biuf" for dtype in X.dtypes):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X.reset_index(drop=True) if index is None else X
        x = validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan" if self._allows_nan() else True,
            ensure_min_samples=2 if reset else 1,
        )
        names = getattr(self, "feature_names_in_", None)
        if index is not None or (reset and names is not None):
            return pd.DataFrame(x, index, names, copy=False)
        return x

    def _response(self, y: Any) -> Any:
        """y without its index. NaN marks a sample that has none."""
        if y is None:
            raise InputError("This SDR requires y to be passed, but the target y is None.")
        categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        if self.classes:
            y = pd.Series(column_or_1d(y, warn=True)).infer_objects()
            if np.isinf(y.to_numpy() if y.dtype.kind == "f" else 0).any():
                raise InputError("y is infinite. Replace that with NaN to leave the sample out.")
            check_classification_targets(y.dropna())
        if self.classes or categorical:
            return pd.Categorical(y)
        y = y.array if isinstance(y, pd.Series) else np.asarray(y)
        if y.ndim == 2 and y.shape[1] == 1 and not self.__sklearn_tags__().target_tags.multi_output:
            return column_or_1d(y, warn=True)
        return y
