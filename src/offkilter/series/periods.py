"""Whether a week or a month is whole, from what is known of its days. Each goes by its last day.

One missing day spoils a whole period. So an empty day counts as missing only where that is plainly not chance.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import islice, pairwise
from statistics import median

from offkilter.buckets import (
    Period,
    days_between,
    first_day_of,
    last_closed,
    last_day_of,
    period_name,
    period_of,
    period_of_dates,
)
from offkilter.hashing import digest
from offkilter.series.completeness import Completeness, MissingData
from offkilter.store.manifest import Manifest, Snapshot

_WEEKS, _PERIODS = 12, 6  # that show what is usual
_TELLING_ROWS = 10  # a weekday with fewer may be empty by chance,
_STEADY = 1.25  # unless all but its extremes are within this factor, as with a row of totals for each customer
_OUTAGE_PAUSES, _SHORTEST_OUTAGE = 2, 7  # times the longest usual pause, and days


def stored_period(stored: Snapshot) -> Period:
    return period_of(stored.sources.every if stored.sources else None)


def history_digest(view: Manifest, day: date) -> str:
    """Of all that the results of a day, or of the period that it closes, follow from."""
    if (period := stored_period(view)) == "day":
        return view.digest_of(day)
    return digest([view.digest_of(each) for each in days_between(first_day_of(day, period), day)])


@dataclass(frozen=True)
class Periods:
    daily: Completeness

    @property
    def period(self) -> Period:
        return self.daily.pipeline.period

    @cached_property
    def delivered(self) -> list[date]:
        return sorted(filter(self.daily.has_arrived, self.daily.days))

    def days_with_rows(self, day: date) -> list[date]:
        """Of the period that holds the day."""
        before, last = last_day_of(day, self.period, -1), last_day_of(day, self.period)
        return self.delivered[bisect(self.delivered, before) : bisect(self.delivered, last)]

    def comes_at_once(self, day: date) -> bool:
        """Around then, the source has rows on just one day of each period, so that day completes it."""
        start = max(bisect(self.delivered, last_day_of(day, self.period)) - _PERIODS - 1, 0)
        return period_of_dates([self.delivered[start : start + _PERIODS + 1]]) == self.period

    def latest(self, day: date) -> date:
        """The last period that should be whole, given the source through `day`."""
        closed = last_closed(day, self.period)
        if not self.comes_at_once(day):
            return closed
        if any(each <= day for each in self.days_with_rows(day)):
            return last_day_of(day, self.period)
        # Whatever their date, a period's rows may be delivered during the next one.
        return closed if self.days_with_rows(closed) else last_day_of(closed, self.period, -1)

    def gap(self, last: date) -> MissingData | None:
        """What keeps a period from being judged, or learnt from."""
        came, name = self.days_with_rows(last), period_name(last, self.period)
        days = days_between(first_day_of(last, self.period), last)
        if not came and (last < min(self.delivered, default=date.max) or all(map(self._is_closed, days))):
            return MissingData(None, None)
        if not came and self._usually_has_rows(last):
            return MissingData(None, f"No data has arrived for {name}.")
        if lacking := [day for day in days if self._is_missing(day)]:
            which = f"{len(lacking)} days from {lacking[0]} to {lacking[-1]}" if lacking[1:] else lacking[0]
            return MissingData(None, f"No data has arrived for {which}, so {name} is not scored.")
        if came and self.daily.now < self.daily.deadline(last) and self.comes_at_once(last) and self._is_thin(came[0]):
            return MissingData(None, f"The data for {name} lacks many customers. It is scored once it has ended.")
        if cut := self.daily.gaps(came[-1:]):
            return MissingData(None, cut[came[-1]].notice)
        thin = self.daily.thin(came[-1:])
        return MissingData(None, f"{thin[came[-1]]} Until then {name} is not scored.") if thin else None

    def last_usual_day(self, last: date) -> date | None:
        """The day of a period that a run waits for."""
        days = reversed(days_between(first_day_of(last, self.period), last))
        return next((day for day in days if self._may_be_due(day) and self._is_usual(day)), None)

    def _is_missing(self, day: date) -> bool:
        if self.daily.has_arrived(day) or not self._may_be_due(day):
            return False
        longest, latest = self._longest_pause(day), self.delivered[-1]
        has_stopped = day > latest and self._open_days(latest, day) >= longest
        return has_stopped or self._is_outage(day, longest) or self._is_usual(day)

    def _may_be_due(self, day: date) -> bool:
        return day > min(self.delivered[:1], default=date.max) and not (self._is_closed(day) or self.comes_at_once(day))

    def _is_usual(self, day: date) -> bool:
        """Whether days like it have rows so reliably that none is not chance."""
        longest = self._longest_pause(day)
        weeks = self._alike(lambda later: day + timedelta(weeks=later), _WEEKS, longest)
        low, filled = weeks[len(weeks) // 4] if weeks[1:] else 0, [rows for rows in weeks if rows]
        if not (low >= _TELLING_ROWS or (low and filled[-2:][0] <= _STEADY * filled[:2][-1])):
            return False
        # Bills that go out from the 1st to the 28th fill every weekday.
        months = self._alike(lambda later: _months_later(day, later), _PERIODS, longest)
        return len(months) < 2 or any(months)

    def _is_thin(self, day: date) -> bool:
        recent = self.delivered[: bisect(self.delivered, day)][-_PERIODS:]
        usual = median(self.daily.days[each].customers for each in recent)
        return self.daily.days[day].customers < self.daily.pipeline.source.ready.min_share * usual

    def _is_closed(self, day: date) -> bool:
        return self.daily.pipeline.calendar.is_closed(day)

    def _open_days(self, after: date, through: date) -> int:
        """Counted over a year at most, which is longer than any usual pause."""
        first = max(after + timedelta(days=1), through - timedelta(days=365))
        return sum(not self._is_closed(each) for each in days_between(first, through))

    def _usually_has_rows(self, last: date) -> bool:
        """Otherwise the source is so sparse that an empty period is a true zero."""
        earlier = (each for each in self._pauses if each < last)
        steps = [last_day_of(one, self.period, 1) == other for one, other in pairwise(earlier)][-2 * _PERIODS :]
        return 4 * sum(steps) >= 3 * len(steps)

    @cached_property
    def _pauses(self) -> dict[date, int]:
        """For each period that has rows, the longest step to one of its days with rows, in days that are not closed."""
        found = defaultdict[date, int](int)
        for earlier, later in pairwise(self.delivered):
            last = last_day_of(later, self.period)
            found[last] = max(found[last], self._open_days(earlier, later))
        return dict(found)

    def _longest_pause(self, day: date) -> int:
        """Of recent periods, but for one that may have been an outage."""
        start = max(bisect(list(self._pauses), day) - _PERIODS, 0)
        pauses = sorted(islice(self._pauses.values(), start, start + _PERIODS))
        return max(pauses[-2:][0], 1) if pauses else 1

    def _is_outage(self, day: date, longest: int) -> bool:
        place = bisect(self.delivered, day)
        if day in self.daily.days or not 0 < place < len(self.delivered):
            return False
        pause = (self.delivered[place] - self.delivered[place - 1]).days
        return pause > max(_OUTAGE_PAUSES * longest, _SHORTEST_OUTAGE)

    def _alike(self, shifted: Callable[[int], date | None], count: int, longest: int) -> list[int]:
        """The rows of like days before it, ascending. Where the source had only just begun, later ones help."""
        others = (shifted(later) for later in (*range(-1, -2 * count, -1), *range(1, count)))
        within = (each for each in others if each and self.delivered[0] <= each <= self.delivered[-1])
        telling = (each for each in within if not self._is_closed(each) and not self._is_outage(each, longest))
        return sorted(self.daily.days[each].rows if each in self.daily.days else 0 for each in islice(telling, count))

    def outdated(self) -> set[date]:
        """The published periods whose data has changed, or has come in full at last."""
        view = self.daily.manifest
        return {
            last
            for last, state in view.scored.items()
            if self.days_with_rows(last) or state.missing
            if state.digest != history_digest(view, last) or (state.missing and not self.gap(last))
        }


def _months_later(day: date, later: int) -> date | None:
    first = first_day_of(day, "month", later)
    return first.replace(day=day.day) if day.day <= last_day_of(first, "month").day else None
