"""From a batch's tables to what the models take."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from offkilter.forecast.config import ForecastPipeline
from offkilter.forecast.models import YEARS_DAYS
from offkilter.series.batch import Customer
from offkilter.series.covariates.arrays import covariates_of
from offkilter.series.forecasting.calendar_effects import calendar_days
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.grid import BucketGrid, bucket_grid
from offkilter.series.timeline import SeriesIndex, SeriesTimeline
from offkilter.series.traits import absent_days, is_often_negative

# A year has few weeks and fewer months, so their seasons take more years to learn.
_HISTORY_FACTOR = {"day": 1, "week": 2, "month": 4}
_YEAR = 364  # days, in whole weeks


def history_days(pipeline: ForecastPipeline) -> int:
    return YEARS_DAYS * _HISTORY_FACTOR[pipeline.period]


def horizon_grid(pipeline: ForecastPipeline, timeline: SeriesTimeline) -> BucketGrid:
    """The rows after the timeline's."""
    first, last = timeline.last + timedelta(days=1), pipeline.horizon_end(timeline.last)
    return bucket_grid(first, last, timeline.customer.timezone, pipeline.bucket)


def inputs_of(index: SeriesIndex, customer: Customer) -> dict[str, Inputs]:
    """By metric, with the batch's last day as the origin. A metric without one known value is left out."""
    batch, pipeline = index.batch, index.batch.pipeline
    assert isinstance(pipeline, ForecastPipeline)
    timeline = SeriesTimeline(index, customer, batch.last_day, history_days(pipeline))
    first, last, calendar = timeline.grid.first, pipeline.horizon_end(batch.last_day), pipeline.calendar
    region = customer.holidays or calendar.holidays
    days = calendar_days(first, last, region, tuple(calendar.dates), tuple(calendar.closed), pipeline.period)
    covariates = covariates_of(batch, customer, bucket_grid(first, last, customer.timezone, pipeline.bucket))
    away, future, found = _away(timeline), ((0, pipeline.horizon_rows), (0, 0)), {}
    for name, metric in pipeline.metrics.items():
        count_like = metric.adds_up and not is_often_negative(timeline.readings[name].value)
        past = timeline.series(name, "value", count_like).without(away)
        if past.weights.any():
            series = replace(past, values=np.pad(past.values, future), weights=np.pad(past.weights, future))
            found[name] = Inputs(series, days, covariates, pipeline.horizon_rows)
    return found


def _away(timeline: SeriesTimeline) -> np.ndarray:
    """A shop's months of rebuilding are no zeros to learn from. A closure that comes every year is."""
    if timeline.pipeline.period != "day":
        return np.zeros_like(timeline.active)
    absent = absent_days(timeline.active)
    silent = np.pad(~timeline.active, _YEAR)
    yearly = silent[: len(absent)] | silent[2 * _YEAR :]
    closure = np.cumsum(~absent)
    share = np.bincount(closure, absent & yearly) / np.maximum(np.bincount(closure, absent), 1)
    return absent & (share[closure] < 0.5)
