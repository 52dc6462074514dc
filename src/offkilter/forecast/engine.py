"""The entry points of forecasting, in the order in which a run calls them. A batch's last day is the origin."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import periods_apart
from offkilter.forecast.accuracy import added, error_sums
from offkilter.forecast.actuals import definitions
from offkilter.forecast.config import ForecastPipeline
from offkilter.forecast.inputs import inputs_of
from offkilter.forecast.models import POOL_SAMPLE, MetricPool, fit_model, learn_pool, predict
from offkilter.forecast.rows import Block, Horizon, forecast_block, table_of
from offkilter.forecast.tables import CUSTOMERS, forecasts_schema
from offkilter.series.batch import YEARS_DAYS, Customer, Row, SeriesBatch
from offkilter.series.status import has_left, too_new
from offkilter.series.stored import StoredModel
from offkilter.series.tables import CONTRIBUTIONS
from offkilter.series.timeline import SeriesIndex
from offkilter.series.training import FAILED, failure, sample_rank
from offkilter.store.tables import MODELS, TEXT

_POOL_BUCKETS, _POOL_CUSTOMERS = (
    4_000_000,
    8,
)  # that the pool's task holds in memory, unless that leaves fewer than so many
_SERIES = ("customer", "metric")
Pools = Mapping[str, MetricPool]  # by metric


class LearntPool(StoredModel):
    trained_through: date
    customers: int  # that it learnt from
    pool: MetricPool


@dataclass(frozen=True)
class Survey:
    due: list[Customer]
    sample: list[tuple[bool, int, Customer]]  # some that the pool may learn from: whether each is new, and its rank


def survey(batch: SeriesBatch, force: bool) -> Survey:
    """A customer with enough history is due if it has no model, an old one, or one that failed on an earlier day."""
    index, last, due, sample = SeriesIndex(batch), batch.last_day, [], []
    for customer in index.customers:
        active = index.active_days(customer)
        if has_left(batch, customer, active, last):
            continue
        is_new = too_new(batch, customer, active, last) is not None
        sample.append((is_new, sample_rank(customer), customer))
        row = next(iter(index.models(customer).values()), None)
        life = timedelta(days=1) if row and row["type"] == FAILED else batch.pipeline.model.retrain_every
        if not is_new and (force or row is None or last - row["trained_through"] >= life):
            due.append(customer)
    return Survey(due, sorted(sample, key=lambda each: each[:2])[:POOL_SAMPLE])


def history_buckets(pipeline: ForecastPipeline, customer: Customer, origin: date) -> int:
    return min(periods_apart(customer.first_day, origin, pipeline.period) + 1, YEARS_DAYS) * pipeline.buckets_a_row


def pool_sample(pipeline: ForecastPipeline, surveys: Iterable[Survey], origin: date) -> list[Customer]:
    """New customers come last."""
    ranked = sorted((each for found in surveys for each in found.sample), key=lambda each: each[:2])
    sample = [customer for _, _, customer in ranked[:POOL_SAMPLE]]
    held = np.cumsum([history_buckets(pipeline, customer, origin) for customer in sample])
    return sample[: max(int((held <= _POOL_BUCKETS).sum()), _POOL_CUSTOMERS)]


def train_pool(pipeline: ForecastPipeline, metric: str, sample: Iterable[SeriesBatch]) -> MetricPool:
    series = []
    for index in map(SeriesIndex, sample):
        for customer in index.customers:
            with suppress(Exception):  # its own training or forecast fails it, with the reason
                series.append((sample_rank(customer), inputs_of(index, customer)[metric]))
    return learn_pool([inputs for _, inputs in sorted(series, key=lambda each: each[0])], pipeline.model)


def models_schema(levels: Sequence[float]) -> pa.Schema:
    """With the sums of each model's errors on held-out origins."""
    return pa.unify_schemas([MODELS, error_sums(forecasts_schema(levels).empty_table(), levels).schema])


def train(batch: SeriesBatch, pools: Pools) -> pa.Table:
    """New models for all of the batch's customers."""
    index, pipeline = SeriesIndex(batch), _pipeline(batch)
    rows, held_out = list[Row](), list[Block]()
    for customer in index.customers:
        try:
            models, blocks = _fitted(index, customer, pools)
            held_out += blocks
        except Exception as error:  # one customer must not stop the rest
            reason = f"Training failed. {failure(error)}"
            models = {metric: {"type": FAILED, "reason": reason} for metric in pipeline.metrics}
        keys = {"customer": customer.id, "trained_through": batch.last_day}
        rows += [row | keys | {"metric": metric} for metric, row in models.items()]
    errors = error_sums(table_of(held_out, forecasts_schema(pipeline.levels)), pipeline.levels, _SERIES)
    sums = {(each["customer"], each["metric"]): each for each in errors.to_pylist()}
    rows = [row | sums.get((row["customer"], row["metric"]), {}) for row in rows]
    return pa.Table.from_pylist(rows, models_schema(pipeline.levels))


