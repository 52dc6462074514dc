"""LightGBM on top of the seasonal baseline. Its features are free of scale, so one model can serve many customers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from offkilter import tuning
from offkilter.series.forecasting.baseline import COMPONENTS, Forecast
from offkilter.series.forecasting.calendar_effects import CalendarDays
from offkilter.series.forecasting.matrices import WEEK, SeriesMatrix, weighted_mean

if TYPE_CHECKING:
    import lightgbm

DEFAULT_GRID: dict[str, list[float]] = {
    "num_leaves": [4, 8, 16],
    "learning_rate": [0.1, 0.2],
    "min_child_samples": [20, 100],
    "n_estimators": [50, 100, 200],
}
# Nothing is younger than a day: a shorter lag would teach the model to expect an outage to go on.
FEATURES = (
    "time of day",
    "weekday",
    "day of the month",
    "days to the month's end",
    "holiday",
    "day after a holiday",
    "seasonal baseline",
    *(f"mean of {name}" for name in COMPONENTS[:-1]),
    "last day's level",
    "last week's level",
    "same time yesterday",
    "same time last week",
)
_ROWS = 10_000  # a year of hours; finer buckets are sampled down to it
_BINS = 31  # the model corrects a baseline, which needs no fine steps
_BIN_ROWS = 2_000  # that place the bins' edges. Sorting all rows for that takes longer than the fit.
# Times the baseline, either way. A few events where almost none were due give a leaf a huge step, and steps multiply.
_MOST_CHANGE = 4
_PSEUDOCOUNT = 0.01  # of a count-like series' mean, so that 0 has a logarithm


def scale_of(series: SeriesMatrix, forecast: Forecast) -> float:
    """A count-like series' mean, or a gauge's mean absolute error."""
    values = series.values if series.count_like else series.values - forecast.expected
    return weighted_mean(np.abs(values[WEEK:]), series.weights[WEEK:]) or 1.0


def features(
    series: SeriesMatrix, days: CalendarDays, forecast: Forecast, scale: float, rows: np.ndarray
) -> np.ndarray:
    """A row for each slot of the chosen days."""

    def scaled(values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 0) / scale + _PSEUDOCOUNT) if series.count_like else values / scale

    def lag(back: int) -> np.ndarray:
        then = np.maximum(rows - back, 0)
        known = (series.weights[then] > 0) & (rows >= back)[:, None]
        return np.where(known, scaled(series.values[then]) - scaled(forecast.expected[then]), 0)

    slots, profile = series.values.shape[1], scaled(forecast.profile[rows])
    by_day = (days.weekday, days.day_of_month, days.days_left, days.holiday, np.append(False, days.holiday[:-1]))
    columns = [
        np.arange(slots) * 24 / slots,
        *(column[rows, None] for column in by_day),
        profile - (0 if series.count_like else scaled(forecast.components[-1, rows])),
        *(scaled(forecast.components[:-1, rows]) - profile),
        *(forecast.recent_level[rows].T[:, :, None] / (1 if series.count_like else scale)),
        lag(1),
        lag(WEEK),
    ]
    table = np.empty((len(rows), slots, len(columns)), np.float32)
    for place, column in enumerate(columns):
        table[:, :, place] = column
    return table.reshape(-1, len(columns))


@dataclass(frozen=True)
class Examples:
    """In order of time."""

    count_like: bool
    day: np.ndarray
    features: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    start: np.ndarray  # the baseline, from which boosting starts

    def search(self, candidates: list[tuning.Params], folds: int) -> list[tuning.Trial]:
        return tuning.search_lightgbm(self._binned, self._folds(folds), candidates, self._objective)

    def fit(self, params: tuning.Params) -> str:
        """The model, in LightGBM's text format."""
        return tuning.fit(self._binned, self._objective | params).model_to_string()

    @property
    def _objective(self) -> tuning.Params:
        return {"objective": "poisson" if self.count_like else "l2", "metric": "l2"}

    @cached_property
    def _binned(self) -> lightgbm.Dataset:
        extras = {"weight": self.weight, "init_score": self.start}
        return tuning.binned(self.features, self.target, max_bin=_BINS, bin_rows=_BIN_ROWS, **extras)

    @property
    def nonzero(self) -> np.ndarray:
        """The rows whose target is not 0, in LightGBM's precision."""
        return self.target.astype(np.float32) != 0

    @property
    def finite(self) -> bool:
        return all(np.isfinite(each).all() for each in (self.features, self.target, self.weight, self.start))

    def _folds(self, count: int) -> list[tuning.Fold]:
        """Rolling origin: each judges on whole days that follow those it fits on. The latest comes first.

        They divide the days since the first event: a Poisson model can not be fitted to zeros alone.
        """
        days = np.unique(self.day[self.nonzero.argmax() :])
        length = max(len(days) // (count + 2), 1)
        edges = [len(self.day), *np.searchsorted(self.day, days[-length:0:-length][:count])]
        return [(np.arange(start), np.arange(start, end)) for end, start in pairwise(edges)]


def _sampled(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def examples(series: SeriesMatrix, days: CalendarDays, forecast: Forecast, scale: float, until: int) -> Examples:
    """From the days before row `until`."""
    rows = np.arange(WEEK, max(until, WEEK))
    weight = series.weights[rows].ravel()
    cells = np.flatnonzero(weight)
    cells = cells[_sampled(len(cells), _ROWS)]
    actual, expected = (values[rows].ravel()[cells] / scale for values in (series.values, forecast.expected))
    return Examples(
        series.count_like,
        rows[cells // series.values.shape[1]],
        features(series, days, forecast, scale, rows)[cells],
        np.maximum(actual, 0) if series.count_like else actual - expected,
        weight[cells] / (weight[cells].mean() if len(cells) else 1),
        np.log(expected + _PSEUDOCOUNT) if series.count_like else np.zeros(len(cells)),
    )


def pool(parts: list[Examples], most: int) -> Examples:
    names = ("day", "features", "target", "weight", "start")
    order = np.argsort(np.concatenate([part.day for part in parts]), kind="stable")
    order = order[_sampled(len(order), most)]
    columns = (np.concatenate([getattr(part, name) for part in parts])[order] for name in names)
    return Examples(parts[0].count_like, *columns)


@lru_cache(maxsize=16)
def load(text: str) -> lightgbm.Booster:
    import lightgbm  # slow to import

    return lightgbm.Booster(model_str=text)


def predict(
    text: str, series: SeriesMatrix, days: CalendarDays, forecast: Forecast, scale: float, rows: np.ndarray
) -> np.ndarray:
    """The chosen days by slots."""
    raw = load(text).predict(features(series, days, forecast, scale, rows), raw_score=True, num_threads=1)
    change, expected = np.reshape(raw, (len(rows), -1)), forecast.expected[rows]
    if series.count_like:
        change = np.clip(change, -np.log(_MOST_CHANGE), np.log(_MOST_CHANGE))
        return np.maximum((expected + _PSEUDOCOUNT * scale) * np.exp(change) - _PSEUDOCOUNT * scale, 0) * (expected > 0)
    return expected + change * scale


def importance(text: str) -> dict[str, float]:
    gains = load(text).feature_importance("gain")
    ranked = sorted(zip(FEATURES, gains, strict=True), key=lambda pair: -pair[1])
    return {name: round(float(gain / gains.sum()), 4) for name, gain in ranked if gain > 0}
