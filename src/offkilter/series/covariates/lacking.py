"""Which customers' days are scored or forecast without a covariate's value."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import Period, days_between, period_number
from offkilter.plurals import counted
from offkilter.series.batch import Customer
from offkilter.series.covariates.config import LOOK_AHEAD
from offkilter.series.covariates.values import CovariateColumn, CovariateValues
from offkilter.series.covariates.versions import ALWAYS
from offkilter.series.history.losses import day_range

USUAL_WEEKS = 5  # a customer is expected on the weekdays on which it had rows in most of these, or has not met yet
Lacking = dict[str, tuple[int, set[date]]]  # by covariate: how many customers, and on which days


@dataclass(frozen=True)
class Needed:
    """The days whose values a run needs. Where a customer has no rows, as when it is closed, it needs none."""

    days: frozenset[date]
    last: date  # of history. Later days are forecast.
    period: Period
    own: Collection[str]  # the source's columns, whose missing row means a closed day until they end
    fixed: Collection[str]  # those to look at

    @property
    def span(self) -> list[date]:
        first = min(*self.days, self.last - timedelta(weeks=USUAL_WEEKS))
        return days_between(first, max(*self.days, self.last) + LOOK_AHEAD)

    def lacking(self, customers: Sequence[Customer], activity: pa.Table, values: CovariateValues) -> Lacking:
        span = self.span
        expected, found = self._expected(customers, activity), {}
        rows = np.array([period_number(day, self.period) for day in span])
        is_past = np.array([day <= self.last for day in span])
        for column in values.columns:
            if column.zero or not (column.dated or column.name in self.fixed):
                continue
            known = np.array([self._known(values, each.id, column, span[0], rows) for each in customers])
            lacks = expected & ~known
            if column.name in self.own:
                lacks &= is_past | ~np.logical_or.accumulate(known[:, ::-1], axis=1)[:, ::-1]
            if lacks.any():
                found[column.name] = int(lacks.any(1).sum()), {span[at] for at in np.flatnonzero(lacks.any(0))}
        return found

    def _expected(self, customers: Sequence[Customer], activity: pa.Table) -> np.ndarray:
        span = self.span
        active, today = np.zeros((len(customers), len(span)), bool), (self.last - span[0]).days
        who = pc.index_in(activity["customer"], pa.array([each.id for each in customers], pa.string())).to_numpy()
        active[who, activity["day"].cast(pa.int32()).to_numpy() - (span[0] - ALWAYS).days] = True
        weeks = slice(today + 1 - 7 * USUAL_WEEKS, today + 1)
        begun = np.array([(each.first_day - span[0]).days for each in customers])[:, None] <= np.arange(len(span))
        seen, chances = (each[:, weeks].reshape(len(customers), USUAL_WEEKS, 7).sum(1) for each in (active, begun))
        usual = 2 * seen >= chances if self.period == "day" else seen > 0
        active[:, today + 1 :] = np.take(usual, np.arange(len(span) - today - 1) % 7, axis=1)
        ends = np.array([((each.end_date or span[-1]) - span[0]).days for each in customers])
        return active & np.array([day in self.days for day in span]) & (np.arange(len(span)) <= ends[:, None])

    @staticmethod
    def _known(
        values: CovariateValues, customer: str, column: CovariateColumn, first: date, rows: np.ndarray
    ) -> np.ndarray:
        """A week or month needs a value on any of its days."""
        cells = values.of(customer, column)
        if not column.dated:
            return np.full(len(rows), len(cells.value) > 0)
        at = cells.day.astype(int) - (first - ALWAYS).days
        return np.bincount(rows[at[(at >= 0) & (at < len(rows))]] - rows[0], minlength=len(rows))[rows - rows[0]] > 0


def lacking_notices(found: Iterable[Lacking], columns: Mapping[str, CovariateColumn]) -> list[str]:
    """Covariates that lack the same share a notice."""
    totals: Lacking = {}
    for name, (count, days) in (item for each in found for item in each.items()):
        before = totals.get(name, (0, set()))
        totals[name] = before[0] + count, before[1] | days
    names = defaultdict(list)
    for name, (count, days) in totals.items():
        when = f" on {day_range(days)}" if len(days) == 1 else f" on {len(days)} days from {day_range(days)}"
        names[f"{counted(count, 'customer')}{when * columns[name].dated}"].append(f'"{name}"')
    return [
        f"covariates: there is no value of {', '.join(which)} for {who}. The models use the usual value in its place."
        for who, which in names.items()
    ]
