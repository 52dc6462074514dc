"""Published stores made without Spark or models, of any size. Also the data of the page-speed benchmark."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa

from offkilter.anomaly.tables import SCORES
from offkilter.buckets import day_buckets, day_start, days_between
from offkilter.config import load_pipeline
from offkilter.series.tables import HISTORY
from offkilter.store import Store
from offkilter.store.manifest import ModelVersion, Output, Scored, Sources
from offkilter.store.parts import write_part
from offkilter.store.tables import table_spec
from tests.pipelines import write_pipeline

LAST_DAY = date(2025, 3, 31)
ZONE = "America/Chicago"
ODD_IDS = ["000123", "123", "a/b", "../x", "O'Neil", "<b>x</b>", "=1+1", "{{ 7 * 7 }}", "NA", "東京"]


def orders_pipeline(folder, **keys):
    metrics = {"orders": "count(*)", "spend": "sum(amount)"}
    keys = {"metrics": metrics, "dimensions": ["product"]} | keys
    return load_pipeline(write_pipeline(folder, {"timezone": ZONE}, **keys))


def incident(id, customer, day=LAST_DAY, **fields):
    start = day_start(day, ZONE) + timedelta(hours=9)
    return {
        "id": id,
        "parent": None,
        "customer": customer,
        "day": day,
        "start": start,
        "end": start + timedelta(hours=3),
        "metric": "orders",
        "kind": "spike",
        "actual": 412.0,
        "expected": 11.0,
        "surprise": 6.0,
        "description": f"{day:%a} 09:00-12:00: 412 orders, where 3 to 19 are usual.",
        "drivers": json.dumps([{"dimension": "product", "value": "valves", "share": 0.96}]),
    } | fields


def parts_of(store, name, rows):
    table = pa.Table.from_pylist(rows, table_spec("anomaly", name).schema) if isinstance(rows, list) else rows
    return write_part(store, "data/test", name, table, by_day="day" in table.column_names and name != "runs")


def publish(pipeline, *, scored=(), every=timedelta(hours=1), model_version=None, **tables):
    """One more manifest. Rows of a table that has days replace those days; `model_version` has the models' tables."""
    store = Store.of(pipeline)
    parts = {name: rows if isinstance(rows, tuple) else parts_of(store, name, rows) for name, rows in tables.items()}
    days = {name: {day for part in each for day in part.days or ()} for name, each in parts.items()}
    of_models = {name: parts_of(store, name, rows) for name, rows in (model_version or {}).items()}
    output = Output(
        tables=parts,
        replaces={name: tuple(each) for name, each in days.items() if each},
        scored={day: Scored(digest="") for day in [*scored, *days.get("incidents", ())]},
        sources=Sources(fingerprint="", zones="", every=every, listed=datetime.now(UTC), files=()),
        generations=(ModelVersion(id="test", as_of=LAST_DAY, fingerprint="", tables=of_models),)
        if model_version
        else (),
    )
    return store.commit(store.latest().apply(output).model_copy(update={"kind": pipeline.kind}), "publish")


def publish_fleet(pipeline, customers, days, incidents=(), **tables):
    """Hourly history and scores for every customer, in a file a day."""
    store, all_days = Store.of(pipeline), days_between(LAST_DAY - timedelta(days=days - 1), LAST_DAY)
    customers, random = sorted(customers), np.random.default_rng(0)
    parts = {"history": (), "scores": (), "customers": (), "incidents": ()}
    for day in all_days:
        of_day = [row for row in incidents if row["day"] == day]
        history, scores = _buckets(pipeline, customers, day, of_day, random)
        statuses = [
            {"customer": customer, "day": day, "status": "scored", "surprise": random.exponential()}
            for customer in customers
        ]
        for name, rows in {"history": history, "scores": scores, "customers": statuses, "incidents": of_day}.items():
            parts[name] += parts_of(store, name, rows)
    models = [
        {
            "customer": customer,
            "metric": metric,
            "type": "lightgbm",
            "params": json.dumps({"num_leaves": 15}),
            "trained_through": LAST_DAY - timedelta(days=1),
            "holdout_loss": 0.8,
            "baseline_loss": 1.0,
            "reason": "It made the smallest error on held-out days.",
            "importance": json.dumps({"hour": 0.7, "weekday": 0.3}),
            "booster": random.bytes(5000).hex(),
        }
        for customer in customers
        for metric in pipeline.metrics
    ]
    return publish(pipeline, scored=all_days, model_version={"models": models}, **parts, **tables)


def _buckets(pipeline, customers, day, incidents, random):
    starts, hours = np.array(day_buckets(day, ZONE, timedelta(hours=1))).T
    metrics, place = list(pipeline.metrics), {customer: index for index, customer in enumerate(customers)}
    shape = (len(customers), len(metrics), len(starts))
    usual = (0.3 + 20 * np.exp(-(((hours - 13) / 3.5) ** 2))) * (0.2 if day.weekday() > 4 else 1)
    expected = usual * random.uniform(0.95, 1.05, shape)
    actual = random.poisson(expected).astype(float)
    for row in incidents:
        if row["customer"] is not None:
            during = (starts >= row["start"].timestamp()) & (starts < row["end"].timestamp())
            actual[place[row["customer"]], :, during] *= 4
    of_customer, of_metric, of_bucket = (index.ravel() for index in np.indices(shape, np.int32))
    actual, expected = actual.ravel(), expected.ravel()
    keys = {
        "customer": pa.array(customers).take(of_customer),
        "metric": pa.array(metrics).take(of_metric),
        "time": pa.array(starts * 1_000_000).take(of_bucket),
        "actual": actual,
    }
    day, spread = pa.repeat(day, len(actual)), 2.6 * np.sqrt(expected)
    ranges = {"expected": expected, "low": (expected - spread).clip(0).round(), "high": (expected + spread + 1).round()}
    scores = pa.table(keys | ranges | {"surprise": abs(actual - expected) / spread, "day": day}).cast(SCORES)
    sizes = dict.fromkeys(("log_size", "highest", "lowest"), pa.nulls(len(actual)))
    history = pa.table(keys | {"day": day, "events": actual} | sizes).cast(HISTORY)
    return history.filter(actual > 0), scores
