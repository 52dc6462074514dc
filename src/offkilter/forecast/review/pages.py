"""The addresses of a forecast pipeline's pages, and which of them the one-file report holds."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar

import pyarrow.compute as pc

from offkilter.forecast.results import ForecastResults
from offkilter.forecast.review.accuracy_views import accuracy_view, held_out, outcomes_of
from offkilter.forecast.review.customer_views import Order, change, customer_list, customer_view, forecasts_csv
from offkilter.forecast.review.fan_chart import fan_chart
from offkilter.forecast.review.fleet import fleet_effects, fleet_of
from offkilter.hashing import digest
from offkilter.presentation.links import CustomerLinks, Links
from offkilter.review.customers import CUSTOMERS_A_PAGE, MOST_SEARCHED, SeriesPages, customer_health, status_counts
from offkilter.review.pages import NotFound, Reply, SaneDate, View

_REPORT_BUCKETS = 6000  # forecast buckets that the report's customer pages may have in all, which keeps it to a few MB
_FEWEST_IN_REPORT = 5


class ForecastLinks(CustomerLinks):
    home = "forecast"

    def at(self, origin: date, id: str | None = None) -> str:
        """The fleet's forecast, or a customer's, from that origin."""
        return self.to("forecast", day=origin) if id is None else f"{self.customer(id)}&day={origin}"


@dataclass(frozen=True)
class Anchors(ForecastLinks):
    """What the report does not hold has no address."""

    origins: Sequence[date]
    held: frozenset[str]

    def customer(self, id: str) -> str:
        return f"#customer-{digest(id)}" if id in self.held else ""

    def at(self, origin: date, id: str | None = None) -> str:
        latest = self.to("forecast") if id is None else self.customer(id)
        return latest and (latest if origin == self.origins[-1] else f"{latest}-{origin}")


class ForecastPages(SeriesPages):
    tabs = ("forecast", "customers", "accuracy", "health")
    routes: ClassVar[Mapping[tuple[str, str], str]] = {
        ("GET", "customer"): "customer",
        ("GET", "forecasts.csv"): "forecasts_csv",
    }
    health_template = "forecast_health.html"
    results_type, links_type = ForecastResults, ForecastLinks
    results: ForecastResults

    def forecast(self, day: SaneDate | None = None) -> View:
        if not self.results.origins:
            return View("forecast.html", "Forecast", "forecast", {})
        origin = self._origin(day)
        metrics = [self._total(name, origin) for name in self.results.pipeline.metrics]
        values = {"origin": origin, "metrics": metrics, "statuses": status_counts(self.results, [origin])[origin]}
        return View("forecast.html", "Forecast", "forecast", values)

    def customers(
        self,
        customer: str = "",
        status: str = "",
        metric: str = "",
        order: Order = "size",
        page: int = 1,
        day: SaneDate | None = None,
    ) -> View:
        metrics = self.results.pipeline.metrics
        if metric and metric not in metrics:
            raise NotFound(f'The pipeline has no metric "{metric}".')
        origin = self._origin(day) if self.results.origins else None
        query = {"customer": customer.strip(), "status": status, "metric": metric or next(iter(metrics))}
        size = CUSTOMERS_A_PAGE if self.live else MOST_SEARCHED
        return customer_list(self.results, query | {"order": order, "day": origin}, page, size)

    def customer(self, id: str = "", day: SaneDate | None = None) -> View:
        if view := customer_view(self.results, id, self._origin(day)):
            return view
        raise NotFound(f'The published results have no customer "{id}".')

    def forecasts_csv(self, id: str = "", day: SaneDate | None = None) -> Reply:
        origin = self._origin(day)
        filename = f"{self.results.pipeline.name}-forecast-{origin}.csv"
        return Reply(forecasts_csv(self.results, id, origin), media_type="text/csv", filename=filename)

    def accuracy(self) -> View:
        return accuracy_view(self.results)

    def health_values(self) -> dict[str, Any] | None:
        if not self.results.origins:
            return None
        models = self.results.read("models", where=pc.field("customer").is_valid(), columns=["metric", "type"])
        types = Counter(zip(models["metric"].to_pylist(), models["type"].to_pylist(), strict=True))
        return customer_health(self.results) | {"types": types.most_common()}

    def report(self, days: int | None) -> tuple[Links, dict[str, View]]:
        """Has the latest origin, and the latest one before it whose horizon has passed, or else the first."""
        pages, origins = replace(self, results=replace(self.results, judged_days=days)), self.results.origins
        views = {self.links.to(tab): getattr(pages, tab)() for tab in self.tabs}
        if not origins:
            return self.links, views
        pipeline = self.results.as_run
        passed = [origin for origin in origins if pipeline.horizon_end(origin) <= origins[-1]]
        held = sorted({max(passed, default=origins[0]), origins[-1]})
        room = _REPORT_BUCKETS // (pipeline.horizon_buckets * len(pipeline.metrics) * len(held))
        lines = views["#customers"].values["lines"][: min(max(room, _FEWEST_IN_REPORT), CUSTOMERS_A_PAGE)]
        links = Anchors("", held, frozenset(line["customer"] for line in lines))
        views |= {links.at(origin): pages.forecast(origin) for origin in held[:-1]}
        return links, views | {
            links.at(origin, id): pages.customer(id, origin) for id in sorted(links.held) for origin in held
        }

    def render(self, template: str, **values: Any) -> str:
        origins = self.links.origins if isinstance(self.links, Anchors) else self.results.origins
        return super().render(template, origins=origins, listed=CUSTOMERS_A_PAGE, **values)

    def _origin(self, day: date | None) -> date:
        """The latest one through that day."""
        origins = self.results.origins
        if not (count := bisect_right(origins, day or date.max)):
            raise NotFound(f"No forecast was published{f' from {day} or before' if day else ' yet'}.")
        return origins[count - 1]

    def _total(self, metric: str, origin: date) -> dict[str, Any]:
        results, fleet = self.results, fleet_of(self.results, metric, origin)
        arrived = outcomes_of(results).by_metric.get(metric)
        shown = {
            "name": metric,
            "fleet": fleet,
            "arrived": arrived,
            "held_out": held_out(results, metric),
            "chart": None,
        }
        if fleet is None or not results.pipeline.metrics[metric].adds_up:
            return shown
        fan, ahead = fleet.total, fleet.total.horizon
        expected, before = fan.expected[ahead].sum(), fan.actual[ahead - len(ahead)]
        return shown | {
            "chart": fan_chart(results, fan),
            "expected": expected,
            "before": before.sum(),
            "change": float(change(expected, before.sum())),
            "actual": fan.actual[ahead].sum(),
            "effects": fleet_effects(results, metric, origin),
        }
