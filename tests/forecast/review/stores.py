"""Published forecasts made without Spark or models, whose right figures are easy to work out."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from offkilter.buckets import first_day_of, last_day_of
from offkilter.config import load_pipeline
from offkilter.forecast.tables import CUSTOMERS, forecasts_schema
from offkilter.series.grid import bucket_grid
from offkilter.series.tables import CONTRIBUTIONS, HISTORY
from offkilter.store import Store
from offkilter.store.manifest import DayTotals, Output
from offkilter.store.parts import write_part
from tests.review.stores import ZONE, publish

LAST_ORIGIN = date(2025, 8, 31)  # it ends a week and a month
METRICS = {"sales": "sum(amount)", "price": "avg(amount)"}


def demand_pipeline(folder, **keys):
    source = {"path": "data", "customer": "shop", "time": "at", "timezone": ZONE}
    content = {
        "name": "demand",
        "kind": "forecast",
        "source": source,
        "metrics": METRICS,
        "every": "1d",
        "horizon": "7d",
    }
    (folder / "demand.yaml").write_text(yaml.safe_dump(content | keys, sort_keys=False))
    return load_pipeline(folder / "demand.yaml")


def _rows(pipeline, customers, zones, first, last):
    """A row for each customer, metric and bucket. The n-th customer's `actual` is always 100 n."""
    pieces = []
    for zone in {zones.get(each, ZONE) for each in customers}:
        grid = bucket_grid(first, last, zone, pipeline.bucket, pipeline.period)
        ranks = np.array([rank for rank, each in enumerate(customers) if zones.get(each, ZONE) == zone])
        who, metric, at = (each.ravel() for each in np.indices((len(ranks), len(pipeline.metrics), len(grid.start))))
        columns = {
            "customer": pa.array(customers).take(ranks[who]),
            "metric": pa.array(list(pipeline.metrics)).take(metric),
            "time": pa.array(grid.start[at] * 1_000_000).cast(HISTORY.field("time").type),
            "day": pa.array([grid.last_day(row) for row in grid.day_row]).take(at),
            "actual": 100.0 * (ranks[who] + 1),
            "ahead": at + 1,
        }
        pieces.append(pa.table(columns))
    return pa.concat_tables(pieces)


def _as(schema, rows, **columns):
    given = {name: rows[name] for name in rows.column_names} | columns
    filled = {name: given.get(name) for name in schema.names}
    whole = {name: each if hasattr(each, "__array__") else pa.repeat(each, len(rows)) for name, each in filled.items()}
    return pa.table(whole).cast(schema)


def publish_forecasts(pipeline, customers, origins=10, history=100, *, profiles=(), statuses=(), keep=None):
    """An origin after each of the last days, weeks or months. `keep` filters the history.

    A forecast is 10% too high, and the naive one 20%. The 95% interval always holds, and the 80% one for three buckets.
    """
    store, period, zones = (
        Store.of(pipeline),
        pipeline.period,
        {row["customer"]: row.get("timezone") or ZONE for row in profiles},
    )
    days = [last_day_of(LAST_ORIGIN, period, -back) for back in range(origins)][::-1]
    tables = {"history": (), "forecasts": (), "contributions": (), "customers": ()}

    def write(name, rows):
        tables[name] += write_part(store, "data/test", name, rows, by_day=True)

    for back in range(0, history, 30):
        first, last = (
            first_day_of(LAST_ORIGIN, period, 1 - min(back + 30, history)),
            last_day_of(LAST_ORIGIN, period, -back),
        )
        rows = _as(HISTORY, _rows(pipeline, customers, zones, first, last), events=1)
        write("history", rows if keep is None else rows.filter(keep))
    for origin in days:
        rows = _rows(pipeline, customers, zones, first_day_of(origin, period, 1), pipeline.horizon_end(origin))
        rows = rows.filter(pc.field("ahead") <= pipeline.horizon_buckets)
        size, is_late = rows["actual"].to_numpy(), rows["ahead"].to_numpy() > 3
        arrived = pa.array(size, mask=rows["day"].to_numpy() > np.datetime64(LAST_ORIGIN))
        values = {"expected": 1.1 * size, "naive": 1.2 * size, "scale": 0.25 * size, "actual": arrived}
        bounds = {
            "low_80": np.where(is_late, 1.05, 0.95) * size,
            "high_80": 1.25 * size,
            "low_95": 0.8 * size,
            "high_95": 1.4 * size,
        }
        write("forecasts", _as(forecasts_schema([80, 95]), rows, **values, **bounds, origin=origin, day=origin))
        rows = rows.filter(rows["ahead"].to_numpy() == 1)
        size = rows["actual"].to_numpy()
        write(
            "contributions",
            _as(CONTRIBUTIONS, rows, day=origin, cause="<i>promo</i>", expected=1.1 * size, amount=0.22 * size),
        )
        listed = [*({"customer": each, "status": "scored"} for each in customers), *statuses]
        write("customers", pa.Table.from_pylist([row | {"day": origin} for row in listed], CUSTOMERS))
    model = {
        "type": "lightgbm",
        "trained_through": days[0],
        "reason": "It won clearly.",
    }
    figures = {"mase": 0.61, "naive_mase": 1.22, "wape": 0.07, "bias": -0.02, "coverage_80": 0.78, "coverage_95": 0.94}
    prefixes = ["", *(f"{name}." for name in pipeline.metrics if len(pipeline.metrics) > 1)]
    sums = {"buckets": 7.0, "miss": 7.0, "size": 100.0, "scaled": 1.0, "scaled_miss": 0.7, "naive_scaled_miss": 1.0}
    models = [model | sums | {"customer": each, "metric": name} for each in customers for name in pipeline.metrics]
    of_models = {
        "models": pa.Table.from_pylist(models),
        "evaluation": [
            {"metric": prefix + name, "value": value} for prefix in prefixes for name, value in figures.items()
        ],
    }
    sources = publish(
        pipeline, scored=days, every=pipeline.every, model_version=of_models, profiles=list(profiles), **tables
    ).sources
    totals = DayTotals(digest="", rows=1, events=1, customers=1, last=datetime.now(UTC), by_hour=(0,) * 24)
    delivered = dict.fromkeys(sorted(day for part in tables["history"] for day in part.days), totals)
    store.commit(store.latest().apply(Output(sources=sources.model_copy(update={"days": delivered}))), "publish")
