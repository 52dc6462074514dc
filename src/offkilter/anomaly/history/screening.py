"""What is plainly no part of a series' ordinary life, found without a model so that it can not spoil one."""

from dataclasses import replace

import numpy as np

from offkilter.series.forecasting.additive import (
    additive,
    by_row,
    deseasonalized,
    outages,
    outliers,
    running_median,
)
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import (
    WEEK,
    SeriesMatrix,
    column_medians,
    median,
    ratio,
    robust_sd,
    run_lengths,
)

LASTING_DAYS = 4  # outliers on this many days running are a level shift, which forecasts have to follow
# A gross error lies this many times the usual range beyond it. The range leaves out a tenth of the days at each end.
_GROSS, _EXTREME_DAYS = 20, 0.1
# An excursion lies this many standard deviations from the median of so many weeks either side, and has ended.
_EXCURSION, _EXCURSION_WEEKS, _DAYS_BACK = 4.0, 8, 2
# An odd hour is this many median deviations out. At most this share of days have one, and it takes so many like days.
_ODD_HOUR, _MOST_ODD, _LIKE_DAYS = 6.0, 0.3, 8


def without_gross_errors(series: SeriesMatrix) -> SeriesMatrix:
    """Such as a meter's 999,999. Those that last to the final day stay: they are news, or a new level."""
    known = series.weights > 0
    rows = np.flatnonzero((known & (series.values != 0)).any(axis=1))
    if len(rows) <= WEEK:
        return series
    values = np.where(known, series.values, np.nan)
    high = np.quantile(np.nanmax(values[rows], axis=1), 1 - _EXTREME_DAYS, method="lower")
    low = np.quantile(np.nanmin(values[rows], axis=1), _EXTREME_DAYS, method="higher")
    reach = _GROSS * (high - low or abs(high))
    gross = (values > high + reach) | (values < low - reach)
    gross[run_lengths(gross.any(axis=1))[1] == 0] = False
    return replace(series, weights=series.weights * ~gross)


def upsets(plain: SeriesMatrix, days: CalendarDays) -> tuple[np.ndarray, np.ndarray]:
    """Of a series without its known effects: the rows that stand out alone, and those of outages and excursions."""
    rows = additive(by_row(plain), days)
    lasting, values = outages(plain, days, ended=False), deseasonalized(rows, days)
    known = np.flatnonzero(~np.isnan(values) & ~lasting)
    if not rows.intermittent and len(known) > 2 * WEEK:
        lasting[known] = _excursions(values[known], min(days.weeks(_EXCURSION_WEEKS), (len(known) - 1) // 2))
    return outliers(plain.without(lasting), days) | _odd_hours(plain.without(lasting), days), lasting


def _excursions(values: np.ndarray, reach: int) -> np.ndarray:
    # Near an end the window stays whole, since a mirror would count an excursion twice.
    usual = running_median(values, reach)[np.clip(np.arange(len(values)), reach, len(values) - 1 - reach)]
    limit = _EXCURSION * max(robust_sd(values - usual), robust_sd(np.diff(values)) / np.sqrt(2))
    apart = running_median(values - usual, 1)
    ways = np.sign(apart) * (np.abs(apart) > limit)
    length, following = run_lengths(ways)
    is_back = np.abs(apart[np.minimum(_DAYS_BACK - 1 - following, -1)]) <= limit / 2
    return (ways != 0) & (length >= LASTING_DAYS) & (following >= _DAYS_BACK) & is_back


def _odd_hours(plain: SeriesMatrix, days: CalendarDays) -> np.ndarray:
    """The days with a slot far from that of like days, by medians alone, which frequent incidents do not move."""
    values = np.sqrt(np.maximum(plain.values, 0)) if plain.count_like else plain.values
    worst = np.zeros(len(values))
    for alike in (days.weekend, ~days.weekend):
        rows = np.flatnonzero(alike & plain.weights.any(axis=1))
        if len(rows) >= _LIKE_DAYS and values.shape[1] > 1:
            cells = np.where(plain.weights[rows] == 0, np.nan, values[rows])
            apart = np.abs(cells - column_medians(cells))
            usual = np.maximum(column_medians(apart), median(np.nanmean(apart, axis=1)))
            worst[rows] = np.fmax.reduce(ratio(apart, usual), axis=1, initial=0)
    return worst > max(_ODD_HOUR, np.quantile(worst, 1 - _MOST_ODD))
