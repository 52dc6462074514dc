"""LightGBM on top of the seasonal baseline. It counts in the baseline's usual errors, so one model can serve many."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from offkilter import tuning
from offkilter.series.forecasting.baseline import Forecast
from offkilter.series.forecasting.covariate_effects import columns_of
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.forecasting.matrices import ratio, sampled
from offkilter.series.forecasting.smoothing import COMPONENTS, RECENT
from offkilter.series.forecasting.spread import Spread

if TYPE_CHECKING:
    import lightgbm

DEFAULT_GRID: dict[str, list[float]] = {
    "num_leaves": [4, 8, 16],
    "learning_rate": [0.1, 0.2],
    "min_child_samples": [20, 100],
    "n_estimators": [50, 100, 200],
}
_OBJECTIVE = {"objective": "l2", "metric": "l2"}
_BINS = 31  # the model corrects a baseline, which needs no fine steps
_BIN_ROWS = 2_000  # that place the bins' edges. Sorting all rows for that takes longer than the fit.
_LARGEST = 1e30  # of a feature, which has single precision
_FEWEST_DAYS, _FEWEST_CELLS = 14, 100  # below these, trees have too little to learn from
_MONTHLY_WEEKS = 22  # of history, without which a day of the month would only name a few dates to learn by heart
# A model must cut the squared error by this share, and by so many standard errors over so many spans of time.
_LEAST_GAIN, _MARGIN, _SPANS = 0.01, 2.5, 12


def features(inputs: Inputs, forecast: Forecast, spread: Spread) -> dict[str, np.ndarray]:
    """By name. Each broadcasts to the forecast's steps by slots."""
    days, rows, slots = inputs.days, forecast.steps.target, forecast.expected.shape[1]
    error, level, flat = spread.of_level(forecast), forecast.level, forecast.components[-1]
    # A detector uses nothing younger than a day: that would teach it to expect an outage to go on.
    recent = dict(zip(RECENT if inputs.horizon else RECENT[:-1], forecast.recent, strict=False))
    means = {f"mean of {name}": each for name, each in zip(COMPONENTS, forecast.components, strict=True)}
    recurs = len(days.number) >= days.weeks(_MONTHLY_WEEKS)
    calendar = {
        "weekday": days.weekday,
        "day of the month": days.day_of_month * recurs,
        "days to the month's end": days.days_left * recurs,
        "holiday": days.holiday,
        "day after a holiday": np.append(False, days.holiday[:-1]),
    }
    found = {name: (each - level) / error for name, each in (recent | means).items()}
    found |= {name: each[rows, None] for name, each in calendar.items()}
    found |= {"time of day": np.arange(slots) * 24 / slots, "rows ahead": forecast.steps.ahead[:, None]}
    found |= {"seasonal baseline": ratio(level, np.abs(flat)), "usual error": ratio(error, np.abs(flat))}
    found["known effects"] = np.maximum(forecast.effect, -10) if inputs.series.count_like else forecast.effect / error
    for key, column in columns_of(inputs.covariates, days).items():
        varies = len(column.values) > 1
        found[f"covariate {key}"] = column.values[rows] if varies else column.values
        if varies and column.numeric and column.values.shape[1] == 1:
            padded = np.vstack([[np.nan], column.values, column.later, [np.nan]])
            found |= {f"covariate {key}, next": padded[rows + 2], f"covariate {key}, previous": padded[rows]}
    return found


def table(columns: dict[str, np.ndarray], names: list[str], shape: tuple[int, ...]) -> np.ndarray:
    """A row for each cell. A column that has gone since training is unknown."""
    found = np.empty((len(names), *shape), np.float32)
    for place, name in enumerate(names):
        found[place] = np.clip(columns.get(name, np.nan), -_LARGEST, _LARGEST)
    return np.ascontiguousarray(found.reshape(len(names), -1).T)


