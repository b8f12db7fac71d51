"""The statistics gathered so far from one table, and the means to gather more."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdrx import engine
from sdrx.data.gaps import Inspector
from sdrx.data.response import Response
from sdrx.data.samples import Clock
from sdrx.data.scan import Plan, Sums, scan, working_values
from sdrx.data.table import Table
from sdrx.errors import InputError

if TYPE_CHECKING:
    from sdrx.plugin.needs import Need


@dataclass(frozen=True)
class Survey:
    """A table with its rows settled, or None for bare statistics, and the passes made over it.

    The first pass covers every row and defines the features and their mean.
    """

    table: Table | None
    response: Response
    clock: Clock | None
    passes: list[Sums]
    #: How many features are not masked, if that was looked up before the first pass.
    unmasked: int | None = None

    @property
    def width(self) -> int:
        """The number of features, less any that are known to be masked."""
        return len(self.passes[0].features) if self.passes else self.unmasked or self.rows.width

    @property
    def rows(self) -> Table:
        """The table, for work that statistics cannot do."""
        if self.table is None:
            raise InputError(
                "This needs the rows of the data, or a statistic that was not gathered. Name the "
                "method, with the same options, in sdrx.moments(methods=...), or fit on x and y."
            )
        return self.table

    def plans(self, needs: Iterable[Need[Any]]) -> dict[str, Plan]:
        """The plans that meet all the needs, each statistic once."""
        plans: dict[str, Plan] = {}
        for need in dict.fromkeys(needs):
            for key, plan in need.plans(self).items():
                if key not in plans or plan.covariances:
                    plans[key] = plan
        return plans

    def find(self, need: Need[Any]) -> Sums:
        """The sums that meet a need, from another pass if no earlier one does."""
        for sums in self.passes:
            if need.met_by(sums, self.response):
                return sums
        return self.gather([need])

    def gather(self, needs: Iterable[Need[Any]]) -> Sums:
        """Make a pass. Those after the first leave out any unlabelled rows."""
        table, plans = self.rows, self.plans(needs)
        check_scan(self.width, plans)
        if self.passes:
            sums = scan(plans, table.with_unlabelled(False), Inspector())[0]
            self.passes.append(sums.only(self.passes[0].features))
        else:
            self.passes.append(scan(plans, table, Inspector())[0])
        return self.passes[-1]


def check_scan(width: int, plans: dict[str, Plan]) -> None:
    """Refuse a pass whose matrices would not fit."""
    engine.check_memory(
        working_values(width, plans),
        f"The moments of {width} features",
        "Pass max_rank= to work on that many principal components, or use fewer slices.",
    )
