"""The listed incidents for a spreadsheet: a row for each, which covers all its days."""

import io
from collections import defaultdict
from statistics import fmean
from typing import Any

import pyarrow as pa

from offkilter.anomaly.results import AnomalyResults, look_up
from offkilter.anomaly.review.filters import IncidentFilter, select
from offkilter.export import write_csv
from offkilter.presentation.results import among


def incidents_csv(results: AnomalyResults, wanted: IncidentFilter) -> bytes:
    listed, days_of = select(results, wanted), defaultdict(list)
    for row in results.incidents.filter(among("id", listed["id"])).sort_by("day").to_pylist():
        days_of[row["id"]].append(row)
    whole = [row | _over_days(results, days_of[row["id"]]) for row in listed.to_pylist()]
    rows = pa.Table.from_pylist(whole, listed.schema)
    for column in ("name", "owner"):
        rows = rows.append_column(column, look_up(rows["customer"], results.profile_rows, "customer", column))
    sink = io.BytesIO()
    write_csv(rows.append_column("days", pa.array([len(days_of[row["id"]]) for row in whole], pa.int64())), sink)
    return sink.getvalue()


def _over_days(results: AnomalyResults, days: list[dict[str, Any]]) -> dict[str, Any]:
    if len(days) == 1:
        return {}
    whole = {
        "start": min(row["start"] for row in days),
        "end": max(row["end"] for row in days),
        "description": " ".join(row["description"] for row in days),
    }
    metric, kinds = results.pipeline.metrics.get(days[0]["metric"]), {row["kind"] for row in days}
    # A drift's figures cover several days already, and those of a mix count events.
    one_measure = len({(row["metric"], row["kind"] == "mix") for row in days}) == 1 and "drift" not in kinds
    if metric is None or not one_measure or any(None in (row["actual"], row["expected"]) for row in days):
        return whole | {"actual": None, "expected": None}
    combine = sum if metric.shape in {"count", "sum"} or kinds == {"mix"} else fmean
    return whole | {column: combine([row[column] for row in days]) for column in ("actual", "expected")}