def _fitted(index: SeriesIndex, customer: Customer, pools: Pools) -> tuple[dict[str, Row], list[Block]]:
    pipeline, models, held_out = _pipeline(index.batch), {}, []
    previous = {metric: row for metric, row in index.models(customer).items() if row["type"] != FAILED}
    for metric, inputs in inputs_of(index, customer).items():
        fitted = fit_model(inputs, pools[metric], pipeline.model, pipeline.levels, previous.get(metric))
        models[metric] = fitted.row
        for number, (prediction, actual) in enumerate(fitted.held_out):
            # Only the grouping needs their origins, so any distinct days will do.
            keys = {"customer": customer.id, "metric": metric, "origin": date.fromordinal(number + 1)}
            cells = np.arange(min(pipeline.horizon_buckets, actual.size))
            held_out.append(forecast_block(keys, prediction, cells, actual=actual.ravel()[cells]))
    return models, held_out


def held_out_sums(pipeline: ForecastPipeline, models: pa.Table, origin: date) -> pa.Table:
    """By metric. A model that is overdue belongs to a customer who has left, and does not count."""
    recent = models.filter(pc.field("trained_through") >= origin - pipeline.model.retrain_every)
    return added([recent.drop_columns([name for name in MODELS.names if name != "metric"])], ["metric"])


@dataclass(frozen=True)
class Forecasts:
    forecasts: pa.Table  # without actuals
    contributions: pa.Table
    customers: pa.Table


def forecast(batch: SeriesBatch, pools: Pools) -> Forecasts:
    """Every customer that has begun gets a status."""
    index, pipeline, defined = SeriesIndex(batch), _pipeline(batch), definitions(batch.pipeline)
    forecasts, contributions, statuses = list[Block](), list[Block](), []
    for customer in index.customers:
        own, causes = list[Block](), list[Block]()
        try:
            horizon, models = Horizon(pipeline, customer, batch.last_day), index.models(customer)
            status, reason = _status(index, customer, horizon)
            for metric, inputs in inputs_of(index, customer).items() if status in ("scored", "learning") else ():
                prediction = predict(inputs, models.get(metric), pools[metric], pipeline.levels)
                keys, columns = horizon.forecasts(metric, prediction)
                own.append((keys | {"definition": defined[metric]}, columns))
                causes += horizon.contributions(metric, prediction)
            if status in ("scored", "learning") and not own:
                status, reason = "unknown", "None of its values is known yet."
            forecasts += own
            contributions += causes
        except Exception as error:  # one customer must not stop the rest
            status, reason = FAILED, f"Forecasting failed. {failure(error)}"
        statuses.append({"customer": customer.id, "day": batch.last_day, "status": status, "reason": reason})
    return Forecasts(
        table_of(forecasts, forecasts_schema(pipeline.levels).append(pa.field("definition", TEXT))),
        table_of(contributions, CONTRIBUTIONS),
        pa.Table.from_pylist(statuses, CUSTOMERS),
    )


def _status(index: SeriesIndex, customer: Customer, horizon: Horizon) -> tuple[str, str | None]:
    batch, active, models = index.batch, index.active_days(customer), index.models(customer)
    if reason := has_left(batch, customer, active, batch.last_day):
        return "inactive", reason
    if customer.end_date and not len(horizon.cells):
        return "inactive", f"Its end date was {customer.end_date}."
    if failed := next((row for row in models.values() if row["type"] == FAILED), None):
        return FAILED, failed["reason"]
    if not models:
        why = too_new(batch, customer, active, batch.last_day) or "It gets a model of its own at the next training."
        return "learning", f"The pooled model made its forecast. {why}"
    doubts = (row["reason"] for row in index.unknown(customer) if row["day"] == batch.last_day)
    return "scored", next((f"Its forecast lacks data of {batch.last_day}. {each}" for each in doubts), None)


def _pipeline(batch: SeriesBatch) -> ForecastPipeline:
    assert isinstance(batch.pipeline, ForecastPipeline)
    return batch.pipeline
