"""Which of a customer's days each fit may learn from. A mask is made anew each time, so no caller can change it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np

from offkilter.anomaly.history.memory import IncidentMemory
from offkilter.anomaly.history.screening import LASTING_DAYS
from offkilter.anomaly.history.timeline import Timeline
from offkilter.series.forecasting.calendar_effects import CalendarDays, calendar_days
from offkilter.series.forecasting.matrices import WEEK, run_lengths
from offkilter.series.traits import absent_days

_REFERENCE_DAYS = 182  # at most. More would be slower to follow a change in a customer's noise.
_LONG_HISTORY = 6 * WEEK  # from which the first two weeks can be spared, whose forecasts overstate the noise
_SPARED_PART = 3  # a shorter history spares one week, or a third of its days if that is less


@dataclass(frozen=True)
class CustomerHistory:
    timeline: Timeline
    memory: IncidentMemory
    fleet_events: Sequence[date] = ()
    outliers: Sequence[date] = ()  # days that look like incidents, reported or not
    scoring: bool = False  # the last day is the one being judged

    @cached_property
    def days(self) -> CalendarDays:
        timeline, calendar = self.timeline, self.timeline.pipeline.calendar
        region = timeline.customer.holidays or calendar.holidays
        listed = tuple(calendar.dates), tuple(calendar.closed)
        return calendar_days(timeline.grid.first, timeline.last, region, *listed, timeline.grid.period)

    @property
    def level_shifts(self) -> list[int]:
        """The row at which each starts."""
        return sorted(row for day in self.memory.level_shifts if (row := self.timeline.grid.row(day)) > WEEK)

    @property
    def absent(self) -> np.ndarray:
        """The days on which a customer that is there most days had left, before it came back."""
        return absent_days(self.timeline.active, self.timeline.grid.period)

    @property
    def excused(self) -> np.ndarray:
        """Days that set no records, and show no calendar effects."""
        return self.absent | self.timeline.grid.mask(self.memory.confirmed)

    @property
    def excluded(self) -> np.ndarray:
        """Days that are kept from all that is learnt."""
        return self._excluded.copy()

    @cached_property
    def _excluded(self) -> np.ndarray:
        memory = self.memory
        # An event that hit much of the fleet had a cause of its own, and says nothing of this customer's ways.
        shared = (row["day"] for episode in memory.episodes for row in episode.rows if row["parent"])
        # And an incident that lasts is one precedent, not one a day.
        sequels = (day for episode in memory.episodes for day in episode.days[1:])
        grid, settled = self.timeline.grid, memory.ordinary | memory.adopted
        outliers = grid.mask(set(self.outliers) - settled)
        lasting = outliers & np.append(False, outliers[:-1]) & (run_lengths(outliers)[0] >= LASTING_DAYS)
        return self.absent | lasting | grid.mask({*memory.confirmed, *self.fleet_events, *shared, *sequels} - settled)

    @property
    def hidden(self) -> np.ndarray:
        """Days that are kept from forecasts. A harmless spike is one too: it would make the next days look low."""
        hidden = self.excluded | self.timeline.grid.mask({*self.memory.unusual, *self.outliers} - self.memory.adopted)
        hidden[-1] |= self.scoring
        return hidden

    @property
    def steady(self) -> np.ndarray:
        """Days that count toward a drift. An outlier that nobody was told of may be its first sign."""
        # Just after a customer is back, nothing recent stands behind what was forecast a week before.
        just_back = np.convolve(self.absent, np.ones(2 * WEEK + 1))[: self.timeline.today + 1] > 0
        return ~(self.excluded | just_back | self.timeline.grid.mask(self.memory.unusual))

    @property
    def reference(self) -> np.ndarray:
        """The days that tails are fitted to. Without their unconfirmed incidents, each alert would invite the next."""
        days = self.timeline.today + 1
        first = 2 * WEEK if days >= _LONG_HISTORY else min(WEEK, days // _SPARED_PART)
        usable = (np.arange(days) >= first) & ~self.days.holiday & ~self.excluded
        return usable & (np.cumsum(usable[::-1])[::-1] <= _REFERENCE_DAYS)

    @property
    def ordinary(self) -> np.ndarray:
        """The days that noise is fitted to: of the reference days, those with no incident or a false alarm."""
        return self.reference & (~self.hidden | self.timeline.grid.mask(self.memory.ordinary))
