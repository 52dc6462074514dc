"""What the list of customers and a customer's own page show."""

import json
from collections import Counter
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.tables import TABLES
from offkilter.review.incidents import describe, ranked
from offkilter.review.results import Results, among, of_customers
from offkilter.review.series import Window, anomaly_pipeline, history_series
from offkilter.review.series_charts import USUAL_WEEKS, history_chart, week_chart
from offkilter.store.tables import MODELS

STATUSES = ("scored", "learning", "inactive", "unknown", "failed")
_HISTORY_DAYS = 365
_INCIDENTS_LISTED = 50
_FEATURES_LISTED = 6


def select_customers(results: Results, day: date | None, text: str = "", status: str = "") -> pa.Table:
    """The failed first, then the unknown, then the most surprising."""
    rows = results.read("customers", days=[day] if day else [])
    if text:
        rows = rows.filter(results.matching(text))
    if status:
        rows = rows.filter(pc.field("status") == status)
    rows = rows.append_column("trouble", pc.index_in(rows["status"], pa.array(["failed", "unknown"])))
    return rows.sort_by([("trouble", "ascending"), ("surprise", "descending"), ("customer", "ascending")])


def statuses_on(results: Results, first: date, last: date) -> dict[str, Any] | None:
    """The last of these days that was scored, and how many customers had each status on it. None if none was."""
    day = max((day for day in results.scored_days if first <= day <= last), default=None)
    if day is None:
        return None
    counts = pc.value_counts(results.read("customers", days=[day], columns=["status"])["status"]).to_pylist()
    return {"day": day, "counts": Counter({each["values"]: each["counts"] for each in counts})}


def customer_lines(results: Results, rows: pa.Table) -> list[dict[str, Any]]:
    profiles = results.profiles(rows["customer"].to_pylist())
    counted = results.incidents.filter(among("customer", rows["customer"])).group_by("customer")
    past = {row["customer"]: row for row in counted.aggregate([("id", "count_distinct"), ("day", "max")]).to_pylist()}
    none = {"id_count_distinct": 0, "day_max": None}
    return [row | past.get(row["customer"], none) | {"profile": profiles[row["customer"]]} for row in rows.to_pylist()]


def customer_view(results: Results, id: str) -> dict[str, Any] | None:
    """None for a customer that the published results do not know."""
    if results.last_day is None:
        return None
    pipeline, theirs, last = anomaly_pipeline(results), of_customers([id]), results.last_day
    today = results.read("customers", days=[last], where=theirs).to_pylist()
    past = ranked(results.incidents.filter(theirs)).sort_by([("start", "descending")])
    if not today and not past.num_rows:
        return None
    profile, incidents = results.profiles([id])[id], describe(results, past)
    first = last - timedelta(days=_HISTORY_DAYS - 1)
    columns = TABLES["models"].public(MODELS)
    models = {row["metric"]: _model(row) for row in results.read("models", where=theirs, columns=columns).to_pylist()}
    metrics = []
    for series in history_series(results, [Window(profile, metric, first, last) for metric in pipeline.metrics]):
        name = series.window.metric
        metric = pipeline.metrics[name]
        history = history_chart(results, series, incidents, total=pipeline.missing_is_zero(name))
        week = week_chart(series, results.bucket)
        metrics.append({"name": name, "sql": metric.sql, "history": history, "week": week, "model": models.get(name)})
    muted = results.verdicts.filter(theirs & (pc.field("verdict") == "mute") & (pc.field("until") >= last))
    return {
        "customer": profile,
        "status": today[0] if today else None,
        "muted_until": pc.max(muted["until"]).as_py(),
        "metrics": metrics,
        "weeks": USUAL_WEEKS,
        "incidents": incidents[:_INCIDENTS_LISTED],
        "incident_count": len(incidents),
    }


def _model(row: dict[str, Any]) -> dict[str, Any]:
    relies_on = sorted(json.loads(row["importance"] or "{}").items(), key=lambda pair: -pair[1])
    return row | {"params": json.loads(row["params"] or "{}"), "relies_on": relies_on[:_FEATURES_LISTED]}
