"""Many customers' time series in one flat array, and the built-in features, each computed for all of them at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.supervised.config import OffHours

_HOUR_US = 3_600_000_000
_QUARTER_US = _HOUR_US // 4  # every zone's offset is a whole number of quarter hours
_THURSDAY = 3  # 1 January 1970, counting from Monday


@dataclass(frozen=True)
class RaggedSeries:
    """Each series has at least one reading, is in time order, and holds no missing value."""

    values: np.ndarray
    times: np.ndarray  # microseconds since the epoch
    counts: np.ndarray  # the length of each series
    zone: str
    off_hours: OffHours

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def _local_hours(self) -> tuple[np.ndarray, np.ndarray]:
        """Hours since the epoch on the local clock, as a table and each reading's place in it."""
        quarters = self.times // _QUARTER_US
        first, last = quarters.min(), quarters.max()
        if last - first < len(quarters):
            distinct, places = np.arange(first, last + 1), np.subtract(quarters, first, out=quarters)
        else:
            distinct, places = np.unique(quarters, return_inverse=True)
        local = pc.local_timestamp(pa.array(distinct * _QUARTER_US, pa.timestamp("us", self.zone)))
        return local.cast(pa.int64()).to_numpy() // _HOUR_US, places

    def on_clock(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of the local hours since the epoch, for each reading. Readings share few distinct times."""
        hours, places = self._local_hours
        return function(hours).take(places)

    @cached_property
    def hours(self) -> np.ndarray:
        return self.on_clock(lambda hours: hours % 24)

    @cached_property
    def is_off_hours(self) -> np.ndarray:
        return self.on_clock(lambda hours: (hours % 24 < self.off_hours.before) | (hours % 24 > self.off_hours.after))

    @cached_property
    def means(self) -> np.ndarray:
        return self.total(self.values) / self.counts

    @cached_property
    def centred(self) -> np.ndarray:
        return self.values - self.spread(self.means)

    @cached_property
    def deviations(self) -> np.ndarray:
        # Rounding leaves a constant series a tiny spread, and a ratio of two such would be noise.
        varies = self.highest(self.values) > self.lowest(self.values)
        return np.sqrt(self.total(self.centred**2) / self.counts) * varies

    @cached_property
    def ranked(self) -> np.ndarray:
        if (self.counts == self.counts[0]).all():
            return np.sort(self.values.reshape(len(self.counts), -1)).ravel()
        return np.concatenate([np.sort(each) for each in np.split(self.values, self.starts[1:])])

    def daily(self, reduce: np.ufunc) -> "RaggedSeries":
        """A series with one value for each local day that has readings."""
        days = self.on_clock(lambda hours: hours // 24)
        begins = np.concatenate([[True], days[1:] != days[:-1]])
        begins[self.starts] = True
        firsts = np.flatnonzero(begins)
        values = reduce.reduceat(self.values, firsts)
        return RaggedSeries(values, self.times[firsts], self.total(begins), self.zone, self.off_hours)

    def spread(self, per_series: np.ndarray) -> np.ndarray:
        return np.repeat(per_series, self.counts)

    def total(self, per_reading: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_reading, self.starts)

    def highest(self, per_reading: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(per_reading, self.starts)

    def lowest(self, per_reading: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(per_reading, self.starts)

    def mean_of(self, chosen: np.ndarray) -> np.ndarray:
        return self.total(self.values * chosen) / self.total(chosen)

    def share_of(self, chosen: np.ndarray) -> np.ndarray:
        return self.total(self.values * chosen) / self.total(self.values)

    def between(self, first_hour: int, last_hour: int) -> np.ndarray:
        return (self.hours >= first_hour) & (self.hours <= last_hour)

    def quantile(self, share: float) -> np.ndarray:
        place = share * (self.counts - 1)
        below, above = (self.ranked[self.starts + rounded(place).astype(int)] for rounded in (np.floor, np.ceil))
        return below + (above - below) * (place % 1)


def num_peaks(series: RaggedSeries) -> np.ndarray:
    """A peak is a rise whose next change is a fall, so a plateau counts once, and the two ends never do."""
    values, start = series.values, 2
    moves = np.empty(len(values), np.int8)
    np.subtract((values[1:] > values[:-1]).view(np.int8), (values[1:] < values[:-1]).view(np.int8), out=moves[1:])
    moves[series.starts] = start
    moves = moves.compress(moves != 0)
    peaks = np.append((moves[:-1] == 1) & (moves[1:] == -1), False)
    return np.add.reduceat(peaks, np.flatnonzero(moves == start), dtype=np.int32)


def _longest_run(series: RaggedSeries, holds: np.ndarray) -> np.ndarray:
    places = np.arange(len(holds))
    last_break = np.where(holds, -1, places)
    last_break[series.starts] = series.starts - holds[series.starts]
    return series.highest(places - np.maximum.accumulate(last_break))


def _hourly_means(series: RaggedSeries) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the number of readings at each hour of the day, a row for each series."""
    size = len(series.counts) * 24
    cells = series.spread(np.arange(0, size, 24)) + series.hours
    readings = np.bincount(cells, minlength=size).reshape(-1, 24)
    return np.bincount(cells, series.values, size).reshape(-1, 24) / readings, readings


def _daily_rhythm(series: RaggedSeries) -> np.ndarray:
    means, readings = _hourly_means(series)
    explained = np.nansum(readings * (means - series.means[:, None]) ** 2, axis=1)
    return explained / (series.deviations**2 * series.counts)


def _weekend_ratio(series: RaggedSeries) -> np.ndarray:
    weekend = series.on_clock(lambda hours: (hours // 24 + _THURSDAY) % 7 >= 5)
    return series.mean_of(weekend) / series.mean_of(~weekend)


def _with_previous(series: RaggedSeries, per_reading: np.ndarray, combine: np.ufunc) -> np.ndarray:
    combined = combine(per_reading, np.roll(per_reading, 1))
    combined[series.starts] = 0
    return combined


def _trend(series: RaggedSeries) -> np.ndarray:
    days = (series.times - series.spread(series.times[series.starts])) / (24 * _HOUR_US)
    days -= series.spread(series.total(days) / series.counts)
    return series.total(days * series.centred) / series.total(days**2)


def _variation(series: RaggedSeries) -> np.ndarray:
    return series.deviations / series.means


# docs/supervised.md defines each of these. A result that is not finite becomes a missing value.
BUILT_INS: dict[str, Callable[[RaggedSeries], np.ndarray]] = {
    "num_peaks": num_peaks,
    "off_hours_max": lambda s: s.highest(np.where(s.is_off_hours, s.values, -np.inf)),
    "max": lambda s: s.highest(s.values),
    "min": lambda s: s.lowest(s.values),
    "mean": lambda s: s.means,
    "sum": lambda s: s.total(s.values),
    "count": lambda s: s.counts,
    "std": lambda s: s.deviations,
    "median": lambda s: s.quantile(0.5),
    "p10": lambda s: s.quantile(0.1),
    "p90": lambda s: s.quantile(0.9),
    "cv": _variation,
    "skew": lambda s: s.total(s.centred**2 * s.centred) / s.counts / s.deviations**3,
    "load_factor": lambda s: s.means / s.highest(s.values),
    "zero_share": lambda s: s.total(s.values == 0) / s.counts,
    "longest_zero_run": lambda s: _longest_run(s, s.values == 0),
    "longest_active_run": lambda s: _longest_run(s, s.values > 0),
    "off_hours_mean": lambda s: s.mean_of(s.is_off_hours),
    "off_hours_share": lambda s: s.share_of(s.is_off_hours),
    "night_mean": lambda s: s.mean_of(s.between(1, 4)),
    "morning_share": lambda s: s.share_of(s.between(6, 8)),
    "evening_share": lambda s: s.share_of(s.between(18, 22)),
    "weekend_ratio": _weekend_ratio,
    "peak_hour": lambda s: np.nanargmax(_hourly_means(s)[0], axis=1),
    "daily_rhythm": _daily_rhythm,
    "base_load": lambda s: s.daily(np.minimum).means,
    "daily_peak": lambda s: s.daily(np.maximum).means,
    "daily_cv": lambda s: _variation(s.daily(np.add)),
    "mean_abs_change": lambda s: s.total(np.abs(_with_previous(s, s.values, np.subtract))) / (s.counts - 1),
    "autocorrelation": lambda s: s.total(_with_previous(s, s.centred, np.multiply)) / (s.deviations**2 * s.counts),
    "trend": _trend,
}
