"""What the detectors of mixes and prices share: a dimension's values, each day against the days before it."""

import json
from dataclasses import dataclass

import numpy as np

from offkilter.anomaly.batch import BREAKDOWN_DAYS, USUAL_DAYS
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.timeline import DimensionRows

_VALUES = 100  # the commonest are tested one by one, which bounds the cost; the rest only when they are new
_OLD_WEIGHT = 0.01  # of the days before a level shift: they stand in until there are new ones


@dataclass(frozen=True)
class DimensionDays:
    """The `tested` days, and those before them that say what is usual."""

    rows: DimensionRows
    day: np.ndarray  # of each row
    weights: np.ndarray  # how much each day tells of what is usual
    tested: slice

    def earlier(self, by_day: np.ndarray) -> np.ndarray:
        """For each tested day, the sum over the USUAL_DAYS before it."""
        running = np.concatenate([np.zeros((1, *by_day.shape[1:])), np.cumsum(by_day, axis=0)])
        row = np.arange(len(by_day))[self.tested]
        return running[row] - running[np.maximum(row - USUAL_DAYS, 0)]

    def commonest(self, counted: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The values with the most events, and each row's place among them. The rest share the place after."""
        volume = np.bincount(self.rows.value, self.rows.events * counted, len(self.rows.names))
        values = np.argsort(-volume, kind="stable")[: min(_VALUES, np.count_nonzero(volume))]
        place = np.full(len(volume), len(values))
        place[values] = np.arange(len(values))
        return values, place[self.rows.value]


def dimension_days(history: CustomerHistory, dimension: str) -> DimensionDays:
    timeline, weights = history.timeline, (~history.hidden).astype(float)
    for shift in history.level_shifts:
        weights[:shift] *= _OLD_WEIGHT
    tested, loaded = (1, USUAL_DAYS + 1) if history.scoring else (BREAKDOWN_DAYS, BREAKDOWN_DAYS)
    rows, start = timeline.breakdown(dimension, loaded), max(len(weights) - tested - USUAL_DAYS, 0)
    return DimensionDays(rows, timeline.grid.day_row[rows.bucket] - start, weights[start:], slice(-tested, None))


def dimension_key(dimension: str, metric: str | None = None) -> str:
    return json.dumps([dimension, metric])
