"""What the list of customers and a customer's own page show."""

import io
from datetime import date
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import local_day
from offkilter.export import write_csv
from offkilter.forecast.accuracy import accuracy
from offkilter.forecast.results import ForecastResults
from offkilter.forecast.review.accuracy_views import held_out_by_customer, outcomes_of
from offkilter.forecast.review.fan_chart import Fan, fan_chart, fan_window
from offkilter.forecast.review.fleet import fleet_of
from offkilter.forecast.tables import TABLES
from offkilter.presentation.customers import NamedCustomer, look_up, of_customers
from offkilter.presentation.effects import effects
from offkilter.presentation.results import among
from offkilter.review.customers import find_customers, models_of
from offkilter.review.pages import View, paginate
from offkilter.review.series import read_series
from offkilter.review.time_charts import bucket_name
from offkilter.series.forecasting.matrices import ratio

Order = Literal["size", "rise", "fall", "error"]
_SORT_KEYS = {
    "size": ("expected", "descending"),
    "rise": ("gain", "descending"),
    "fall": ("gain", "ascending"),
    "error": ("wape", "descending"),
}
_MOST_ROWS = 200  # in the table of a forecast's numbers


def customer_list(results: ForecastResults, query: dict[str, Any], page: int, size: int) -> View:
    """`query` has the filters: `day`, `metric`, `customer`, `status` and `order`."""
    if not results.origins:
        return View("customers.html", "Customers", "customers", {})
    origin, metric = query["day"], query["metric"]
    rows = find_customers(results, origin, query["customer"], query["status"])
    fleet, outcomes = fleet_of(results, metric, origin), outcomes_of(results)
    expected, before = (
        look_up(rows["customer"], fleet.customers, "customer", name).to_numpy() if fleet else np.full(len(rows), np.nan)
        for name in ("expected", "before")
    )
    has_arrived = metric in outcomes.by_metric
    figures = outcomes.by_customer if has_arrived else held_out_by_customer(results)
    judged = [figures.get((each, metric), {}) for each in rows["customer"].to_pylist()]
    columns = {"expected": expected, "before": before, "gain": expected - before, "change": change(expected, before)}
    columns |= {name: np.array([each.get(name) for each in judged], float) for name in ("wape", "mase", "naive_mase")}
    for name, values in columns.items():
        rows = rows.append_column(name, pa.array(values, from_pandas=True))
    first = [("trouble", "ascending")] if query["order"] == "size" else []
    shown, paging = paginate(rows.sort_by([*first, _SORT_KEYS[query["order"]], ("customer", "ascending")]), page, size)
    profiles = results.profiles(shown["customer"].to_pylist())
    models = results.read("models", where=pc.field("metric") == metric, columns=["customer", "type"])
    model_of = {row["customer"]: row for row in models.filter(among("customer", shown["customer"])).to_pylist()}
    lines = [
        row | {"profile": profiles[row["customer"]], "model": model_of.get(row["customer"])}
        for row in shown.to_pylist()
    ]
    values = {"query": query, "lines": lines, "paging": paging, "fleet": fleet, "has_arrived": has_arrived}
    return View("customers.html", "Customers", "customers", values)


def change(expected: Any, before: Any) -> np.ndarray:
    """As a share of `before`, where that is above 0."""
    return ratio(np.subtract(expected, before), np.maximum(before, 0), np.nan)


def customer_view(results: ForecastResults, id: str, origin: date) -> View | None:
    """None for a customer that neither this origin nor the latest knows."""
    theirs = of_customers([id])
    statuses = results.read("customers", days=[origin, max(results.origins)], where=theirs).to_pylist()
    if not statuses:
        return None
    who, models = results.profiles([id])[id], models_of(results, id)
    forecasts = results.read("forecasts", days=[origin], where=theirs).sort_by("time")
    contributions = results.read("contributions", days=[origin], where=theirs)
    metrics = []
    for name, metric in results.pipeline.metrics.items():
        rows, causes = (each.filter(pc.field("metric") == name) for each in (forecasts, contributions))
        fan = _fan(results, who, name, origin, rows)
        metrics.append(
            {
                "name": name,
                "fan": fan,
                "chart": fan_chart(results, fan),
                "expected": (pc.sum if metric.adds_up else pc.mean)(rows["expected"]).as_py(),
                "rows": _table(results, fan, rows, causes),
                "effects": effects(causes, total=metric.adds_up),
                "turned_out": next(iter(accuracy(rows, results.pipeline.levels)), None),
                "model": models.get(name),
            }
        )
    status = next((row for row in statuses if row["day"] == origin), None)
    return View(
        "customer.html",
        who.label,
        "customers",
        {"customer": who, "origin": origin, "status": status, "metrics": metrics},
    )


def _fan(results: ForecastResults, who: NamedCustomer, metric: str, origin: date, rows: pa.Table) -> Fan:
    last = local_day(rows["time"][-1].as_py(), who.zone) if rows.num_rows else origin
    [series] = read_series(results, [fan_window(results, who, metric, origin, last)], scored=False)
    at = (np.searchsorted(series.start, rows["time"].cast(pa.int64()).to_numpy() // 1_000_000, "right") - 1).clip(0)

    def placed(name: str) -> np.ndarray:
        values = np.full(len(series.start), np.nan)
        values[at] = rows[name].to_numpy()
        return values

    is_past = np.arange(len(series.start)) < at.min(initial=len(series.start))
    bounds = {level: (placed(f"low_{level:g}"), placed(f"high_{level:g}")) for level in results.pipeline.levels}
    actual = np.where(is_past, series.actual, placed("actual"))
    return Fan(series.window, series.start, series.end, actual, placed("expected"), bounds, series.gaps)


def _table(results: ForecastResults, fan: Fan, rows: pa.Table, causes: pa.Table) -> list[dict[str, Any]]:
    """The causes of a day stand beside its first bucket."""
    total, zone = results.pipeline.metrics[fan.window.metric].adds_up, fan.window.customer.zone
    times = set(causes["time"].to_pylist())
    return [
        row
        | {"name": bucket_name(row["time"].timestamp(), zone, results.bucket)}
        | {
            "effects": effects(causes.filter(pc.field("time") == row["time"]), total=total)
            if row["time"] in times
            else []
        }
        for row in rows.slice(0, _MOST_ROWS).to_pylist()
    ]


def forecasts_csv(results: ForecastResults, id: str, origin: date) -> bytes:
    """One customer's rows of `forecasts`, as `export` writes them."""
    rows, spec, sink = (
        results.read("forecasts", days=[origin], where=of_customers([id])),
        TABLES["forecasts"],
        io.BytesIO(),
    )
    write_csv(rows.select(spec.public(rows.schema)).sort_by([(name, "ascending") for name in spec.order]), sink)
    return sink.getvalue()
