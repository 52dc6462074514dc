"""A customer's history, made ready for forecasting: incidents hidden, and lasting changes adopted."""

from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np

from offkilter.anomaly.baseline import WEEK, Forecast, forecast, shifted
from offkilter.anomaly.checks import Outlook
from offkilter.anomaly.incidents.memory import Memory
from offkilter.anomaly.new_normal import adopt, recovery
from offkilter.anomaly.special_days import HOLIDAY, days_of
from offkilter.anomaly.standing import GONE_DAYS
from offkilter.anomaly.state import Channel
from offkilter.anomaly.timeline import Series, Timeline, ratio

_NEGATIVE_SHARE = 0.2  # of a sum's bulk, beyond which it is a balance rather than a flow with some refunds
# A flow is occasional if at most this share of its days have events, and no weekday has them this regularly. Fewer than
# a few such days are exceptions to a flow that is always empty.
_OCCASIONAL_SHARE, _REGULAR_SHARE, _OCCASIONS = 0.5, 0.85, 4
_AROUND_HOLIDAYS = (0.25, 2.0)  # times its usual level, between which a flow is unremarkable on such days
_NEAR_HABIT = 0.8  # of its long-run level, to which a flow may go back at any time
# From this many missing readings, the next may hold their use too: up to this many times the mean for each.
_GAP, _GAP_RATE = 2, 4
_OLD_MIX_WEIGHT = 0.01  # of the days before a lasting change
_SETTLING_MARGIN = 0.3  # of a change, by which its first day may have misjudged it


