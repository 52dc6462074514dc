"""From a batch's tables to what the models take."""

from dataclasses import replace

import numpy as np

from offkilter.forecast.config import ForecastPipeline
from offkilter.series.batch import YEARS_DAYS, Customer
from offkilter.series.covariates.arrays import covariates_of
from offkilter.series.forecasting.calendar_effects import calendar_days
from offkilter.series.forecasting.inputs import Inputs
from offkilter.series.grid import bucket_grid
from offkilter.series.timeline import SeriesIndex, SeriesTimeline
from offkilter.series.traits import absent_days, is_often_negative

_YEAR = {"day": 364, "week": 52, "month": 12}
_LARGEST = 1e100  # squares and their sums stay finite


def inputs_of(index: SeriesIndex, customer: Customer) -> dict[str, Inputs]:
    """By metric, with the batch's last day as the origin. A metric without one known value is left out."""
    batch, pipeline = index.batch, index.batch.pipeline
    assert isinstance(pipeline, ForecastPipeline)
    timeline = SeriesTimeline(index, customer, batch.last_day, YEARS_DAYS)
    first, last, calendar = timeline.grid.first, pipeline.horizon_end(batch.last_day), pipeline.calendar
    region = customer.holidays or calendar.holidays
    days = calendar_days(first, last, region, tuple(calendar.dates), tuple(calendar.closed), pipeline.period)
    covariates = covariates_of(
        batch, customer, bucket_grid(first, last, customer.timezone, pipeline.bucket, pipeline.period)
    )
    away, future, found = _away(timeline), ((0, pipeline.horizon_rows), (0, 0)), {}
    for name, metric in pipeline.metrics.items():
        count_like = metric.adds_up and not is_often_negative(timeline.readings[name].value)
        past = timeline.series(name, "value", count_like).without(away)
        if np.abs(past.values).max() > _LARGEST:
            raise ValueError(f'"{name}" has values that are too large to learn from')
        if past.weights.any():
            series = replace(past, values=np.pad(past.values, future), weights=np.pad(past.weights, future))
            found[name] = Inputs(series, days, covariates, pipeline.horizon_rows)
    return found


def _away(timeline: SeriesTimeline) -> np.ndarray:
    """A shop's months of rebuilding are no zeros to learn from. A closure that comes every year is."""
    period = timeline.pipeline.period
    absent, silent = absent_days(timeline.active, period), np.pad(~timeline.active, _YEAR[period])
    yearly = silent[: len(absent)] | silent[2 * _YEAR[period] :]
    closure = np.cumsum(~absent)
    share = np.bincount(closure, absent & yearly) / np.maximum(np.bincount(closure, absent), 1)
    return absent & (share[closure] < 0.5)
