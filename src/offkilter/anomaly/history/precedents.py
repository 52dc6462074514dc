"""What the coming days were like in other years. Their forecast is one guess, and these say how far it may be off."""

import numpy as np
from pydantic import Field

from offkilter.series.forecasting.additive import smoothed, weekly_means
from offkilter.series.forecasting.anniversaries import anniversaries, at
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import WEEK, column_sds, median, ratio
from offkilter.series.forecasting.yearly import Yearly
from offkilter.series.stored import StoredModel

_AHEAD, _LEVEL_DAYS = 9 * WEEK, 3 * WEEK  # that a model may stay in use; and over which a level is measured
_ENOUGH = 3  # holidays that speak for one not yet seen
_OUTAGE = 0.2  # of the median year's day, below which another year's is no precedent
_EVENT = 0.15  # log ratio, from which a yearly event makes a day special
_MARGIN = 1.1  # by which a day may go beyond its precedents
_CLOSED = 0.2  # of the usual day. A weekday with less shows nothing of a holiday.
# On an ordinary date only a rush is a precedent: this many times a slot's usual, and this many standard deviations.
_RUSH, _RUSH_SDS, _PSEUDOCOUNT = 2.0, 4.5, 0.1


class Precedents(StoredModel):
    """For each slot, by day number, at the series' present level."""

    floors: dict[int, list[float]] = Field({})
    ceilings: dict[int, list[float]] = Field({})


def find_precedents(record: Inputs, yearly: Yearly) -> Precedents:
    series, days = record.series, record.days
    if not series.count_like or days.period != "day":
        return Precedents()
    weights = series.weights * ~days.holiday_period[:, None]
    level = smoothed(
        ratio((series.values * weights).sum(axis=1), weights.sum(axis=1)), weights.sum(axis=1), _LEVEL_DAYS
    )
    values = ratio(np.maximum(series.values, 0), level[:, None], np.nan) * level[-1]
    usual = weekly_means(np.nan_to_num(values), weights, days)
    values[(series.weights == 0) | (usual.sum(axis=1, keepdims=True) < _CLOSED * usual.sum(axis=1).mean())] = np.nan
    coming = days.between(days.number[-1] + 1, days.number[-1] + _AHEAD)
    special = coming.holiday_period | (np.abs(yearly.events_of(coming)).max(axis=1) > _EVENT)
    then, floors, ceilings = anniversaries(coming), {}, {}
    rushes = np.nan_to_num(at(_rushes(values, usual), days.number[0], then.by_date)).max(axis=0)
    for row in np.flatnonzero(special | coming.holiday | rushes.any(axis=1)).tolist():
        number = int(coming.number[row])
        alike = _alike(days, coming, row, then.by_holiday[:, row]) if special[row] else np.zeros(0, int)
        if len(alike := alike[~np.isnan(values[alike]).all(axis=1)]):
            # A day off is the same on any weekday, and other events scale it. Either may hold.
            ordinary = usual[np.argmax(days.weekday == coming.weekday[row])]
            ways = values[alike], ratio(values[alike], usual[alike]) * ordinary
            totals = np.nansum(ways[0], axis=1)
            floors[number] = np.fmin.reduce(np.minimum(*ways)[totals >= _OUTAGE * median(totals)])
            ceilings[number] = np.fmax.reduce(values[alike])
        elif coming.holiday[row] and len(seen := values[days.holiday & ~np.isnan(values).all(axis=1)]) >= _ENOUGH:
            floors[number] = np.fmin.reduce(seen)
        if rushes[row].any():
            ceilings[number] = np.fmax(ceilings.get(number, 0), rushes[row])
    return Precedents(floors=_stored(floors, 1 / _MARGIN), ceilings=_stored(ceilings, _MARGIN))


def _alike(days: CalendarDays, coming: CalendarDays, row: int, numbers: np.ndarray) -> np.ndarray:
    """Their rows. A bridge day is like no day on which people had to work."""
    rows = numbers[(numbers >= days.number[0]) & (numbers <= days.number[-1])] - days.number[0]
    return rows[days.holiday_period[rows]] if coming.holiday_period[row] and not coming.weekend[row] else rows


def _rushes(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The values that lie far above the usual, and 0 elsewhere."""
    pseudocount = _PSEUDOCOUNT * usual.mean()
    bumps = np.log(ratio(values + pseudocount, usual + pseudocount, 1))
    sds = column_sds(np.vstack([bumps, np.zeros(bumps.shape[1])]))
    return np.where(bumps > np.maximum(np.log(_RUSH), _RUSH_SDS * sds), values, 0)


def _stored(by_day: dict[int, np.ndarray], margin: float) -> dict[int, list[float]]:
    return {day: [float(f"{value:.3g}") for value in np.nan_to_num(each) * margin] for day, each in by_day.items()}
