"""LightGBM on top of the seasonal baseline. Its features are free of scale, so one model can serve many customers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from offkilter import tuning
from offkilter.anomaly.baseline import VIEWS, WEEK, Forecast
from offkilter.anomaly.special_days import Days
from offkilter.anomaly.timeline import Series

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
    *(f"mean of {view}" for view in VIEWS[:-1]),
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
_CUSHION = 0.01  # of a flow's mean, under a logarithm


def scale_of(series: Series, forecast: Forecast) -> float:
    """A flow's mean, or a level's usual error."""
    values = series.values if series.flow else series.values - forecast.expected
    weights = series.weights[WEEK:]
    return float((np.abs(values[WEEK:]) * weights).sum() / (weights.sum() or 1)) or 1.0


def features(series: Series, days: Days, forecast: Forecast, scale: float, rows: np.ndarray) -> np.ndarray:
    """A row for each slot of the chosen days."""

    def plain(values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 0) / scale + _CUSHION) if series.flow else values / scale

    def lag(back: int) -> np.ndarray:
        then = np.maximum(rows - back, 0)
        known = (series.weights[then] > 0) & (rows >= back)[:, None]
        return np.where(known, plain(series.values[then]) - plain(forecast.expected[then]), 0)

    slots, profile = series.values.shape[1], plain(forecast.profile[rows])
    by_day = (days.weekday, days.day_of_month, days.days_left, days.holiday, np.append(False, days.holiday[:-1]))
    columns = [
        np.arange(slots) * 24 / slots,
        *(column[rows, None] for column in by_day),
        profile - (0 if series.flow else plain(forecast.views[-1, rows])),
        *(plain(forecast.views[:-1, rows]) - profile),
        *(forecast.recent[rows].T[:, :, None] / (1 if series.flow else scale)),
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

    flow: bool
    day: np.ndarray
    features: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    start: np.ndarray  # the baseline, from which boosting starts

    @property
    def objective(self) -> tuning.Params:
        return {"objective": "poisson" if self.flow else "l2", "metric": "l2"}

    def binned(self) -> lightgbm.Dataset:
        extras = {"weight": self.weight, "init_score": self.start}
        return tuning.binned(self.features, self.target, max_bin=_BINS, bin_rows=_BIN_ROWS, **extras)

    @property
    def telling(self) -> np.ndarray:
        """The rows whose target is not 0, in LightGBM's precision."""
        return self.target.astype(np.float32) != 0

    @property
    def finite(self) -> bool:
        return all(np.isfinite(each).all() for each in (self.features, self.target, self.weight, self.start))

    def folds(self, count: int) -> list[tuning.Fold]:
        """Each judges on whole days that follow those it fits on. The latest comes first.

        They divide the days since the first event: a Poisson model can not be fitted to zeros alone.
        """
        days = np.unique(self.day[self.telling.argmax() :])
        length = max(len(days) // (count + 2), 1)
        edges = [len(self.day), *np.searchsorted(self.day, days[-length:0:-length][:count])]
        return [(np.arange(start), np.arange(start, end)) for end, start in pairwise(edges)]


def _sampled(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def examples(series: Series, days: Days, forecast: Forecast, scale: float, until: int) -> Examples:
    """From the days before row `until`."""
    rows = np.arange(WEEK, max(until, WEEK))
    weight = series.weights[rows].ravel()
    cells = np.flatnonzero(weight)
    cells = cells[_sampled(len(cells), _ROWS)]
    actual, expected = (values[rows].ravel()[cells] / scale for values in (series.values, forecast.expected))
    return Examples(
        series.flow,
        rows[cells // series.values.shape[1]],
        features(series, days, forecast, scale, rows)[cells],
        np.maximum(actual, 0) if series.flow else actual - expected,
        weight[cells] / (weight[cells].mean() if len(cells) else 1),
        np.log(expected + _CUSHION) if series.flow else np.zeros(len(cells)),
    )


def pool(parts: list[Examples], most: int) -> Examples:
    names = ("day", "features", "target", "weight", "start")
    order = np.argsort(np.concatenate([part.day for part in parts]), kind="stable")
    order = order[_sampled(len(order), most)]
    return Examples(parts[0].flow, *(np.concatenate([getattr(part, name) for part in parts])[order] for name in names))


@lru_cache(maxsize=16)
def load(text: str) -> lightgbm.Booster:
    import lightgbm  # slow to import

    return lightgbm.Booster(model_str=text)


def predict(text: str, series: Series, days: Days, forecast: Forecast, scale: float, rows: np.ndarray) -> np.ndarray:
    """The chosen days by slots."""
    raw = load(text).predict(features(series, days, forecast, scale, rows), raw_score=True, num_threads=1)
    change, expected = np.reshape(raw, (len(rows), -1)), forecast.expected[rows]
    if series.flow:
        change = np.clip(change, -np.log(_MOST_CHANGE), np.log(_MOST_CHANGE))
        return np.maximum((expected + _CUSHION * scale) * np.exp(change) - _CUSHION * scale, 0) * (expected > 0)
    return expected + change * scale


def importance(text: str) -> dict[str, float]:
    gains = load(text).feature_importance("gain")
    ranked = sorted(zip(FEATURES, gains, strict=True), key=lambda pair: -pair[1])
    return {name: round(float(gain / gains.sum()), 4) for name, gain in ranked if gain > 0}