@dataclass(frozen=True)
class Examples:
    """In order of time."""

    names: list[str]
    day: np.ndarray  # period numbers
    features: np.ndarray
    target: np.ndarray  # the baseline's error, in usual errors
    weight: np.ndarray

    def rows(self, chosen: np.ndarray) -> Examples:
        return Examples(self.names, *(each[chosen] for each in (self.day, self.features, self.target, self.weight)))

    @property
    def are_enough(self) -> bool:
        return len(np.unique(self.day)) >= _FEWEST_DAYS and int(np.count_nonzero(self.target)) >= _FEWEST_CELLS

    def after(self, change: np.ndarray) -> Examples:
        """What another model's `change` leaves to learn."""
        return replace(self, target=self.target - change)

    def search(self, candidates: list[tuning.Params], folds: int) -> list[tuning.Trial]:
        return tuning.search_lightgbm(self._binned, self.folds(folds), candidates, _OBJECTIVE)

    def fit(self, params: tuning.Params, rows: np.ndarray | None = None) -> lightgbm.Booster:
        return tuning.fit(self._binned if rows is None else self._binned.subset(rows.tolist()), _OBJECTIVE | params)

    def shows_promise(self, candidate: tuning.Params, folds: int) -> bool:
        """Whether one fit, judged on the latest fold, gains half of what a search's winner must."""
        latest = self.folds(folds)[:1]
        [trial] = tuning.search_lightgbm(self._binned, latest, [candidate], _OBJECTIVE)
        return trial.loss < (1 - _LEAST_GAIN / 2) * self._unchanged(latest[0][1])

    def _unchanged(self, rows: np.ndarray) -> float:
        return float(np.average(self.target[rows] ** 2, weights=self.weight[rows]))

    def earns_its_keep(self, trial: tuning.Trial, folds: int) -> bool:
        """Whether the search's winner beats no change on all folds, by more than noise would."""
        splits = self.folds(folds)
        unchanged = [self._unchanged(rows) for _, rows in splits]
        if trial.loss > (1 - _LEAST_GAIN) * np.mean(unchanged[: len(trial.scores)]):
            return False
        changes = [predict(self.fit(trial.params, fitted), self.features[judged]) for fitted, judged in splits[::-1]]
        return self.rows(np.concatenate([judged for _, judged in splits[::-1]])).compared(np.concatenate(changes)) > 0

    def compared(self, change: np.ndarray) -> int:
        """1 if `change` is plainly better than none, and -1 if plainly worse, by a paired t-test over spans of time."""
        days, place = np.unique(self.day, return_inverse=True)
        if len(days) < 3:
            return 0
        gains = self.weight * (self.target**2 - (self.target - change) ** 2)
        by_span = np.bincount(place * min(_SPANS, len(days)) // len(days), gains)
        margin = _MARGIN * by_span.std(ddof=1) * np.sqrt(len(by_span))
        plain = abs(gains.sum()) > max(margin, _LEAST_GAIN * self.weight @ self.target**2)
        return int(np.sign(gains.sum()) * plain)

    def folds(self, count: int) -> list[tuning.Fold]:
        """Rolling origin: each judges on whole days that follow those it fits on. The latest comes first."""
        days = np.unique(self.day)
        length = max(len(days) // (count + 2), 1)
        edges = [len(self.day), *np.searchsorted(self.day, days[-length:0:-length][:count])]
        return [(np.arange(start), np.arange(start, end)) for end, start in pairwise(edges)]

    @cached_property
    def _binned(self) -> lightgbm.Dataset:
        return tuning.binned(self.features, self.target, max_bin=_BINS, bin_rows=_BIN_ROWS, weight=self.weight)


def pool(parts: list[Examples], most: int) -> Examples:
    parts = [part.rows(sampled(len(part.day), most // len(parts))) for part in parts]
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    tables = [table(dict(zip(part.names, part.features.T, strict=True)), names, part.day.shape) for part in parts]
    day, target, weight = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("day", "target", "weight")
    )
    return Examples(names, day, np.concatenate(tables), target, weight).rows(np.argsort(day, kind="stable"))


@lru_cache(maxsize=16)
def load(text: str) -> lightgbm.Booster:
    import lightgbm  # slow to import

    return lightgbm.Booster(model_str=text)


def predict(booster: lightgbm.Booster, rows: np.ndarray) -> np.ndarray:
    return np.asarray(booster.predict(rows, raw_score=True, num_threads=1))


def importance(text: str, names: list[str]) -> dict[str, float]:
    gains = load(text).feature_importance("gain")
    ranked = sorted(zip(names, gains, strict=True), key=lambda pair: -pair[1])
    return {name: round(float(gain / gains.sum()), 4) for name, gain in ranked if gain > 0}
