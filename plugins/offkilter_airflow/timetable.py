"""A cron schedule whose runs are dated by the last day that they score: the local day before they are due."""

from datetime import date, time, timedelta

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction
from airflow.timetables.trigger import CronTriggerTimetable
from pendulum import DateTime

_DAY, _SECOND = timedelta(days=1), timedelta(seconds=1)


class DayBeforeTimetable(CronTriggerTimetable):
    """A run's data interval goes from its logical date to the time that it is due. Airflow stores this class's path."""

    @property
    def zone(self) -> str:
        return self.serialize()["timezone"]

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        earliest = restriction.earliest and self._midnight(self._first_day_from(restriction.earliest) + _DAY)
        if last := last_automated_data_interval:  # a day has one run, even if the schedule moves to a later hour
            tomorrow = last.end.in_timezone(self.zone).date() + _DAY
            last = DataInterval.exact(self._midnight(tomorrow) - _SECOND)
        due = super().next_dagrun_info(
            last_automated_data_interval=last,
            restriction=TimeRestriction(earliest, None, restriction.catchup),
        )
        assert due is not None  # there is no latest
        day = due.run_after.in_timezone(self.zone).date() - _DAY
        if restriction.latest and not self._reaches(restriction.latest, day):
            return None
        return DagRunInfo.interval(self._logical_date(day), due.run_after)

    def _midnight(self, day: date) -> DateTime:
        return pendulum.datetime(day.year, day.month, day.day, tz=self.zone).in_timezone("UTC")

    def _start(self, day: date) -> DateTime:
        """The first instant that has this date both in the source's zone and in UTC, which gives Airflow's `ds`."""
        return max(self._midnight(day), pendulum.datetime(day.year, day.month, day.day))

    def _logical_date(self, day: date) -> DateTime:
        # Airflow makes no run whose logical date is taken, as it is by a run that was dated by when it was due.
        start = self._start(day)
        onwards = TimeRestriction(earliest=start, latest=None, catchup=True)
        due = super().next_dagrun_info(last_automated_data_interval=None, restriction=onwards)
        return start + _SECOND if due and due.run_after == start else start

    def _first_day_from(self, earliest: DateTime) -> date:
        day = earliest.in_timezone("UTC").date()
        return day if earliest <= self._logical_date(day) else day + _DAY

    def _reaches(self, latest: DateTime, day: date) -> bool:
        """A date without a time names its whole day, in whichever of the two zones it was given."""
        readings = (latest.in_timezone(zone) for zone in (self.zone, "UTC"))
        return self._start(day) <= latest or any((each.date(), each.time()) == (day, time()) for each in readings)
