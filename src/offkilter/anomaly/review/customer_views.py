"""What the list of customers and a customer's own page show."""

from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.incidents.published import describe, ranked
from offkilter.anomaly.results import AnomalyResults
from offkilter.anomaly.review.series_charts import USUAL_WEEKS, history_chart, week_chart
from offkilter.buckets import days_between, last_day_of, window_start
from offkilter.presentation.customers import of_customers
from offkilter.presentation.results import among
from offkilter.review.customers import CUSTOMERS_A_PAGE, find_customers, models_of
from offkilter.review.pages import View, paginate
from offkilter.review.series import ChartWindow, read_series

_HISTORY_DAYS, _EFFECT_DAYS = 365, 28  # or weeks, or months
_INCIDENTS_LISTED = 50


def customer_list(results: AnomalyResults, day: date | None, text: str, status: str, page: int, size: int) -> View:
    """The failed first, then the unknown, then the most surprising."""
    day = last_day_of(day, results.period) if day else results.last_day
    rows = find_customers(results, day, text, status)
    rows = rows.sort_by([("trouble", "ascending"), ("surprise", "descending"), ("customer", "ascending")])
    shown, paging = paginate(rows, page, size)
    query = {"customer": text, "status": status, "day": day}
    values = {"query": query, "listed": CUSTOMERS_A_PAGE, "lines": _lines(results, shown), "paging": paging}
    return View("customers.html", "Customers", "customers", values)


def _lines(results: AnomalyResults, rows: pa.Table) -> list[dict[str, Any]]:
    profiles = results.profiles(rows["customer"].to_pylist())
    counted = results.incidents.filter(among("customer", rows["customer"])).group_by("customer")
    past = {row["customer"]: row for row in counted.aggregate([("id", "count_distinct"), ("day", "max")]).to_pylist()}
    none = {"id_count_distinct": 0, "day_max": None}
    return [row | past.get(row["customer"], none) | {"profile": profiles[row["customer"]]} for row in rows.to_pylist()]


def customer_view(results: AnomalyResults, id: str) -> View | None:
    """None for a customer that the published results do not know."""
    if results.last_day is None:
        return None
    pipeline, theirs, last = results.pipeline, of_customers([id]), results.last_day
    today = results.read("customers", days=[last], where=theirs).to_pylist()
    past = ranked(results.incidents.filter(theirs)).sort_by([("start", "descending")])
    if not today and not past.num_rows:
        return None
    profile, incidents = results.profiles([id])[id], describe(results, past)
    first, recent = (window_start(last, rows, results.period) for rows in (_HISTORY_DAYS, _EFFECT_DAYS))
    windows = [ChartWindow(profile, name, first, last) for name in pipeline.metrics]
    models, metrics = models_of(results, id), []
    for series in read_series(results, windows, scored=False):
        name = series.window.metric
        history = history_chart(results, series, incidents, total=pipeline.missing_is_zero(name))
        week = week_chart(series, results.bucket) if results.period == "day" else None
        effects = results.effects(id, name, days_between(recent, last))
        metrics.append({"name": name, "history": history, "week": week, "model": models.get(name), "effects": effects})
    muted = results.verdicts.filter(theirs & (pc.field("verdict") == "mute") & (pc.field("until") >= last))
    values = {
        "customer": profile,
        "status": today[0] if today else None,
        "muted_until": pc.max(muted["until"]).as_py(),
        "metrics": metrics,
        "weeks": USUAL_WEEKS,
        "effect_days": _EFFECT_DAYS,
        "incidents": incidents[:_INCIDENTS_LISTED],
        "incident_count": len(incidents),
    }
    return View("customer.html", profile.label, "customers", values)
