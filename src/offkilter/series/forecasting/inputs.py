"""All that a forecast of one series may use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.forecasting.matrices import SeriesMatrix
from offkilter.series.forecasting.smoothing import Steps

# Whole weeks are held out, so that each weekday counts alike: at most 4, or a fifth of a short history. A long horizon
# may take up to a third. The fit needs the rest.
_HELD_OUT_WEEKS, _HELD_OUT_PART, _HORIZON_PART = 4, 5, 3
_HELD_OUT_PERIODS = 12  # weeks or months, at most
_ORIGINS = 4  # among the held-out rows, at most


@dataclass(frozen=True)
class Inputs:
    """Series, calendar and covariates have the same rows. The last `horizon` are the future, of weight 0.

    Covariates may go on for some more rows, since a day can depend on the next ones' values.
    With a horizon of 0, each row is forecast from those before it, and outliers have been hidden already.
    """

    series: SeriesMatrix
    days: CalendarDays
    covariates: Mapping[str, Covariate]
    horizon: int
    longer: Self | None = None  # the same from further back, to learn effects from

    @property
    def known(self) -> int:
        """The number of rows before the future."""
        return len(self.series.values) - self.horizon

    @property
    def held_out(self) -> int:
        """How many of the last known rows judge the models, and choose nothing."""
        cycle, most = self.days.cycle, _HELD_OUT_WEEKS if self.days.period == "day" else _HELD_OUT_PERIODS
        whole = cycle * min(max(self.known // (_HELD_OUT_PART * cycle), 1), most)
        return min(max(whole, min(self.horizon, self.known // _HORIZON_PART)), self.known - 1)

    def before(self, held_out: int) -> Self:
        """As if so many of the last known rows had not happened yet."""
        series = self.series.without(np.arange(len(self.series.values)) >= self.known - held_out)
        return replace(self, series=series, longer=self.longer and self.longer.before(held_out))

    def held_out_steps(self) -> list[tuple[Self, Steps]]:
        """Forecasts of the held-out rows, each with the inputs that it may use."""
        first = self.known - self.held_out
        if not self.horizon:
            return [(self, Steps(np.arange(first, self.known), np.arange(first, self.known)))]
        starts = range(first, max(self.known - self.horizon, first) + 1, max(self.horizon, self.held_out // _ORIGINS))
        return [(self.before(self.known - start), Steps.after(start, self.horizon)) for start in starts]
