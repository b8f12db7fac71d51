"""What a method is: its options, what it can do, and how it fits."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from sdrx.data.response import Response
from sdrx.plugin.estimate import Estimate
from sdrx.plugin.needs import Need
from sdrx.plugin.problem import Problem
from sdrx.plugin.theory import Theory

Fitter = TypeVar("Fitter", bound=Callable[..., Estimate])

#: What is fitted when no method is named.
DEFAULT_METHOD = "auto"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a method can do and wants. The framework refuses the rest, and prepares to suit.

    Parameters
    ----------
    needs_y
        It cannot fit without a response.
    classes
        It takes classes as the response.
    several
        It takes several responses.
    fields
        From its moments, it takes any number of responses, and heeds `response.weight`. Any other
        method that takes several is handed the leading components of a y that is a field.
    reduces_y
        It reduces a y that is a field for itself, from the rows.
    given
        It conditions on the side variables in `block.given` itself. Any other method is handed what
        they leave of x and y.
    stratifies
        Given one categorical variable, it takes the slices of y within each level as its classes.
        See `SliceMoments.stratum`.
    unlabelled
        It uses the rows whose y is NaN.
    moments
        It fits from its `needs` alone, and so from merged or saved statistics.
    whitens
        It works on whitened x, and is regularised when there are few samples.
    shrinks
        The default regularisation is a ridge, so `problem.covariance` need not be the identity.
        Otherwise it drops minor components.
    reducible
        It can work on principal components. Otherwise each working coordinate stands for one
        feature, `max_rank` is refused, and so are features whose covariance is too large for
        memory.
    standardize
        It gives each feature unit variance first, unless `standardize=False` is passed.
    unit_scores
        Scores are made uncorrelated with unit variance.
    linear
        Scores are linear in x, so there are directions. None says that it depends on the fit:
        `given=` and `bootstrap` then ask its `with_directions()` for a form that always has them.
    predicts
        It predicts without `link=`: with its own predictor, or else by a linear link.
    chooses_components
        `n_components` is "auto" by default, and then the method chooses it from `Folds`. Its
        details may have "cv_error": for 1, 2, ... components, the error over that of the mean.
    nested
        The first k components of any fit are the fit with k components.
    mean_only
        It seeks only the directions that move the mean of y, so only those count as found.
    instead
        A sentence that points to a better method, for the error when classes are refused.
    """

    needs_y: bool = True
    classes: bool = False
    several: bool = False
    fields: bool = False
    reduces_y: bool = False
    given: bool = False
    stratifies: bool = False
    unlabelled: bool = False
    moments: bool = False
    whitens: bool = True
    shrinks: bool = False
    reducible: bool = True
    standardize: bool = True
    unit_scores: bool = True
    linear: bool | None = True
    predicts: bool = False
    chooses_components: bool = False
    nested: bool = False
    mean_only: bool = False
    instead: str = ""

    @property
    def takes_fields(self) -> bool:
        """Whether it can be handed a y that is a field, as it is."""
        return not self.needs_y or self.reduces_y or (self.fields and self.moments)


@dataclass(frozen=True, kw_only=True)
class Method(abc.ABC):
    """A method. Subclass it as a frozen dataclass whose fields are the options.

    Set `name` to what `method=` is to call it. The first line of the docstring is the description
    that `sdrx.methods()` shows. Describe the options in a "Parameters" section like NumPy's, for
    `sdrx methods NAME`.
    """

    name: ClassVar[str]

    @property
    def traits(self) -> Traits:
        """Set `traits = Traits(...)` on the class, or override this if they depend on options."""
        return Traits()

    def check(self) -> None:  # noqa: B027
        """Refuse, before any data is read, if it cannot run here at all."""

    def needs(self, response: Response) -> Sequence[Need[Any]]:
        """The statistics to gather in the first pass, which other methods may share."""
        return ()

    def max_components(self, problem: Problem) -> int:
        """The most components that the method can identify here."""
        return problem.rank

    @abc.abstractmethod
    def fit(self, problem: Problem) -> Estimate:
        """Estimate `problem.n_components` components."""

    def stand_in(self, problem: Problem) -> tuple[Problem, Method]:
        """The problem and the method that tests are about, if this one only prepares for those."""
        return problem, self

    def theory(self) -> Theory:
        """Its own tests and likelihood. The criteria that resample need none of them."""
        return Theory()

    def options(self) -> dict[str, Any]:
        """The options as plain values, for the summary and the saved file."""
        return {f.name: _plain(getattr(self, f.name)) for f in option_fields(self)}


def stackable(fit: Fitter) -> Fitter:
    """Marks the `fit` of a moment method that is written with leading axes, as `...` and `.mT` are.

    `by=` may then fit many groups in one call. Every array that the problem gives, and its
    `total_variance`, has a first axis of groups, of length 1 if they share it. So must those of the
    estimate, which may have a `basis`, `eigenvalues`, `coefficients`, `details` and `importance`.
    With `problem.auto`, a group that keeps fewer components has zeros for the rest of its basis.

    Such a problem has at most one numeric response, full rank and no regularisation. It has no
    rows, and meets the needs `Responses`, `Slices` and `Folds`. See also `set_aside`. A subclass
    that overrides `fit` is not marked.
    """
    vars(fit)["stackable"] = True
    return fit


def option_fields(method: Method | type[Method]) -> list[dataclasses.Field[Any]]:
    """The fields that are options. An annotated `name` or `traits` is none."""
    return [field for field in dataclasses.fields(method) if field.name not in ("name", "traits")]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", type(value).__name__)
