"""Telling data that has not arrived from customers who went quiet.

A day is compared with the same weekday of earlier weeks, on rows as delivered, before `source.where`.
A day that looks thin or cut is waited for until it is final. From then on it is judged as it stands.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import islice, pairwise
from statistics import median
from zoneinfo import ZoneInfo

from offkilter.buckets import day_end, day_start, last_bucket_end, local_day
from offkilter.series.config import SeriesPipeline
from offkilter.series.tables import ACTIVITY
from offkilter.spellings import plain_id
from offkilter.store import Store
from offkilter.store.manifest import DayTotals, Manifest
from offkilter.store.parts import read_parts

_WEEKS = 6
_MIN_WEEKS = 2
_OUTAGE_WEEKS = 53  # how far back to look for weeks with data
_OUTAGE_PAUSES = 5  # a pause this many times the usual one, and over a week, is an outage
_STRAY_SHARE = 0.05  # of an ordinary day's rows
_STRAY_ROWS, _STRAY_HOURS = 5, 2  # a quiet day has its few rows all through the day
_AHEAD_SHARE = 0.25  # of the customers, whose files may be ahead of the others'
_FURTHEST_AHEAD = timedelta(hours=15)  # of UTC, that any zone is
_MOST = 0.75
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MIN_ROWS = 30  # where this many are usual, none at all is not chance
_MIN_FLEET = 5  # fewer customers can well fall silent together, and their incidents are few
_MIN_DAY_SHARE = 0.1  # a finished day that ends a little early is ordinary


@dataclass(frozen=True)
class MissingData:
    after: datetime | None  # buckets that end later are unknown; None for the whole day
    notice: str | None  # None where no data was due


@dataclass(frozen=True)
class Completeness:
    pipeline: SeriesPipeline
    store: Store
    manifest: Manifest
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    unstored: Mapping[date, set[str]] = field(default_factory=dict)  # customers that `activity` does not have yet

    @property
    def days(self) -> dict[date, DayTotals]:
        return self.manifest.sources.days if self.manifest.sources else {}

    def has_arrived(self, day: date) -> bool:
        return day in self.days and day not in self.strays

    def deadline(self, day: date) -> datetime:
        source = self.pipeline.source
        return day_end(day, source.timezone) + source.ready.grace + source.ready.timeout

    def is_final(self, day: date) -> bool:
        """The wait is over, or a later day has come and ended."""
        later = (each for each in reversed(self.days) if each > day and self.has_arrived(each))
        return self.now >= self.deadline(day) or any(day_end(each, self._zone) <= self.now for each in later)

    def gaps(self, days: Iterable[date], open_until: dict[date, datetime] | None = None) -> dict[date, MissingData]:
        """What is lacking on each of `days`. A day in `open_until` is judged up to that instant only."""
        gaps = {}
        for day in days:
            until = (open_until or {}).get(day)
            if not (day in self.days if until else self.has_arrived(day)):
                gap = self._empty(day, until)
            elif self.ends_as_exports_do(day) and not until:
                gap = self._after_last_row(day, None)
            elif self._is_trusted(day, earlier := self._earlier(day)) or self.is_final(day):
                gap = None
            else:
                gap = self._cut_short(day, earlier, until)
            if gap:
                gaps[day] = gap
        return gaps

    @property
    def _zone(self) -> str:
        return self.pipeline.source.timezone

    def _earlier(self, day: date) -> list[date]:
        return [each for each in _weeks_before(day, _WEEKS) if each in self.days]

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

    def _empty(self, day: date, until: datetime | None) -> MissingData | None:
        if self.pipeline.calendar.is_closed(day):
            return MissingData(None, None)
        hours = self._hours_through(day, until)
        usual = [sum(self.days[each].by_hour[:hours]) if each in self.days else 0 for each in self._telling_weeks(day)]
        # A source with a row every few days has true zeros, and so has a weekday that is always empty.
        if len(usual) >= _MIN_WEEKS and _low(usual) < (_MIN_ROWS if until else 1):
            return None
        return MissingData(None, f"No data has arrived for {day}.")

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

    @cached_property
    def strays(self) -> set[date]:
        """Days whose few rows came with another day's, or have a mistyped date. They count as empty."""
        found = {
            day
            for day in self.days
            if self._sliver_share(day)
            and len(earlier := self._earlier(day)) >= _MIN_WEEKS
            and not self.pipeline.calendar.is_closed(day)
            and self._is_sliver(day, earlier)
        }
        for day in sorted(self.days, reverse=True):
            if day not in found and not self._has_only_begun(day):
                break
            found.add(day)
        return found

    def _is_sliver(self, day: date, earlier: list[date]) -> bool:
        return self.days[day].rows < self._sliver_share(day) * _low([self.days[each].rows for each in earlier])

    def _sliver_share(self, day: date) -> float:
        """Of the usual rows, below which the day is a sliver."""
        today = self.days[day]
        if today.last < day_start(day, self._zone):  # only customers to the east have reached it
            return _MOST
        return _STRAY_SHARE * (today.rows <= _STRAY_ROWS or sum(map(bool, today.by_hour)) <= _STRAY_HOURS)

    def _has_only_begun(self, day: date) -> bool:
        """Of a day with no real one after it."""
        today, before = self.days[day], sorted(each for each in self.days if each < day)
        if not before:
            return False
        week = (self.days.get(day - timedelta(days=back)) for back in range(8))
        if sum(each.rows for each in week if each) < _STRAY_SHARE * median(self.days[each].rows for each in before):
            return True
        earlier = self._earlier(day) if len(self._earlier(day)) >= _MIN_WEEKS else before[-7:]
        usual = self._usual_customers(earlier)
        is_ahead = today.customers <= _AHEAD_SHARE * usual and today.last < day_start(day, self._zone) + _FURTHEST_AHEAD
        return self._is_sliver(day, earlier) or is_ahead

    def ends_as_exports_do(self, day: date) -> bool:
        """Exports end each day at one time, which is not the source's midnight. The rest is in the next one."""
        if self.pipeline.source.ready.marker or any(
            each > day and self.has_arrived(each) for each in reversed(self.days)
        ):
            return False
        last, cuts = self.days[day].last, self.manifest.sources.cut_at if self.manifest.sources else ()
        cut = max((each for each in cuts if each < last - _HOUR), default=None)
        went_on = cut and self.days.get(local_day(cut, self._zone))
        return bool(
            cut and went_on and went_on.last > cut + _HOUR and (last - cut + _HOUR) % _DAY <= 2 * _HOUR < last - cut
        )

    def _after_last_row(self, day: date, notice: str | None) -> MissingData:
        after = last_bucket_end(self.days[day].last, self._zone, self.pipeline.bucket)
        return MissingData(after if after > day_start(day, self._zone) else None, notice)

    def _cut_short(self, day: date, earlier: list[date], until: datetime | None) -> MissingData | None:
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
        return self._after_last_row(day, notice)

    def thin(self, days: Iterable[date]) -> dict[date, str]:
        """A notice for each day that is not final, and lacks many of the customers who are always there."""
        return {
            day: f"{found} The others count as silent if theirs have not "
            f"come by {self.deadline(day).astimezone(ZoneInfo(self._zone)):%Y-%m-%d %H:%M}."
            for day in days
            if not self.is_final(day) and (found := self.shortfall(day))
        }

    def shortfall(self, day: date) -> str | None:
        """A sentence, if the day lacks many of the customers who are always there."""
        share = self.pipeline.source.ready.min_share
        if not self.has_arrived(day) or self._is_trusted(day, earlier := self._earlier(day)):
            return None
        if self.days[day].customers >= share * (usual := self._usual_customers(earlier)):
            return None
        present = self._customers([day, *earlier])
        regulars = set.intersection(*(present[each] for each in earlier if self.days[each].customers >= share * usual))
        came = len(regulars & present[day])
        if len(regulars) < max(_MIN_FLEET, usual / 2) or came >= share * len(regulars):
            return None
        return (
            f"The data for {day} looks half-delivered: it has rows for {came:,} of the {len(regulars):,} "
            f"customers who always have some on a {day:%A}."
        )

    def _customers(self, days: list[date]) -> dict[date, set[str]]:
        rows = read_parts(self.store, self.manifest.parts("activity"), ACTIVITY, days=days)
        present = defaultdict(set, {day: set(customers) for day, customers in self.unstored.items()})
        for day, customer in zip(rows["day"].to_pylist(), rows["customer"].to_pylist(), strict=True):
            present[day].add(plain_id(customer))
        return present


def _weeks_before(day: date, count: int) -> list[date]:
    return [day - timedelta(weeks=back) for back in range(1, count + 1) if day.toordinal() > 7 * back]


def _low(values: list[int]) -> int:
    """The lower quartile: what nearly every week reaches, though one bad week does not set it."""
    return sorted(values)[len(values) // 4]
