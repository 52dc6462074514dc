"""Calls the anomaly engine day by day, without Spark or a store, so that a test can change what it is given."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly import engine
from offkilter.anomaly.batch import BREAKDOWN_DAYS, CustomerBatch
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.linking import bearing_on, link, score_together
from offkilter.anomaly.state import Fleet
from offkilter.anomaly.tables import INCIDENTS, VERDICTS
from offkilter.anomaly.training.fleet import Tasks
from offkilter.buckets import day_buckets, days_between, first_day_of, last_closed, last_day_of, periods_between
from offkilter.series.batch import YEARS_DAYS, Customer
from offkilter.series.tables import BREAKDOWN, HISTORY
from offkilter.store.tables import INSTANT, MODELS


def pipeline_of(metrics: dict, *, timezone: str = "UTC", **keys: object) -> AnomalyPipeline:
    """For events that have the columns `customer` and `time`."""
    source = {"path": "events", "customer": "customer", "time": "time", "timezone": timezone}
    return AnomalyPipeline.model_validate(
        {"name": "replay", "kind": "anomaly", "source": source, "metrics": metrics} | keys
    )


def aggregate(pipeline: AnomalyPipeline, events: pd.DataFrame) -> CustomerBatch:
    """All of `events` as one batch, aggregated by DuckDB. `time` must have a zone."""
    from sqlglot import transpile

    zone = pipeline.source.timezone
    first, last = (instant.tz_convert(zone).date() for instant in (events["time"].min(), events["time"].max()))
    buckets = [
        (start, day) for day in days_between(first, last) for start, _ in day_buckets(day, zone, pipeline.bucket)
    ]
    starts, days = np.array([start for start, _ in buckets]), np.array([day for _, day in buckets], "datetime64[D]")
    place = np.searchsorted(starts, events["time"].dt.as_unit("s").astype("int64"), "right") - 1
    rows = pa.Table.from_pandas(events.drop(columns="time"), preserve_index=False)
    rows = rows.append_column("time", pa.array(starts[place] * 10**6, INSTANT))
    database = duckdb.connect(config={"threads": 1})
    database.register("events", rows.append_column("day", pa.array(days[place])))

    def gathered(schema: pa.Schema, selections: list[tuple[str, str]]) -> pa.Table:
        queries = (
            database.sql(
                f"SELECT customer, time, day, count(*) AS events, {sql} FROM events GROUP BY ALL", params=[name]
            )
            for sql, name in selections
        )
        return pa.concat_tables(
            [schema.empty_table(), *(pa.table(q).select(schema.names).cast(schema) for q in queries)]
        )

    history = []
    for name, metric in pipeline.metrics.items():
        [size] = transpile(f"double({metric.aggregate.size_sql or 'NULL'})", "spark", "duckdb")
        sizes = f"avg(ln(nullif(abs({size}), 0))) AS log_size, max({size}) AS highest, min({size}) AS lowest"
        history.append((f"? AS metric, ({metric.sql})::DOUBLE AS actual, {sizes}", name))
    actuals = ", ".join(f"({metric.sql})::DOUBLE" for metric in pipeline.metrics.values())
    splits = [
        (f'? AS dimension, "{name}"::TEXT AS value, [{actuals}] AS actuals', name)
        for name in pipeline.breakdown_columns
    ]
    begun = database.execute("SELECT customer, min(day) FROM events GROUP BY 1 ORDER BY 1").fetchall()
    return CustomerBatch(
        pipeline=pipeline,
        customers=tuple(Customer(name, day, zone) for name, day in begun),
        first_day=first,
        last_day=last,
        gaps={},
        history=gathered(HISTORY, history),
        breakdown=gathered(BREAKDOWN, splits),
        incidents=INCIDENTS.empty_table(),
        verdicts=VERDICTS.empty_table(),
        models=MODELS.empty_table(),
    )


def fleet_of(batch: CustomerBatch, previous: Fleet | None = None, force: bool = False, slots: int = 1) -> Fleet:
    def load(customers, breakdown):
        return replace(batch, customers=customers, breakdown=batch.breakdown if breakdown else batch.breakdown[:0])

    return engine.train_fleet(load, batch.customers[: engine.FLEET_SAMPLE], previous, force, Tasks(slots))


@dataclass
class Replay:
    everything: CustomerBatch
    fleet: Fleet | None = None
    evaluation: dict[str, float] = field(default_factory=dict)
    results: list[engine.ScoredDay] = field(default_factory=list)

    def batch(self, last: date) -> CustomerBatch:
        """What a run would load."""
        whole = self.everything

        def recent(table: pa.Table, days: int) -> pa.Table:
            return table.filter((pc.field("day") <= last) & (pc.field("day") > last - timedelta(days=days)))

        return replace(
            whole,
            customers=tuple(customer for customer in whole.customers if customer.first_day <= last),
            first_day=last - timedelta(days=YEARS_DAYS - 1),
            last_day=last,
            history=recent(whole.history, YEARS_DAYS),
            breakdown=recent(whole.breakdown, BREAKDOWN_DAYS),
            incidents=whole.incidents.filter(pc.field("customer").is_valid()),
        )

    def train(self, day: date, force: bool = False) -> list[str]:
        """Brings the models up to date for scoring `day`, and says whose were due."""
        batch = self.batch(day - timedelta(days=1))
        due = engine.due(batch, force)
        if due or self.fleet is None:
            fleet = fleet_of(batch, self.fleet, force)
            models, histograms = engine.evaluate(batch, fleet, engine.train(batch, fleet, due))
            self.fleet, evaluation = engine.calibrate(batch.pipeline, fleet, histograms)
            self.evaluation = dict(zip(*evaluation.to_pydict().values(), strict=True))
            self.everything = replace(self.everything, models=models)
        return due

    def run(self, first: date, last: date | None = None) -> Replay:
        for day in days_between(first, last or first):
            if self.everything.gaps.get(day, True) is None:
                continue
            self.train(day)
            whole = self.everything
            scoring, events = score_together(whole.pipeline, partial(self._score, self.batch(day)))
            owners = {each.id: each.owner for each in whole.customers if each.owner}
            earlier = whole.incidents.filter(bearing_on(scoring.incidents))
            found, verdicts = scoring.incidents, whole.verdicts
            incidents, _ = link(whole.pipeline, found, scoring.customers, earlier, events, owners, verdicts)
            self.results.append(replace(scoring, incidents=incidents))
            self.everything = replace(whole, incidents=pa.concat_tables([whole.incidents, incidents]))
        return self

    def _score(self, batch: CustomerBatch, events: list) -> tuple:
        scoring = engine.score(batch, self.fleet, batch.last_day, events)
        return scoring, scoring.incidents, scoring.sums

    def table(self, name: str) -> pd.DataFrame:
        """`scores`, `customers` or `incidents`, of all days run."""
        return pa.concat_tables(getattr(result, name) for result in self.results).to_pandas()


class PeriodReplay(Replay):
    """For events in UTC."""

    @classmethod
    def of(cls, pipeline: AnomalyPipeline, events: pd.DataFrame) -> PeriodReplay:
        days, period = events["time"].dt.date, pipeline.period
        starts = pd.to_datetime(days.map({day: first_day_of(day, period) for day in set(days)}), utc=True)
        batch, begun = aggregate(pipeline, events.assign(time=starts)), days.groupby(events["customer"]).min()

        def closing(table: pa.Table) -> pa.Table:
            last = pa.array([last_day_of(day, period) for day in table["day"].to_pylist()], pa.date32())
            return table.set_column(table.schema.get_field_index("day"), "day", last)

        customers = tuple(replace(each, first_day=begun[each.id]) for each in batch.customers)
        tables = {"history": closing(batch.history), "breakdown": closing(batch.breakdown)}
        return cls(replace(batch, customers=customers, **tables))

    def batch(self, last: date) -> CustomerBatch:
        whole, last = self.everything, last_closed(last, self.everything.pipeline.period)
        tables = {name: getattr(whole, name).filter(pc.field("day") <= last) for name in ("history", "breakdown")}
        return replace(super().batch(last), first_day=whole.first_day, **tables)

    def run(self, first: date, last: date | None = None) -> PeriodReplay:
        for day in periods_between(first, last or first, self.everything.pipeline.period):
            super().run(day)
        return self
