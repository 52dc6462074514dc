"""A forecast run is routine, so it is silent unless it has notices, or a route asks for an all-clear."""

from collections.abc import Iterator, Sequence
from datetime import date

import pyarrow as pa

from offkilter.config.notify import Route
from offkilter.forecast.results import ForecastResults
from offkilter.notify.digest import Digest, StyledLine
from offkilter.notify.notification import Notification
from offkilter.notify.receipts import Receipts, Topic
from offkilter.presentation import formatting


class ForecastDigest(Digest):
    results_type = ForecastResults
    results: ForecastResults

    def compose(
        self, draft: Notification, days: Sequence[date], routes: Sequence[Route], receipts: Receipts
    ) -> tuple[Notification | None, list[Topic]]:
        origin: Topic = ("day", max(draft.days, default=self.report.day))
        all_clear = draft.days and any(route.all_clear for route in routes) and not receipts.has(origin)
        return (draft, [origin]) if draft.notices or all_clear else (None, [])

    def terminal_lines(self) -> Iterator[StyledLine]:
        yield from super().terminal_lines()
        if not self.report.days:
            return
        origin, pipeline = max(self.report.days), self.results.pipeline
        sums = self.results.reduce("forecasts", [origin], _sums, columns=["metric", "expected"])
        totals = {row["metric"]: row["expected"] for row in _sums(pa.concat_tables(sums)).to_pylist()}
        for name, metric in pipeline.metrics.items():
            if metric.adds_up and name in totals:
                yield [(name, "bold"), (f": {formatting.number(totals[name])} expected in all.", "")]


def _sums(rows: pa.Table) -> pa.Table:
    return rows.group_by("metric").aggregate([("expected", "sum")]).rename_columns(["metric", "expected"])
