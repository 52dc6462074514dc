"""What the engine is given: some customers, and all that is known of them up to a day."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.series.tables import UNKNOWN

Row = dict[str, Any]

# How far back each table reaches. Fixed windows keep a day's cost flat as history grows.
HISTORY_DAYS = 371  # 53 weeks: last year's holiday is in reach
BREAKDOWN_DAYS = 112  # also the days that calibrate the alerts
USUAL_DAYS = 56  # before a day, which give a dimension's usual shares and sizes
SCORING_DAYS = 168  # of history, which is all that `score` and `due` look at


@dataclass(frozen=True)
class Customer:
    id: str
    first_day: date
    timezone: str
    holidays: str | None = None  # its own region, if it has one
    end_date: date | None = None


@dataclass(frozen=True)
class CustomerBatch:
    """Tables have the store's schemas. Their rows come in no set order."""

    pipeline: AnomalyPipeline
    customers: tuple[Customer, ...]
    first_day: date  # of the history window
    last_day: date
    # Days that the source has not delivered in full. Buckets that end after the instant are unknown, not zero.
    # None: the whole day is unknown.
    gaps: dict[date, datetime | None]
    history: pa.Table
    breakdown: pa.Table
    incidents: pa.Table  # published earlier, fleet incidents left out
    verdicts: pa.Table
    models: pa.Table  # these customers' rows of the model version in use
    unknown: pa.Table = field(default_factory=UNKNOWN.empty_table)
    awaited: tuple[date, ...] = ()  # on these days, a customer without rows is unknown
