"""What a backtest of an anomaly pipeline prints, alone or beside others."""

from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.backtest.budgets import budgets_around, incidents_at
from offkilter.anomaly.backtest.grading import Known, alerts, grade, read_known
from offkilter.anomaly.config import AnomalyPipeline
from offkilter.buckets import first_day_of
from offkilter.plurals import counted
from offkilter.presentation.columns import aligned
from offkilter.presentation.results import Results
from offkilter.series.batch import Row
from offkilter.store import Store
from offkilter.store.published import published_table

_IS_SCORED = pc.field("status") == "scored"


class Backtest:
    def __init__(self, pipeline: AnomalyPipeline, known_file: Path | None) -> None:
        """Reads the file at once, so that a mistake in it costs no replay."""
        self.pipeline, self.known = pipeline, read_known(known_file, pipeline) if known_file else None

    def report(self, store: Store, first: date, last: date, warn: Callable[[str], None]) -> list[str]:
        """The lines to print once the days have been replayed into `store`."""
        manifest = store.latest()
        pipeline = self.pipeline.with_bucket(manifest.sources.every) if manifest.sources else self.pipeline
        period = pipeline.period
        if period != "day":
            first, last = first_day_of(min(manifest.scored), period), max(manifest.scored)
        incidents, customers = published_table(store, "incidents").to_pylist(), published_table(store, "customers")
        scored, raised = customers.filter(_IS_SCORED), len(alerts(incidents))
        if not scored.num_rows:
            return ["No customer had enough history to be scored on these days."]
        lines = [
            f"{counted(raised, 'alert')} on {counted(scored.num_rows, f'scored customer-{period}')}.",
            f"Alerts per customer-month: {pipeline.scored_a_month * raised / scored.num_rows:.2f} "
            f"(the budget for false ones is {pipeline.alerts.per_customer_month:g})",
        ]
        if (known := self._known_within(first, last, customers, warn)) is not None:
            result = grade(incidents, known, period)
            lines += [
                f"Precision: {_share(result.true_alerts, result.alerts, 'alerts match a known incident')}",
                f"Recall: {_share(len(result.delays), len(known), 'known incidents on these days were found')}",
            ]
            delay = f"median {result.median_delay:g}, longest {max(result.delays)}" if result.delays else "none found"
            lines.append(f"Delay in {period}s: {delay}")
        return [*lines, "", *_by_budget(pipeline, incidents, scored, known)]

    def compare(
        self, backtests: Sequence[Results], days: Sequence[date], warn: Callable[[str], None]
    ) -> list[dict[str, str]]:
        """Each one's figures on `days`, which they all have."""
        customers = [each.read("customers", days=days) for each in backtests]
        incidents = [each.read("incidents", days=days).to_pylist() for each in backtests]
        period, columns = self.pipeline.period, []
        known = self._known_within(first_day_of(days[0], period), days[-1], pa.concat_tables(customers), warn)
        for own, statuses in zip(incidents, customers, strict=True):
            others = {(row["customer"], row["day"]) for rows in incidents if rows is not own for row in rows}
            alone = sum(others.isdisjoint((r["customer"], r["day"]) for r in rows) for rows in alerts(own).values())
            scored = statuses.filter(_IS_SCORED).num_rows
            column = {f"scored customer-{period}s": f"{scored:,}"} | _figures(self.pipeline, own, scored, known)
            if known is not None:
                result = grade(own, known, period)
                column["precision"] = _ratio(result.true_alerts, result.alerts)
                column["known incidents found"] = f"{len(result.delays):,} of {len(known):,}"
                column[f"median delay in {period}s"] = f"{result.median_delay:g}" if result.delays else "-"
            columns.append(column | {"alerts that no other raised": f"{alone:,}"})
        return columns

    def _known_within(
        self, first: date, last: date, customers: pa.Table, warn: Callable[[str], None]
    ) -> list[Known] | None:
        if self.known is None:
            return None
        known = [each for each in self.known if each.first <= last and each.last >= first]
        ids = pc.unique(customers["customer"]).to_pylist()
        if strangers := sorted({each.customer for each in known if each.customer}.difference(ids)):
            warn(f'The data does not have {counted(len(strangers), "known customer")}, such as "{strangers[0]}".')
        return known


def _by_budget(
    pipeline: AnomalyPipeline, incidents: list[Row], scored: pa.Table, known: list[Known] | None
) -> list[str]:
    rows = [
        {"alerts.per_customer_month": f"{budget:g}" + " *" * (budget == pipeline.alerts.per_customer_month)}
        | _figures(pipeline, incidents_at(budget, pipeline, incidents, scored), scored.num_rows, known)
        for budget in budgets_around(pipeline)
    ]
    note = "* This pipeline's budget, as replayed. The other rows are estimates."
    return [*aligned([list(rows[0]), *(list(row.values()) for row in rows)]), note]


def _figures(pipeline: AnomalyPipeline, incidents: list[Row], scored: int, known: list[Known] | None) -> dict[str, str]:
    result, months = grade(incidents, known or [], pipeline.period), scored / pipeline.scored_a_month
    figures = {"alerts": f"{result.alerts:,}", "per customer-month": _ratio(result.alerts, months, 3)}
    if known is None:
        return figures
    false = result.alerts - result.true_alerts
    figures |= {"false alerts": f"{false:,}", "false per customer-month": _ratio(false, months, 3)}
    return figures | {"recall": _ratio(len(result.delays), len(known))}


def _ratio(part: float, whole: float, digits: int = 2) -> str:
    return f"{part / whole:.{digits}f}" if whole else "-"


def _share(part: int, whole: int, meaning: str) -> str:
    return f"{f'{part / whole:.2f}' if whole else 'not defined'} ({part:,} of {whole:,} {meaning})"
