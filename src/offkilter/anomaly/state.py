"""What training leaves behind for scoring: a customer's part in `models.state`, and the fleet's in `Fleet`."""

from collections import defaultdict
from datetime import date

import pyarrow as pa
from pydantic import BaseModel

from offkilter.anomaly.baseline import Baseline
from offkilter.anomaly.calibration import Calibration
from offkilter.anomaly.checks import Watch
from offkilter.anomaly.memory import Row
from offkilter.anomaly.mix import MixWatch
from offkilter.anomaly.timeline import Aspect
from offkilter.search import Params

LIGHTGBM, SEASONAL, POOLED, FAILED = "lightgbm", "seasonal", "pooled", "failed"


class Channel(BaseModel):
    """One series that is watched."""

    metric: str
    aspect: Aspect
    flow: bool
    baseline: Baseline = Baseline()
    watch: Watch | None = None  # set by `evaluate`

    @property
    def key(self) -> str:
        """What the fleet knows it by."""
        return f"{self.aspect} {'flow' if self.flow else 'level'} {self.metric}"


class CustomerState(BaseModel):
    outliers: list[date]  # days that look like incidents, reported or not
    lessons: str
    mixes: dict[str, MixWatch] = {}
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
    pooled: dict[str, str] = {}  # in LightGBM's text format
    shortlist: dict[str, list[Params]] = {}
    effects: dict[str, dict[str, float]] = {}  # of the occasions that many customers keep
    tail_scales: dict[str, list[float]] = {}
    calibration: Calibration = Calibration()


def mix_key(dimension: str) -> str:
    return f"mix {dimension}"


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
