"""An event that hits much of the fleet at once is one incident, the parent of the customers' own."""

import math
from collections import Counter, defaultdict
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.detectors import undirected_kinds
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.incidents.continuation import direction
from offkilter.anomaly.incidents.selection import incident_id
from offkilter.anomaly.tables import INCIDENTS
from offkilter.buckets import LENGTHS, last_day_of
from offkilter.series.batch import Row
from offkilter.series.forecasting.matrices import WEEKDAYS

_LEAST_MEMBERS, _LEAST_SHARE = 3, 0.05  # of the scored customers: fewer are better read one by one
_UNRELATED_RATE = 0.015  # of customers with a real incident of their own on an ordinary day, one way
_COINCIDENCE = 1e-4  # binomial chance below which so many at once are one event
_PAUSE = timedelta(days=3)  # a weekend does not end it
_LONGEST_DAY = timedelta(hours=25)  # members that span more are in several zones
_VERBS = {1: "rose above normal", -1: "fell below normal"}


def link(pipeline: AnomalyPipeline, incidents: pa.Table, customers: pa.Table, earlier: pa.Table) -> pa.Table:
    """`incidents` with fleet incidents added and `parent` set. `earlier` has the fleet incidents already published."""
    judged = customers.filter(pc.field("status") == "scored")["day"]
    scored = {count["values"]: count["counts"] for count in pc.value_counts(judged).to_pylist()}
    rows = sorted(incidents.to_pylist(), key=lambda row: (row["day"], row["customer"]))
    groups: dict[tuple[date, int], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["day"], direction(row)].append(row)
    published, parents = earlier.to_pylist(), list[Row]()
    chance = _UNRELATED_RATE + pipeline.false_alarm_chance / 2
    for (day, way), group in sorted(groups.items()):
        fleet = max(scored.get(day, 0), len(group))
        members = _members(group, fleet, chance)
        if not members:
            continue
        parent = _parent(pipeline, members, way, fleet)
        since = min(day - _PAUSE, last_day_of(day, pipeline.period, -1))
        going_on = [row for row in published + parents if since <= row["day"] < day and direction(row) == way]
        # If most of the customers' own incidents are new, so is the fleet's.
        begun_today = sum(row["id"] == incident_id(row["customer"], day) for row in members)
        is_new = not going_on or 2 * begun_today > len(members)
        parent["id"] = incident_id(None, day, way) if is_new else max(going_on, key=lambda row: row["day"])["id"]
        for row in members:
            row["parent"] = parent["id"]
        parents.append(parent)
    return pa.Table.from_pylist(parents + rows, INCIDENTS)


def _members(group: list[Row], fleet: int, chance: float) -> list[Row]:
    """Those of one event, if there is one."""

    def too_many(rows: list[Row]) -> bool:
        enough = len(rows) >= max(_LEAST_MEMBERS, _LEAST_SHARE * fleet)
        return enough and bdtrc(len(rows) - 1, fleet, chance) <= _COINCIDENCE

    core = _simultaneous(group)
    if not too_many(core):
        return []
    start, end = min(row["start"] for row in core), max(row["end"] for row in core)
    apart = [row for row in group if row["end"] < start or row["start"] > end]
    # Many more at other hours are the same event, in other time zones.
    return group if too_many(apart) else [row for row in group if row["end"] >= start and row["start"] <= end]


def _simultaneous(group: list[Row]) -> list[Row]:
    """The most incidents that share an instant."""
    starts, ends = (np.array([row[edge].timestamp() for row in group]) for edge in ("start", "end"))
    running = np.searchsorted(np.sort(starts), starts, "right") - np.searchsorted(np.sort(ends), starts, "right")
    instant = starts[running.argmax()]
    return [row for row, start, end in zip(group, starts, ends, strict=True) if start <= instant < end]


def _parent(pipeline: AnomalyPipeline, members: list[Row], way: int, fleet: int) -> Row:
    # A drift's figures cover several days, and do not add up with a day's.
    typical = [row for row in members if row["kind"] != "drift"] or members
    metric = Counter(row["metric"] for row in typical).most_common(1)[0][0]
    alike = [row for row in typical if row["metric"] == metric]
    combine = np.sum if not way or pipeline.metrics[metric].adds_up else np.mean
    actual, expected = (float(combine([row[column] for row in alike])) for column in ("actual", "expected"))
    [(kind, _), *other_kinds] = Counter(row["kind"] for row in typical).most_common()
    start, end = min(row["start"] for row in typical), max(row["end"] for row in typical)
    one_day = kind != "drift" and end - start > _LONGEST_DAY
    when = WEEKDAYS[members[0]["day"].weekday()] if one_day else wording.when(start, end, pipeline.source.timezone)
    if pipeline.period != "day":
        when = wording.periods(members[0]["day"], round((end - start) / LENGTHS[pipeline.period]), pipeline.period)
    text = f"{when}: {len(members):,} of {fleet:,} customers {_VERBS.get(way) or undirected_kinds()[kind]} together."
    if way and len(alike) == len(members) and math.isfinite(actual - expected):
        text += f" {wording.combined(pipeline, metric, Figures(actual, expected))}."
    return {
        "parent": None,
        "customer": None,
        "day": members[0]["day"],
        "start": start,
        "end": end,
        "metric": metric,
        "kind": kind if not (way and other_kinds) else "spike" if way > 0 else "drop",
        "actual": actual,
        "expected": expected,
        "surprise": max(row["surprise"] for row in members),
        "description": text,
        "drivers": "[]",
    }
