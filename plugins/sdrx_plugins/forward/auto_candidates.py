"""The models that `auto` chooses among, simplest first, and how each is fitted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sdrx.plugin import Affine, Array, Block, Predictor, Problem, Trial, joined, run
from sdrx_plugins.forward.auto_ridge import BLENDED, Ridge
from sdrx_plugins.forward.mave import MAVE
from sdrx_plugins.linear.pls import PLS

#: The most components for one numeric y, and the most that `mave` is tried with.
MOST_COMPONENTS = 4
NAMES = (
    "sparse linear",
    "linear",
    "pls",
    "sparse mave",
    "mave",
    "sparse curves",
    "curves",
    "sparse surface",
    "surface",
    "rules",
    "blend",
)
#: Those whose scores are linear in x.
WITH_DIRECTIONS = NAMES[: NAMES.index("mave") + 1]
# Past so many columns or responses, or under so many rows, only linear models are tried.
_MOST_COLUMNS, _MOST_RESPONSES, _FEWEST_ROWS = 200, 32, 20
# Curves stay near the linear model unless the rows insist, so they are seldom much worse than it.
_CURVES_LIBERTY, _LIBERTY = 1 / 3, 1.5


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One of `NAMES`, with a number of components unless it settles that itself."""

    name: str
    count: int | None

    def __str__(self) -> str:
        return self.name if self.kind != "mave" else f"{self.name} {self.count}"

    @property
    def sparse(self) -> bool:
        return is_sparse(self.name)

    @property
    def kind(self) -> str:
        return kind_of(self.name)

    @property
    def bends(self) -> bool:
        """Whether its predictions, or its logits, may be other than linear in x."""
        return self.kind not in ("linear", "pls")

    @property
    def liberties(self) -> float:
        """Its chances to be lucky: one if it selects features, and more or less if it bends."""
        return self.sparse + self.bends * (_CURVES_LIBERTY if self.kind == "curves" else _LIBERTY)

    @property
    def parts(self) -> list[Candidate]:
        """Those whose fits it is the average of, which may be itself alone."""
        return [replace(self, name=name) for name in BLENDED] if self.name == "blend" else [self]

    def on_all_features(self) -> Candidate:
        return replace(self, name=self.kind)

    def fit(
        self, problem: Problem, rows: Block | None = None, features: Array | None = None
    ) -> Trial:
        """The arguments are those of `problem.fit_other`."""
        as_they_are = rows is None and (features is None or not problem.mixes_features)
        if as_they_are and self.kind not in ("mave", "pls"):
            return self._ridge_on(problem, features)
        if self.kind == "mave":
            return problem.fit_other(
                MAVE(), rows, features=features, n_components=self.count, link="smooth"
            )
        if self.kind == "pls" and one_number(problem) and self.count in (None, 1):
            return _as_one_score(problem.fit_other(PLS(), rows, features=features))
        method = PLS() if self.kind == "pls" else Ridge(shape=self.kind)
        return problem.fit_other(method, rows, features=features, n_components=self.count)

    def suits(self, problem: Problem, columns: int) -> bool:
        """Whether it may be fitted to so many columns."""
        large = columns > _MOST_COLUMNS or problem.response.size > _MOST_RESPONSES
        return not (self.bends and (large or problem.n_rows < _FEWEST_ROWS))

    def or_linear(self, problem: Problem, columns: int) -> Candidate:
        """Itself, unless a fold or a resample has selected too many features for it."""
        return self if self.suits(problem, columns) else Candidate(name="linear", count=None)

    def _ridge_on(self, problem: Problem, features: Array | None) -> Trial:
        """The fit to the problem itself, which shares its moments and its sample."""
        method, own = Ridge(shape=self.kind), problem
        if features is not None:
            own = problem.projected(1.0 * (np.arange(problem.p)[:, None] == features))
        most = method.max_components(own)
        most = most if self.bends else min(most, own.rank)
        found = method.fit(own.with_components(min(self.count or most, most)))
        scores = (Affine(np.eye(own.p) if found.embedding else found.basis), *found.embedding)
        count = run(scores, np.zeros((1, own.p))).shape[1]
        return Trial(scores=scores, n_components=count, predictor=found.predictor, selected=None)


def is_sparse(name: str) -> bool:
    """Whether that candidate is fitted to the selected features alone."""
    return name != kind_of(name)


def kind_of(name: str) -> str:
    """The name of that candidate's twin on all the features, or else its own."""
    return name.removeprefix("sparse ")


def one_number(problem: Problem) -> bool:
    """Whether y is a single numeric response."""
    return problem.response.size == 1 and not problem.response.n_classes


def candidates(problem: Problem, names: Iterable[str], selected: int) -> list[Candidate]:
    """Those of the names that suit the problem, if so many features were selected."""
    found, asked = [], None if problem.auto else problem.n_components
    for name in sorted(set(names), key=NAMES.index):
        candidate = Candidate(name=name, count=asked)
        columns = selected if candidate.sparse else problem.p
        # Curves are of single features, which principal scores cannot give back.
        bends_scores = name not in WITH_DIRECTIONS and problem.mixes_features
        if not columns or bends_scores or not candidate.suits(problem, columns):
            continue
        if name == "pls" and problem.response.n_classes and problem.auto and "linear" in names:
            # Its probabilities, from discriminant analysis, are rash when few rows err.
            continue
        if candidate.kind == "mave" and asked is None:
            # Where a few features stand out, further components are sought among those.
            most = 1 if selected and not candidate.sparse else min(MOST_COMPONENTS, columns)
            found += [replace(candidate, count=count) for count in range(1, most + 1)]
        else:
            found.append(candidate)
    return found


def _as_one_score(trial: Trial) -> Trial:
    """A linear fit whose one score is its prediction, less the mean."""
    assert trial.predictor is not None
    (link,) = trial.predictor.chain
    assert isinstance(link, Affine)
    size = float(np.linalg.norm(link.matrix))
    direction = link.matrix / size if size else np.eye(len(link.matrix), 1)
    return replace(
        trial,
        scores=joined(trial.scores, (Affine(direction),)),
        n_components=1,
        predictor=Predictor((Affine(np.array([[size]]), link.bias),)),
    )
