"""What the pages of any pipeline of series show of its customers: their statuses and their models."""

import json
from collections import Counter
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import periods_between, window_start
from offkilter.presentation import formatting
from offkilter.presentation.customers import PLAIN_LETTERS, SeriesResults, customer_search, of_customers
from offkilter.review.charts import Chart
from offkilter.review.pages import Pages
from offkilter.store.tables import MODELS, table_spec

STATUSES = ("scored", "learning", "inactive", "unknown", "failed")
CUSTOMERS_A_PAGE = 50
MOST_SEARCHED = 20_000  # rows in the report that show only when a filter finds them
_HEALTH_DAYS = 30
_FAILED_LISTED = 10
_FEWEST_BARS = 10  # room is left for this many, so that a first day's bar does not fill the chart
_FEATURES_LISTED = 6


class SeriesPages(Pages):
    """Its templates may import customer_parts.html."""

    def render(self, template: str, **values: Any) -> str:
        return super().render(template, PLAIN_LETTERS=PLAIN_LETTERS, STATUSES=STATUSES, **values)


def find_customers(results: SeriesResults, day: date | None, text: str, status: str) -> pa.Table:
    """Rows of `customers`. Sorting by `trouble` puts the failed first, and then the unknown."""
    rows = results.read("customers", days=[day] if day else [])
    if text:
        rows = rows.filter(customer_search(results, text))
    if status:
        rows = rows.filter(pc.field("status") == status)
    return rows.append_column("trouble", pc.index_in(rows["status"], pa.array(["failed", "unknown"])))


def models_of(results: SeriesResults, customer: str) -> dict[str, dict[str, Any]]:
    """By metric."""
    columns = table_spec(results.pipeline.kind, "models").public(MODELS)
    rows = results.read("models", where=of_customers([customer]), columns=columns)
    return {row["metric"]: _model(row) for row in rows.to_pylist()}


def _model(row: dict[str, Any]) -> dict[str, Any]:
    relies_on = sorted(json.loads(row["importance"] or "{}").items(), key=lambda pair: -pair[1])
    return row | {"params": json.loads(row["params"] or "{}"), "relies_on": relies_on[:_FEATURES_LISTED]}


def status_counts(results: SeriesResults, days: list[date]) -> dict[date, Counter[str]]:
    counts: dict[date, Counter[str]] = {day: Counter() for day in days}
    rows = results.read("customers", days=days, columns=["day", "status"])
    for row in rows.group_by(["day", "status"]).aggregate([([], "count_all")]).to_pylist():
        counts[row["day"]][row["status"]] = row["count_all"]
    return counts


def customer_health(results: SeriesResults) -> dict[str, Any]:
    """Of a pipeline that has results."""
    last = max(results.scored_days)
    days = periods_between(
        max(min(results.scored_days), window_start(last, _HEALTH_DAYS, results.period)), last, results.period
    )
    customers = status_counts(results, days)
    failed = results.read("customers", days=[last], where=pc.field("status") == "failed").slice(0, _FAILED_LISTED)
    profiles = results.profiles(failed["customer"].to_pylist())
    return {
        "days": days,
        "customers": customers,
        "statuses": {status: customers[last][status] for status in STATUSES},
        "status_chart": _status_chart(days, customers),
        "failed": [(profiles[row["customer"]], row["reason"]) for row in failed.to_pylist()],
    }


def bars_by_day(title: str, days: list[date], stacks: list[Any], tips: list[str], *lines: np.ndarray) -> Chart:
    """A bar for each day, on an axis that also has room for `lines`."""
    chart = Chart(title, 0, max(len(days), _FEWEST_BARS))
    chart.scale_to(np.sum([heights for _, _, heights in stacks], axis=0), *lines, whole=True)
    chart.bars(stacks, [f"{formatting.day(day)}\n{tip}" for day, tip in zip(days, tips, strict=True)])
    chart.label(((index + 0.5, formatting.short_day(day)) for index, day in enumerate(days)), most=5)
    return chart


def _status_chart(days: list[date], customers: dict[date, Counter[str]]) -> Chart:
    stacks = [(status, status.capitalize(), [customers[day][status] for day in days]) for status in STATUSES]
    tips = ["\n".join(f"{customers[day][status]:,} {status}" for status in STATUSES) for day in days]
    return bars_by_day("Customers by status", days, stacks, tips)
