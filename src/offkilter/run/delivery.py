"""Telling data that has not arrived from customers who went quiet.

A day is compared with the same weekday of earlier weeks, on rows as delivered, before `source.where`.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice, pairwise
from statistics import median
from zoneinfo import ZoneInfo

from offkilter.buckets import day_end, day_start, last_bucket_end
from offkilter.pipeline.anomaly import AnomalyPipeline
from offkilter.store import Store
from offkilter.store.manifest import Delivery, Manifest
from offkilter.store.parts import read_parts
from offkilter.tables import ACTIVITY

_WEEKS = 6
_MIN_WEEKS = 2
_OUTAGE_WEEKS = 53  # how far back to look for weeks with data
_OUTAGE_PAUSES = 5  # a pause this many times the usual one, and over a week, is an outage
_STRAY_SHARE = 0.05  # of one ordinary day's rows, in a whole week
_MIN_ROWS = 30  # where this many are usual, none at all is not chance
_MIN_FLEET = 5  # fewer customers can well fall silent together, and their incidents are few
_MIN_DAY_SHARE = 0.1  # a finished day that ends a little early is ordinary


@dataclass(frozen=True)
class Gap:
    after: datetime | None  # buckets that end later are unknown; None for the whole day
    notice: str | None  # None where no data was due


@dataclass(frozen=True)
class Deliveries:
    pipeline: AnomalyPipeline
    store: Store
    manifest: Manifest

    @property
    def days(self) -> dict[date, Delivery]:
        return self.manifest.sources.days if self.manifest.sources else {}

    def gaps(self, days: Iterable[date], open_until: dict[date, datetime] | None = None) -> dict[date, Gap]:
        """What is lacking on each of `days`. A day in `open_until` is judged up to that instant only."""
        ready, gaps, thin = self.pipeline.source.ready, {}, {}
        for day in days:
            until = (open_until or {}).get(day)
            earlier = [each for each in _weeks_before(day, _WEEKS) if each in self.days]
            if day not in self.days:
                gap = self._empty(day, until)
            elif self._is_trusted(day, earlier):
                gap = None
            else:
                gap = self._cut_short(day, earlier, until)
                few = self.days[day].customers < ready.min_share * self._usual_customers(earlier)
                if few and not gap and not until:
                    thin[day] = earlier
            if gap:
                gaps[day] = gap
        return gaps | self._lacking_regulars(thin)

    def _is_trusted(self, day: date, earlier: list[date]) -> bool:
        ready = self.pipeline.source.ready
        if ready.marker or not ready.min_share or self.pipeline.calendar.is_closed(day):
            return True
        return len(earlier) < _MIN_WEEKS or self._usual_customers(earlier) < _MIN_FLEET

    def _usual_customers(self, earlier: list[date]) -> float:
        return median(self.days[each].customers for each in earlier)

    def _hours_through(self, day: date, until: datetime | None) -> int:
        """How many hours on the source's clock have passed in full."""
        zone = self.pipeline.source.timezone
        return 24 if until is None or until >= day_end(day, zone) else until.astimezone(ZoneInfo(zone)).hour

    def _empty(self, day: date, until: datetime | None) -> Gap | None:
        if self.pipeline.calendar.is_closed(day):
            return Gap(None, None)
        hours = self._hours_through(day, until)
        usual = [sum(self.days[each].by_hour[:hours]) if each in self.days else 0 for each in self._telling_weeks(day)]
        # A source with a row every few days has true zeros, and so has a weekday that is always empty.
        if len(usual) >= _MIN_WEEKS and _low(usual) < (_MIN_ROWS if until else 1):
            return None
        return Gap(None, f"No data has arrived for {day}.")

    def _telling_weeks(self, day: date) -> list[date]:
        """The same weekday of earlier weeks, but not holidays or outages, or a dead feed would pass for a quiet one."""
        delivered = sorted(each for each in self.days if each < day)
        pauses = [later - earlier for earlier, later in pairwise([*delivered, day])]
        if not pauses:
            return []
        outage = max(timedelta(weeks=1), _OUTAGE_PAUSES * sorted(pauses)[len(pauses) // 2])
        weeks = (each for each in _weeks_before(day, _OUTAGE_WEEKS) if each >= delivered[0])
        alive = (each for each in weeks if each in self.days or pauses[bisect(delivered, each) - 1] <= outage)
        return list(islice((each for each in alive if not self.pipeline.calendar.is_closed(each)), _WEEKS))

    def is_stray(self, day: date) -> bool:
        """A handful of rows, long after the last day with real traffic."""
        week = (self.days.get(day - timedelta(days=back)) for back in range(8))
        near = sum(delivery.rows for delivery in week if delivery)
        earlier = [delivery.rows for each, delivery in self.days.items() if each < day]
        return bool(earlier) and near < _STRAY_SHARE * median(earlier)

    def _cut_short(self, day: date, earlier: list[date], until: datetime | None) -> Gap | None:
        today, zone, hours = self.days[day], self.pipeline.source.timezone, self._hours_through(day, until)
        last = max(hour for hour, rows in enumerate(today.by_hour) if rows)
        if last >= hours:
            return None
        lacking = _low([sum(self.days[each].by_hour[last + 1 : hours]) for each in earlier])
        usual_last = _low([self.days[each].by_hour[last] for each in earlier])
        if until and today.by_hour[last] < usual_last / 2:
            lacking += usual_last - today.by_hour[last]
        share = 0 if until else _MIN_DAY_SHARE
        if lacking < max(_MIN_ROWS, share * _low([self.days[each].rows for each in earlier])):
            return None
        notice = (
            f"The data for {day} stops at {today.last.astimezone(ZoneInfo(zone)):%H:%M} for every customer, where "
            f"{lacking:,} or more rows usually follow. The rest of the day is scored when it arrives."
        )
        after = last_bucket_end(today.last, zone, self.pipeline.bucket)
        return Gap(after if after > day_start(day, zone) else None, notice)

    def _lacking_regulars(self, thin: dict[date, list[date]]) -> dict[date, Gap]:
        """Of the days with few customers, those that lack the ones who are always there."""
        needed = {each for day, earlier in thin.items() for each in (day, *earlier)}
        rows = read_parts(self.store, self.manifest.parts("activity"), ACTIVITY, days=needed)
        present: dict[date, set[str]] = defaultdict(set)
        for day, customer in zip(rows["day"].to_pylist(), rows["customer"].to_pylist(), strict=True):
            present[day].add(customer)
        gaps, share = {}, self.pipeline.source.ready.min_share
        for day, earlier in thin.items():
            usual = self._usual_customers(earlier)
            regulars = set.intersection(*(present[each] for each in earlier if len(present[each]) >= share * usual))
            came = len(regulars & present[day])
            if len(regulars) >= max(_MIN_FLEET, usual / 2) and came < share * len(regulars):
                gaps[day] = Gap(
                    None,
                    f"The data for {day} looks half-delivered: it has rows for {came:,} of the {len(regulars):,} "
                    f"customers who always have some on a {day:%A}. It is scored when the rest arrives. "
                    "If it is complete, lower source.ready.min_share.",
                )
        return gaps


def _weeks_before(day: date, count: int) -> list[date]:
    return [day - timedelta(weeks=back) for back in range(1, count + 1) if day.toordinal() > 7 * back]


def _low(values: list[int]) -> int:
    """The lower quartile: what nearly every week reaches, though one bad week does not set it."""
    return sorted(values)[len(values) // 4]
