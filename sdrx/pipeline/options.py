"""The options of a fit that belong to the framework, and what they mean for one method."""

from __future__ import annotations

from dataclasses import Field, dataclass, fields
from typing import Any

from sdrx.data.gaps import MISSING
from sdrx.data.labels import Labels
from sdrx.data.layout import Layout
from sdrx.data.projection import Shrinkage
from sdrx.data.units import is_date_number, other_units
from sdrx.errors import InputError, check_choice, check_count, check_number
from sdrx.plugin import Method

DEFAULT_COMPONENTS = 2
#: With this many samples for each feature, nothing is regularised by default.
SAMPLES_PER_FEATURE = 5


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `sdrx.fit`."""

    n_components: int | str | None = None
    standardize: bool | None = None
    missing: str = "raise"
    max_rank: int | None = None
    ridge: float | None = None
    link: str | None = None
    seed: int = 0
    progress: bool | None = None
    #: No option of `fit`: the regularisation that a resample takes over from the whole fit.
    held: Shrinkage | None = None

    def __post_init__(self) -> None:
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, ["auto"])
        elif self.n_components is not None:
            check_count("n_components", self.n_components)
        check_choice("missing", self.missing, MISSING)
        check_choice("link", self.link, (None, "linear", "smooth"))
        check_count("seed", self.seed, 0)
        if self.standardize not in (None, True, False):
            raise InputError(f"standardize must be True or False, not {self.standardize!r}.")
        if self.max_rank is not None:
            check_count("max_rank", self.max_rank)
        if self.ridge is not None:
            check_number("ridge", self.ridge)

    @property
    def components(self) -> int | None:
        """The number of components, if it was given as one."""
        count = self.n_components
        return None if count is None or isinstance(count, str) else int(count)

    def method_chooses(self, method: Method) -> bool:
        """Whether the method is to choose its own number of components."""
        return method.traits.chooses_components and self.components is None

    @property
    def at_least(self) -> int:
        """The fewest dimensions that the default regularisation may keep."""
        return max(self.components or 0, DEFAULT_COMPONENTS)

    def predicts(self, method: Method) -> bool:
        return self.link is not None or method.traits.predicts

    def standardizes(self, method: Method) -> bool:
        return method.traits.standardize if self.standardize is None else bool(self.standardize)

    def regularizes(self, method: Method, n: float, p: int) -> bool:
        """Whether the method is regularised for n samples of p features."""
        if self.held is not None:
            return self.held != Shrinkage()
        if self.max_rank is not None or self.ridge is not None:
            return self.max_rank is not None or bool(self.ridge)
        return method.traits.whitens and n < SAMPLES_PER_FEATURE * p

    def check(self, method: Method, labels: Labels, has_rows: bool = True) -> None:
        """Refuse, before anything is read, what the method cannot do."""
        method.check()
        traits, name = method.traits, method.name
        if not (has_rows or traits.moments):
            raise InputError(
                f"{method!r} needs the rows of the data, so it cannot be fitted from statistics. "
                "Fit it on x and y, or choose a method or options that need only moments."
            )
        if self.max_rank is not None and not traits.reducible:
            raise InputError(
                f"{name} works on the features themselves, and max_rank would put principal "
                "components in their place. Leave it out, or use ridge."
            )
        if self.ridge and not traits.whitens:
            raise InputError(f"{name} does not whiten, so ridge does not apply. Try max_rank.")
        if self.standardize is None and not traits.standardize:
            _check_one_unit(name, labels.x)
            if traits.needs_y and labels.y is not None and labels.y.several:
                _check_one_unit(name, labels.y)
        self.check_response(method, labels.y)
        if labels.y_is_field and not traits.takes_fields:
            raise InputError(
                f"{name} cannot take a y that is a field here, as it must first find its leading "
                'components. Fit on x and y, pass a few components as y, or use method="pls".'
            )

    def check_response(self, method: Method, target: Layout | None) -> None:
        """Refuse a response, or the lack of one, that the method cannot use."""
        traits, name = method.traits, method.name
        if target is None:
            if traits.needs_y or self.link is not None:
                raise InputError(f"{name if traits.needs_y else 'link='} needs a response. Pass y.")
        elif traits.needs_y and target.levels is not None and not traits.classes:
            raise InputError(
                f"{name} with these options needs a numeric response, but y holds classes such as "
                f"{target.levels[:1].tolist()}. Use a method that takes classes, or convert y."
                + (f" {traits.instead}" if traits.instead else "")
            )
        elif traits.needs_y and target.cells > 1 and not traits.several:
            along = ", ".join(repr(dim) for item in target.fields for dim in item.dims)
            raise InputError(
                f"{name} takes one response, but y has {target.cells} along {along}. "
                "Fit them one at a time, or use a method that takes several."
            )


def public_fields() -> list[Field[Any]]:
    """The options that a user may give."""
    return [field for field in fields(Options) if field.name != "held"]


def _check_one_unit(name: str, layout: Layout) -> None:
    """Refuse to add up variances in different units."""
    numeric = [field for field in layout.fields if field.levels is None]
    stated = [field for field in numeric if "units" in field.attrs]
    dates = [field for field in numeric if is_date_number(field.attrs)]
    pairs = [(stated[0], field) for field in stated if other_units(stated[0].attrs, field.attrs)]
    pairs += [(dates[0], field) for field in numeric if dates and not is_date_number(field.attrs)]
    if pairs:
        a, b = (f"{field.name!r} ({field.attrs.get('units', 'no units')})" for field in pairs[0])
        raise InputError(
            f"{name} compares the variances of {a} and {b}, so the one with the larger "
            "numbers would decide the result. Leave out any variable that does not belong, or "
            "pass standardize=True; standardize=False keeps their scales."
        )
