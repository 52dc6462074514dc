"""What training leaves behind for scoring: a customer's part in `models.state`, and the fleet's in `Fleet`."""

import json
from collections import defaultdict
from datetime import date

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from offkilter.anomaly.baseline import OCCASIONAL, Baseline, Forecast, fit_baseline, forecast
from offkilter.anomaly.calibration import Calibration, Rarity
from offkilter.anomaly.checks import Watch
from offkilter.anomaly.incidents.memory import Row
from offkilter.anomaly.mix import MixWatch
from offkilter.anomaly.prices import PriceWatch
from offkilter.anomaly.special_days import Days
from offkilter.anomaly.timeline import Aspect, Series
from offkilter.tuning import Params

LIGHTGBM, SEASONAL, POOLED, FAILED = "lightgbm", "seasonal", "pooled", "failed"
# Within a day, and for drifts. A sum's total mostly repeats what its parts show, with more noise.
_TOTAL_HANDICAPS, _SIZE_HANDICAPS = (2.5, 2.5), (0.7, 2.0)


class Channel(BaseModel):
    """One series that is watched."""

    metric: str
    aspect: Aspect
    flow: bool
    parted: bool = False  # a sum whose events and their size are watched as well
    lump: float = 0.0  # of a flow that is empty on most days, the usual total of the others
    baseline: Baseline = Baseline()
    watch: Watch | None = None  # set by `evaluate`

    @property
    def key(self) -> str:
        """What the fleet knows it by."""
        return f"{self.aspect} {'occasional' if self.lump else 'flow' if self.flow else 'level'} {self.metric}"

    def fit(self, series: Series, days: Days, until: int | None = None) -> Forecast:
        """Sets the baseline from the days before row `until`."""
        if self.lump:
            self.baseline = OCCASIONAL
            return forecast(series, days, OCCASIONAL)
        self.baseline, fitted = fit_baseline(series, days, self.baseline.effects, until)
        return fitted

    @property
    def measured(self) -> bool:
        """Whether it is a metric's own figure, with no number or size of events watched in its place."""
        return self.aspect == "value" and not (self.lump or self.parted)

    def rarity(self, deviations: np.ndarray, fitted: bool = False) -> Rarity:
        assert self.watch is not None
        nats = self.watch.tails.rarity(deviations, fitted)
        if self.lump:
            return Rarity(nats, self.watch.handicaps(0, np.inf))
        if self.parted:
            return Rarity(nats, self.watch.handicaps(*_TOTAL_HANDICAPS))
        if self.aspect == "size":
            return Rarity(nats, self.watch.handicaps(*_SIZE_HANDICAPS))
        return Rarity(nats, self.watch.handicaps(0, 0))


class CustomerState(BaseModel):
    outliers: list[date]  # days that look like incidents, reported or not
    lessons: str
    mixes: dict[str, MixWatch] = {}
    prices: dict[str, dict[str, PriceWatch]] = {}  # by dimension, then by metric
    evidence: list[float] = []  # each recent day's highest rarity


class MetricState(BaseModel):
    channels: list[Channel]  # the value comes first
    scale: float
    searched: date | None = None
    params: Params | None = None  # that search's winner
    customer: CustomerState | None = None  # the first metric holds it


class Fleet(BaseModel):
    """Dictionaries are keyed by `Channel.key`."""

    trained_through: date | None = None
    customers: int = 0  # that it learnt from
    events: list[date] = []  # days on which much of the fleet was unusual
    pooled: dict[str, str] = {}  # in LightGBM's text format
    shortlist: dict[str, list[Params]] = {}
    effects: dict[str, dict[str, float]] = {}  # of the occasions that many customers keep
    tail_scales: dict[str, list[float]] = {}
    calibration: Calibration = Calibration()


def dimension_key(dimension: str, metric: str | None = None) -> str:
    """What the fleet knows a dimension's mix by, or a metric's prices in it."""
    return json.dumps([dimension, metric])


def models_by_customer(models: pa.Table) -> dict[str, dict[str, Row]]:
    """Each customer's rows, by metric."""
    found: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in models.to_pylist():
        found[row["customer"]][row["metric"]] = row
    return found


def state_of(row: Row) -> MetricState:
    return MetricState.model_validate_json(row["state"])


def failure(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
