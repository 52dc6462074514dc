"""What comes back each year: a slow season, and events on a holiday or a date.

A row's effect comes from the other years, so that its own error stays an honest one.
"""

import numpy as np
from pydantic import Field

from offkilter.series.forecasting.additive import running_median, smoothed
from offkilter.series.forecasting.anniversaries import Anniversaries, anniversaries, at
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import column_sds, garrote, interpolated, median, ratio, robust_sd
from offkilter.series.stored import StoredModel

_SEASON_WEEKS = 4  # either side, over which a season is smooth. What is shorter is an event.
_FADING = 0.8  # the weight of a year, over that of the next nearer one
_OWN_YEAR = 1e-3  # the weight of a row's own year, which counts only where no other has that date
_ODD_YEAR = 2.5  # standard deviations from the other years, beyond which a year counts no further
_LONE_SEASON = 6.0  # a season that one year alone shows is cut at so many times the usual change over four weeks
# Standard deviations that an event must exceed: in the weaker of two years, or in the only one.
_RECURRING, _LONE = 1.2, 2.0
_STRONGEST = 1.3  # times the weaker year's: a storm and a dull day on one date make no event
_REPEATS, _REPEATS_SD = 0.3, 0.35  # how much of a season comes back, before the years can be compared
_LOADING_SD = 0.5  # around 1, of how strongly a customer follows the fleet
_FLEET_CUSTOMERS, _WHOLE_YEAR = 5, 0.9  # with nearly a year of history, below which the fleet shows nothing


class Yearly(StoredModel):
    """On the additive scale, by period number. Past the end of `season`, its last value holds."""

    first: int = 0
    step: int = 1
    season: list[float] = Field([])
    events: dict[int, float] = Field({})
    shapes: dict[int, list[float]] = Field({})  # what an event adds to each slot

    def season_of(self, days: CalendarDays) -> np.ndarray:
        places = self.first + self.step * np.arange(len(self.season))
        return np.interp(days.number, places, self.season)[:, None] if self.season else np.zeros((len(days.number), 1))

    def events_of(self, days: CalendarDays) -> np.ndarray:
        found = np.zeros((len(days.number), len(next(iter(self.shapes.values()), [0]))))
        for part in (self.events, self.shapes):
            for number, effect in part.items():
                if 0 <= (row := number - days.number[0]) < len(found):
                    found[row] += effect
        return found


class FleetYear(StoredModel):
    """The median customer's deviation from its trend, on each past row."""

    first: int = 0
    deviations: list[float] = Field([])  # NaN is stored as 0, and `unknown` lists those
    unknown: list[int] = Field([])
    repeats: float = _REPEATS  # of a customer's own season, beyond the fleet's

    def on(self, days: CalendarDays) -> np.ndarray:
        values = np.array(self.deviations, float)
        values[self.unknown] = np.nan
        return at(values, self.first, days.number)


def detrended(values: np.ndarray, days: CalendarDays) -> np.ndarray:
    """Less the moving mean of a year, which at the ends goes on at the growth from one year to the next."""
    known, year = np.flatnonzero(~np.isnan(values)), round(days.year)
    if not len(known):
        return values
    span = slice(known[0], known[-1] + 1)
    level, trend = _slow(values, days)[span], np.zeros(len(values))
    if len(level) <= year:
        return values - level.mean()
    means = np.convolve(level, np.ones(year) / year, "valid")
    places, growth = np.arange(len(means)) + (year - 1) / 2, (level[year:] - level[:-year]) / year
    rows, half = np.arange(len(level)), (year + 1) // 2
    trend[span] = np.interp(rows, places, means)
    trend[span] += np.minimum(rows - places[0], 0) * median(growth[:half])
    trend[span] += np.maximum(rows - places[-1], 0) * median(growth[-half:])
    return values - trend


