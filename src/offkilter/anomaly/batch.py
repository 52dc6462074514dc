"""What the engine is given: a batch of series, with its breakdown and what has been said of it."""

from dataclasses import dataclass

import pyarrow as pa

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.series.batch import SeriesBatch

BREAKDOWN_DAYS = 112  # also the days that calibrate the alerts
USUAL_DAYS = 56  # before a day, which give a dimension's usual shares and sizes


@dataclass(frozen=True, kw_only=True)
class CustomerBatch(SeriesBatch):
    pipeline: AnomalyPipeline
    breakdown: pa.Table
    incidents: pa.Table  # published earlier, fleet incidents left out
    verdicts: pa.Table
