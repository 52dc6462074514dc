"""Whether a day's event is an open incident going on. Another event must not take over its id, and so its verdict."""

import json
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import timedelta

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.memory import Row

LONG = timedelta(hours=6)  # a shorter event is not likely to be a change that lasts
_NEAR = timedelta(hours=1)
_MAIN_SHARE = 0.5  # of a change, from which a driver is what the event is about
_PLAIN_FACTOR = 3  # a change this large in the number of events would not go unnoticed


@dataclass(frozen=True)
class Signs:
    """All that is off today in the open incident's direction. The day's row tells only the plainest of it."""

    metrics: Set[str]
    values: Set[tuple[str, str | None]]  # each with its dimension


def continues(pipeline: AnomalyPipeline, row: Row, earlier: Sequence[Row], signs: Signs) -> bool:
    """`earlier` are the incident's days so far."""
    pause = row["start"] - earlier[-1]["end"]
    return any(
        _same_change(pipeline, row, old, signs) and (pause < _NEAR or _same_hours(row, old, pause)) for old in earlier
    )


def _same_change(pipeline: AnomalyPipeline, row: Row, old: Row, signs: Signs) -> bool:
    kinds, shared = {row["kind"], old["kind"]}, _drivers(row) & _drivers(old)
    if (row["actual"] > row["expected"]) != (old["actual"] > old["expected"]):
        # What one value gains of the mix, another loses.
        return kinds == {"mix"} and not shared and _share_a_dimension(row, old)
    # The size of events is one thing, and their number another.
    sizes = [_is_of_size(pipeline, each) for each in (row, old)]
    if True in sizes and (False in sizes or row["metric"] != old["metric"]):
        return False
    if row["kind"] == old["kind"] and _drivers(old) & signs.values:
        return True
    if "mix" in kinds:
        return bool(shared)
    if not shared and _share_a_dimension(row, old, least=_MAIN_SHARE):
        return False
    return row["metric"] == old["metric"] or old["metric"] in signs.metrics


def _is_of_size(pipeline: AnomalyPipeline, row: Row) -> bool | None:
    """Whether the size of events changed, rather than their number. None if the row does not tell."""
    if row["kind"] in {"amount", "drift"}:
        return row["kind"] == "amount" or None
    metric, is_counted = (
        pipeline.metrics.get(row["metric"]),
        any(each.counts_rows for each in pipeline.metrics.values()),
    )
    if not (is_counted and metric and metric.shape == "sum" and row["kind"] in {"spike", "drop"}):
        return False
    # Had their number been plainly off, the row would be of the metric that counts them.
    smaller, larger = sorted([abs(row["actual"]), abs(row["expected"])])
    return larger > _PLAIN_FACTOR * smaller or None


def _drivers(row: Row, least: float = 0) -> set[tuple[str, str | None]]:
    return {(each["dimension"], each["value"]) for each in json.loads(row["drivers"]) if each["share"] >= least}


def _share_a_dimension(row: Row, old: Row, least: float = 0) -> bool:
    return not dict(_drivers(row, least)).keys().isdisjoint(dict(_drivers(old, least)))


def _same_hours(row: Row, old: Row, pause: timedelta) -> bool:
    short = [each for each in (row, old) if each["end"] - each["start"] < LONG]
    kinds, later = {row["kind"], old["kind"]}, row["day"] - old["day"]
    if len(short) == 1 and short[0]["kind"] == "off_hours" and "spike" in kinds:
        # A burst at night is no part of a busy day. But a long window that opens or closes with it is that burst.
        shares_an_edge = any(abs(row[edge] - old[edge] - later) < _NEAR for edge in ("start", "end"))
        return shares_an_edge and row["metric"] == old["metric"]
    # A short event goes on only if the next nearly touches it, or comes at the same time of day.
    overlap = row["start"] <= old["end"] + later + _NEAR and row["end"] >= old["start"] + later - _NEAR
    return old not in short or pause < LONG or overlap
