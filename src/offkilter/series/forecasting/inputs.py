"""All that a forecast of one series may use."""

from collections.abc import Mapping
from dataclasses import dataclass

from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.covariate import Covariate
from offkilter.series.forecasting.matrices import SeriesMatrix


@dataclass(frozen=True)
class Inputs:
    """Series, calendar and covariates have the same rows. The last `horizon` are the future, of weight 0."""

    series: SeriesMatrix
    days: CalendarDays
    covariates: Mapping[str, Covariate]
    horizon: int