def _slow(values: np.ndarray, days: CalendarDays) -> np.ndarray:
    if days.period == "month":
        return interpolated(values)
    reach = days.weeks(_SEASON_WEEKS)
    return smoothed(running_median(values, reach), np.ones(len(values)), reach / 4)


def _covered(values: np.ndarray, days: CalendarDays) -> np.ndarray:
    """The rows that have a known one on each side, nearby."""
    known = ~np.isnan(values)
    sums = np.cumsum(np.pad(known, (days.cycle, days.cycle - 1)))
    window = sums[days.cycle :] - sums[: -days.cycle]
    return (window[: len(values)] > 0) & (window[days.cycle - 1 :] > 0)


def _median(others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over the first axis, without NaN: the count, the median, and the middle value nearest to 0 if they agree."""
    count, ordered = (~np.isnan(others)).sum(axis=0), np.nan_to_num(np.sort(others, axis=0))
    low, high = (
        np.take_along_axis(ordered, np.maximum(each, 0)[None], 0)[0] for each in ((count - 1) // 2, count // 2)
    )
    return count, (low + high) / 2, np.clip(0, low, high)


def events(bumps: np.ndarray, days: CalendarDays, lone: np.ndarray) -> np.ndarray:
    """Those that other years agree on. One year alone is enough on the `lone` rows. `bumps` are rows by slots."""
    then, known = anniversaries(days), ~np.isnan(bumps)
    sd = column_sds(bumps)
    between = np.vstack([bumps[:1], (bumps[:-2] + bumps[2:]) / 2, bumps[-1:]])[: len(bumps)]
    bumps, found = np.where(known, bumps, between), np.zeros_like(bumps)  # a Sunday last year may be a Monday now
    blank = np.isnan(bumps).all(axis=1)

    def years_known(numbers: np.ndarray) -> np.ndarray:
        return (at(blank, days.number[0], numbers) == 0).sum(axis=0)

    lone = lone & ((then.names != "") | (years_known(then.by_date) < 2))
    for numbers in (then.by_weekday, then.by_date, then.by_holiday)[-3 if days.cycle > 1 else -1 :]:
        trusted = lone & (numbers is then.by_holiday)
        if not len(rows := np.flatnonzero(years_known(numbers) > 1 - trusted)):
            continue
        count, middle, agreed = _median(at(bumps, days.number[0], numbers[:, rows]))
        middle = np.clip(middle, -_STRONGEST * np.abs(agreed), _STRONGEST * np.abs(agreed))
        effect = middle * garrote(agreed, np.where(count > 1, _RECURRING, _LONE) * np.maximum(sd, median(sd)))
        effect *= (count > 1) | trusted[rows, None]
        found[rows] = np.where(np.abs(effect) > np.abs(found[rows]), effect, found[rows])
    return found


def _season(slow: np.ndarray, days: CalendarDays, then: Anniversaries, prior: float) -> tuple[np.ndarray, float | None]:
    """And how much of it has come back, if the years can be compared. `slow` is NaN where unknown."""
    known, lag = np.flatnonzero(~np.isnan(slow)), days.weeks(_SEASON_WEEKS)
    if not len(known) or known[-1] - known[0] < days.year + lag:
        return np.zeros(len(slow)), None
    others = at(slow, days.number[0], then.by_date)
    count, middle, _ = _median(others)
    apart = (others - middle)[~np.isnan(others) & (count > 2)]
    limit = _ODD_YEAR * robust_sd(apart[apart != 0]) if apart.any() else np.inf
    others = np.vstack([np.clip(others, middle - limit, middle + limit), slow])
    weights = np.append(_FADING ** np.abs(then.years), _OWN_YEAR)[:, None] * ~np.isnan(others)
    season = interpolated(ratio((np.nan_to_num(others) * weights).sum(axis=0), weights.sum(axis=0), np.nan))
    # Changes over some weeks are compared, since two wandering levels often look alike.
    actual, expected = slow[lag:] - slow[:-lag], season[lag:] - season[:-lag]
    told = ~np.isnan(actual) & (count[lag:] > 0) & (count[:-lag] > 0)
    most = _LONE_SEASON * robust_sd(actual[~np.isnan(actual)]) if not np.isnan(actual).all() else 0
    season = np.where(count > 1, season, np.clip(season, -most, most))
    repeats = _slope(expected[told], actual[told], prior, _REPEATS_SD, 2 * lag)
    return season * min(repeats, 1), repeats if told.sum() >= 4 * lag else None


def _slope(cause: np.ndarray, effect: np.ndarray, prior: float, prior_sd: float, overlap: float) -> float:
    """By Bayesian regression through 0, from points of which each `overlap` count as one. Never negative."""
    slope = prior
    for _ in range(3 if cause.any() else 0):
        residuals = effect - slope * cause
        sd = max(robust_sd(residuals), 1e-3 * float(np.abs(cause).mean()))
        weights = 1 / (sd * np.maximum(np.abs(residuals) / 2, sd)) / overlap
        slope = ((weights * cause) @ effect + prior / prior_sd**2) / ((weights * cause) @ cause + 1 / prior_sd**2)
    return max(float(slope), 0)


def _split(values: np.ndarray, days: CalendarDays) -> tuple[np.ndarray, np.ndarray]:
    slow = _slow(values, days)
    return np.where(_covered(values, days), slow, np.nan), values - slow


def fit_yearly(
    deviations: np.ndarray, days: CalendarDays, fleet: FleetYear, *, intermittent: bool = False
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Each row's season and events: the fleet's, as far as the series follows it, and then its own.

    Also how much of its own season repeats. `days` must cover the fleet's past.
    """
    then, season, bumps = anniversaries(days), np.zeros(len(deviations)), np.zeros(len(deviations))
    lone, common = then.names != "", fleet.on(days)
    if fleet.deviations:
        lag = days.weeks(_SEASON_WEEKS)
        cause, effect = (each[lag:] - each[:-lag] for each in (common, deviations))
        told = ~np.isnan(cause + effect)
        # The fleet's small moves are partly the noise of its sample, which no customer follows.
        large = told & (np.abs(cause) > _LONE * robust_sd(np.append(0, cause[~np.isnan(cause)])))
        loading = _slope(cause[large], effect[large], 1.0, _LOADING_SD, days.cycle)
        slow, quick = _split(common, days)
        season = loading * _season(slow, days, then, 1 - _REPEATS)[0]
        if days.period != "month":
            bumps = loading * events(quick[:, None], days, np.ones_like(lone))[:, 0]
        lone = lone | (np.abs(bumps) > robust_sd(np.append(0, effect[told])))
        deviations = deviations - loading * np.nan_to_num(common)
    if intermittent or np.isnan(deviations).all():
        return season, bumps, None
    slow, quick = _split(deviations, days)
    own, repeats = _season(slow, days, then, fleet.repeats)
    if days.period != "month":
        bumps = bumps + events(quick[:, None], days, lone)[:, 0]
    return season + own, bumps, repeats


def common_year(sample: list[tuple[np.ndarray, CalendarDays]]) -> FleetYear:
    """From each customer's deviations from its trend."""
    long = [(values, days) for values, days in sample if _reach(values) >= _WHOLE_YEAR * days.year]
    if len(long) < _FLEET_CUSTOMERS:
        return FleetYear()
    first, last = min(days.number[0] for _, days in long), max(days.number[-1] for _, days in long)
    count, middle, _ = _median(np.array([at(each, days.number[0], np.arange(first, last + 1)) for each, days in long]))
    unknown = count < max(_FLEET_CUSTOMERS, count.max() / 10)
    values = np.where(unknown, 0, middle).round(4).tolist()
    return FleetYear(first=int(first), deviations=values, unknown=np.flatnonzero(unknown).tolist())


def _reach(values: np.ndarray) -> int:
    known = np.flatnonzero(~np.isnan(values))
    return int(known[-1] - known[0] + 1) if len(known) else 0