class Case:
    def __init__(self, timeline: Timeline, memory: Memory, fleet_events: list[date]) -> None:
        self.timeline, self.memory, self.grid = timeline, memory, timeline.grid
        self.days = days_of(timeline)
        self.changes = sorted(row for day in memory.changes if (row := self.grid.row(day)) > WEEK)
        self.away = _absences(timeline.active)
        self.hidden = self.away.copy()
        self.excused = self.away | self.grid.marks(memory.confirmed)  # days that set no records
        self.precedents = ~self.away  # the days that show what the customer can do
        self.hide(list(memory.unusual))
        # An event that hit much of the fleet had a cause of its own, and says nothing of this customer's ways.
        # And an incident that lasts is one precedent, not one a day.
        self.set_aside([*memory.confirmed, *memory.shared, *fleet_events, *memory.sequels])

    def set_aside(self, days: list[date]) -> None:
        """Keeps days from all that is learnt."""
        marked = self.grid.marks(set(days) - self.memory.ordinary - self.memory.adopted)
        self.hidden |= marked
        self.precedents &= ~marked

    def hide(self, outliers: list[date]) -> None:
        """Keeps days from the forecasts. A harmless spike is kept out too: it would make the next days look low."""
        self.hidden |= self.grid.marks(set(outliers) - self.memory.adopted)

    def channels(self) -> list[Channel]:
        """The series that are worth watching."""
        pipeline, found = self.timeline.pipeline, []
        counted = any(metric.counts_rows for metric in pipeline.metrics.values())
        for name, metric in pipeline.metrics.items():
            readings = self.timeline.readings[name]
            values = np.nan_to_num(readings.value)
            negative = -values[values < 0].sum() > _NEGATIVE_SHARE * values[values > 0].sum()
            adds_up = self._adds_up(name)
            lump = self._lump(name) if adds_up else 0.0
            value = Channel(metric=name, aspect="value", flow=adds_up and (not negative or lump > 0), lump=lump)
            found.append(value)
            if lump:
                continue
            # A meter has about as many readings in every bucket. Orders do not, and their number and size are
            # each far steadier than their sum.
            events = readings.events[readings.events > 0]
            if metric.shape not in {"sum", "average"} or not len(events) or np.mean(events == np.median(events)) > 0.9:
                continue
            if metric.shape == "sum" and not pipeline.missing_is_zero(name):
                continue
            if metric.shape == "sum" and not counted:
                found.append(Channel(metric=name, aspect="events", flow=True))
                counted = True
            if not negative and np.isfinite(readings.size).any():
                value.parted = metric.shape == "sum"
                found.append(Channel(metric=name, aspect="size", flow=False))
        return found

    def _lump(self, metric: str) -> float:
        """The usual total of a day that is not empty, if most are and no weekday can be counted on. Otherwise 0."""
        series = self.timeline.series(metric, "value", flow=True)
        known = series.weights.any(axis=1) & ~self.away & ~self.days.closed
        totals, weekday = np.abs(series.values).sum(axis=1)[known], self.days.weekday[known]
        filled = totals > 0
        by_weekday = ratio(np.bincount(weekday, filled, WEEK), np.bincount(weekday, minlength=WEEK))
        if filled.sum() < _OCCASIONS or filled.mean() > _OCCASIONAL_SHARE or by_weekday.max() >= _REGULAR_SHARE:
            return 0.0
        return float(np.minimum(totals[filled], 5 * np.median(totals[filled])).mean())

    def series(self, channel: Channel, changes: list[int] | None = None) -> Series:
        """With the days before each lasting change restated. Hidden days are still in it."""
        series, pipeline = self.timeline.series(channel.metric, channel.aspect, channel.flow), self.timeline.pipeline
        # The use of a cumulative meter is already unknown where a gap hides it.
        metered = pipeline.metrics[channel.metric].shape == "sum" and not pipeline.missing_is_zero(channel.metric)
        if metered and not pipeline.source.cumulative:
            series = _without_catching_up(series)
        for start in self.changes if changes is None else changes:
            if end := recovery(series, self.hidden, self.days, start):
                row = np.arange(len(series.values))
                series = series.without((row >= start) & (row < end))
            else:
                series = replace(series, values=adopt(series.without(self.hidden), self.days, start).values)
        return series

    @property
    def calm(self) -> np.ndarray:
        """The days whose noise is ordinary."""
        return ~self.hidden | self.grid.marks(self.memory.ordinary)

    def mix_weights(self) -> np.ndarray:
        weights = (~self.hidden).astype(float)
        for start in self.changes:
            weights[:start] *= _OLD_MIX_WEIGHT
        return weights

    def outlook(self, channel: Channel, forecast: Forecast, expected: np.ndarray, steady: np.ndarray) -> Outlook:
        floor, ceiling = expected.copy(), expected.copy()
        # Breaks differ too much to learn from one another: one day may be like a working day, the next like a Sunday.
        rows = np.flatnonzero(self.days.breaks)
        if len(rows):
            undone = -channel.baseline.effects.get(HOLIDAY, 0.0) * self.days.holiday[rows]
            monday = rows - self.days.weekday[rows]
            friday_to_sunday = (forecast.profile[np.maximum(monday - back, 0)] for back in (3, 2, 1))
            ways = [expected[rows], shifted(expected[rows], undone, channel.flow), *friday_to_sunday]
            floor[rows], ceiling[rows] = np.min(ways, axis=0), np.max(ways, axis=0)
        if channel.flow:
            around = self.days.breaks & ~self.days.holiday
            floor[around], ceiling[around] = (
                np.clip(side[around], *(times * expected[around] for times in _AROUND_HOLIDAYS))
                for side in (floor, ceiling)
            )
        # The recent level follows a household that is away, or a gauge that runs high. Its return is no incident.
        habit = shifted(forecast.profile, forecast.lift, channel.flow)
        near = _NEAR_HABIT if channel.flow else 1
        floor, ceiling = np.minimum(floor, habit / near), np.maximum(ceiling, habit * near)
        if channel.aspect == "events" or (channel.aspect == "value" and self._adds_up(channel.metric)):
            # A bucket that a clock change shortens or stretches may hold that much less or more, or the same.
            floor, ceiling = np.minimum(floor, floor * self._lengths), np.maximum(ceiling, ceiling * self._lengths)
        if channel.flow:
            floor[self.days.closed | bool(channel.lump)] = 0
        return Outlook(expected, floor, ceiling, forecast.anchor, steady & ~self.days.closed & ~self.days.breaks)

    def _adds_up(self, metric: str) -> bool:
        return self.timeline.pipeline.metrics[metric].shape in {"count", "sum"}

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Of each day's buckets, as a share of `every`."""
        grid, cells = self.grid, self.grid.shape[0] * self.grid.shape[1]
        shares = (grid.end - grid.start) / self.timeline.pipeline.bucket.total_seconds()
        total, count = np.bincount(grid.cell, shares, cells), np.bincount(grid.cell, minlength=cells)
        return ratio(total, count, 1.0).reshape(grid.shape)

    def settle(self, channel: Channel, outlook: Outlook) -> None:
        """While a new level has been seen for less than a week, neither it nor the old one is unusual today."""
        today = self.timeline.today
        if not self.changes or (age := today - self.changes[-1]) >= WEEK:
            return
        before = self.series(channel, self.changes[:-1]).without(self.hidden | (np.arange(today + 1) >= today - age))
        old, new = forecast(before, self.days, channel.baseline).expected[today], outlook.expected[today]
        beyond = new + (new - old) * _SETTLING_MARGIN / age
        outlook.floor[today] = np.min([outlook.floor[today], old, beyond], axis=0)
        outlook.ceiling[today] = np.max([outlook.ceiling[today], old, beyond], axis=0)
        outlook.steady[:] = False


def _without_catching_up(series: Series) -> Series:
    """A meter that has been out of reach may report all use since. A reading that this explains is not judged."""
    weights = series.weights.flatten()
    read = np.flatnonzero(weights)
    if len(read) > 1:
        spacing, read, slots = np.diff(read), read[1:], series.weights.shape[1]
        late = spacing >= np.quantile(spacing, 0.75) + _GAP
        nightly = ratio(np.bincount(read % slots, late), np.bincount(read % slots)) > 0.5
        explained = series.values.flat[read] <= _GAP_RATE * spacing * series.mean
        weights[read[late & explained & ~nightly[read % slots]]] = 0
    return replace(series, weights=weights.reshape(series.weights.shape))


def _absences(active: np.ndarray) -> np.ndarray:
    """The days on which a customer that is there most days had left, before it came back."""
    away, days = np.zeros(len(active), bool), np.flatnonzero(active)
    pauses = np.diff(days)
    if len(pauses) > WEEK and np.median(pauses) == 1:
        for place in np.flatnonzero(pauses > GONE_DAYS):
            away[days[place] + 1 : days[place + 1]] = True
    return away
