"""What a task is given: some customers, and all that is known of them up to a day."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from offkilter.series.config import SeriesPipeline
from offkilter.series.covariates.values import CovariateValues
from offkilter.series.tables import UNKNOWN

Row = dict[str, Any]

# How far back each table reaches. Fixed windows keep a day's cost flat as history grows.
# With weeks or months, a window counts those instead of days, up to the limits of `buckets.window_start`.
YEARS_DAYS = 3 * 371  # of history in training: enough to learn each holiday and the time of year
HISTORY_DAYS = 371  # 53 weeks: last year's holiday is in reach
SCORING_DAYS = 168  # of history, which is all that `score` and `due` look at


@dataclass(frozen=True)
class Customer:
    id: str
    first_day: date
    timezone: str
    holidays: str | None = None  # its own region, if it has one
    end_date: date | None = None
    owner: str | None = None


@dataclass(frozen=True, kw_only=True)
class SeriesBatch:
    """Tables have the store's schemas. Their rows come in no set order."""

    pipeline: SeriesPipeline
    customers: tuple[Customer, ...]
    first_day: date  # of the history window
    last_day: date
    # Days that the source has not delivered in full. Buckets that end after the instant are unknown, not zero.
    # None: the whole day is unknown.
    gaps: dict[date, datetime | None]
    history: pa.Table
    models: pa.Table  # these customers' rows of the model version in use
    unknown: pa.Table = field(default_factory=UNKNOWN.empty_table)
    awaited: tuple[date, ...] = ()  # on these days, a customer without rows is unknown
    covariates: CovariateValues = field(default_factory=CovariateValues)  # through `pipeline.reach` after the last day
