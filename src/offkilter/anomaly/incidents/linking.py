"""An event that hits much of the fleet, or of one owner's customers, is one incident: the parent of theirs."""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import median
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.detectors import undirected_kinds
from offkilter.anomaly.explanation import wording
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.incidents.aftermath import after_their_parents, without_repeats
from offkilter.anomaly.incidents.continuation import direction, is_dead
from offkilter.anomaly.incidents.selection import incident_id
from offkilter.anomaly.significance.common_factor import (
    LEAST_MEMBERS,
    MOST_OF_THEM,
    GroupSums,
    SharedEvent,
    shared_events,
)
from offkilter.anomaly.tables import INCIDENTS
from offkilter.buckets import LENGTHS, last_day_of
from offkilter.series.batch import Row
from offkilter.series.forecasting.matrices import WEEKDAYS

LEAST_SHARE = 0.05  # of the scored customers: fewer are better read one by one
_UNRELATED_RATE = 0.015  # of customers with a real incident of their own on an ordinary day, one way
COINCIDENCE = 1e-4  # binomial chance below which so many at once are one event
_FAR_BEYOND = 5  # times, such as a tenth of the usual where the others had a half
_PAUSE = timedelta(days=3)  # a weekend does not end it
_LONGEST_DAY = timedelta(hours=25)  # members that span more are in several zones
_VERBS = {1: "rose above normal", -1: "fell below normal"}
Result = TypeVar("Result")


def score_together(
    pipeline: AnomalyPipeline, score: Callable[[list[SharedEvent]], tuple[Result, pa.Table, GroupSums]]
) -> tuple[Result, list[SharedEvent]]:
    """`score` gives a day's result, incidents and sums. If these show shared events, it runs again for the members."""
    result, _, sums = score([])
    events = shared_events(pipeline, sums)
    while events:
        with_members, incidents, _ = score(events)
        members = Counter(incidents["parent"].to_pylist())
        upheld = [each for each in events if members[each.key] >= max(MOST_OF_THEM * each.customers, LEAST_MEMBERS)]
        if upheld == events:
            return with_members, events
        events = upheld
    return result, []


@dataclass(frozen=True)
class _Event:
    members: list[Row]
    owner: str | None
    surprise: float


def bearing_on(incidents: pa.Table) -> pc.Expression:
    """The published rows that `link` needs: the fleet's, and the earlier days of these."""
    return pc.field("customer").is_null() | pc.field("id").isin(incidents["id"].combine_chunks())


def link(
    pipeline: AnomalyPipeline,
    incidents: pa.Table,
    customers: pa.Table,
    earlier: pa.Table,
    events: Sequence[SharedEvent],
    owners: Mapping[str, str],
    verdicts: pa.Table,
) -> tuple[pa.Table, bool]:
    """One day's `incidents`, with fleet incidents added and `parent` set; and whether a verdict held one back.

    `earlier` has the earlier days' rows that are `bearing_on` them.
    """
    rows = sorted(incidents.to_pylist(), key=lambda row: row["customer"])
    published, parents = earlier.filter(pc.field("customer").is_null()).to_pylist(), list[Row]()
    scored = customers.filter(pc.field("status") == "scored")["customer"]
    sizes = Counter(map(owners.get, scored.to_pylist()) if owners else ())
    sizes[None] = len(scored)
    for way in sorted(set(map(direction, rows))):
        group = [row for row in rows if direction(row) == way]
        found = _events(pipeline, group, [each for each in events if each.sign == way], owners, sizes)
        for row in group:
            row["parent"] = None
        for event in found:
            parent = _parent(pipeline, event, way, max(sizes[event.owner], len(event.members)))
            day = parent["day"]
            since = min(day - _PAUSE, last_day_of(day, pipeline.period, -1))
            alike = (row for row in published if (direction(row), row["drivers"]) == (way, parent["drivers"]))
            going_on = [row for row in alike if since <= row["day"] < day]
            # If most of the customers' own incidents are new, so is the fleet's.
            begun_today = sum(row["id"] == incident_id(row["customer"], day) for row in event.members)
            if going_on and 2 * begun_today <= len(event.members):
                parent["id"] = max(going_on, key=lambda row: row["day"])["id"]
            for row in event.members:
                row["parent"] = parent["id"]
            parents.append(parent)
    raised = without_repeats(parents, published, verdicts)
    linked = pa.Table.from_pylist(raised + after_their_parents(pipeline, rows, raised, earlier), INCIDENTS)
    return linked, len(raised) < len(parents)


def _events(
    pipeline: AnomalyPipeline,
    group: list[Row],
    shared: list[SharedEvent],
    owners: Mapping[str, str],
    sizes: Mapping[str | None, int],
) -> list[_Event]:
    """Those that the groups' own tests found, and then those in which too many customers stand out at once."""
    chance = _UNRELATED_RATE + pipeline.false_alarm_chance / 2

    def of_group(owner: str | None) -> _Event | None:
        theirs = [row for row in group if owner in (None, owners.get(row["customer"]))]
        event = next((each for each in shared if each.owner == owner), None)
        rest, marked = ([row for row in theirs if row["parent"] == key] for key in (None, event and event.key))
        members = marked if event else _coinciding(rest, sizes[owner], chance)
        if not members:
            return None
        # One that is silent all day or has moved far further, where few others have, has an incident of its own.
        members += [row for row in rest if is_dead(row)] if event else []
        own = [row for row in members if row["surprise"] >= pipeline.alert_threshold or not row["parent"]]
        far = [row for row in own if is_dead(row)]
        far += _far_beyond(pipeline, [row for row in own if not is_dead(row)], members)
        if not _coinciding(far, sizes[owner], chance) and len(members) - len(far) >= LEAST_MEMBERS:
            apart = {row["customer"] for row in far}
            members = [row for row in members if row["customer"] not in apart]
        return _Event(members, owner, event.surprise if event else 0)

    if not any(each.owner for each in shared) and (fleet := of_group(None)):
        [owner, *others] = {owners.get(row["customer"]) for row in fleet.members}
        return [fleet if others or shared or sizes[owner] == sizes[None] else replace(fleet, owner=owner)]
    named = sorted({owners[row["customer"]] for row in group if row["customer"] in owners})
    return [event for owner in named if (event := of_group(owner))]


def _far_beyond(pipeline: AnomalyPipeline, rows: list[Row], others: list[Row]) -> list[Row]:
    """Those in which a count or sum is many times further from what was expected than in the median of `others`."""

    def ratio(row: Row) -> float | None:
        adds_up = direction(row) and pipeline.metrics[row["metric"]].adds_up
        return row["actual"] / row["expected"] if adds_up and row["expected"] else None

    if not (theirs := [each for each in map(ratio, others) if each is not None]):
        return []
    usual = median(theirs)
    low, high = min(usual / _FAR_BEYOND, 1), max(usual * _FAR_BEYOND, 1)
    return [row for row in rows if (own := ratio(row)) is not None and not low <= own <= high]


def _coinciding(group: list[Row], customers: int, chance: float) -> list[Row]:
    """The incidents of one event, if there is one."""

    def too_many(rows: list[Row]) -> bool:
        enough = len(rows) >= max(LEAST_MEMBERS, LEAST_SHARE * customers)
        return enough and bdtrc(len(rows) - 1, max(customers, len(group)), chance) <= COINCIDENCE

    core = _simultaneous(group) if group else []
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


def _parent(pipeline: AnomalyPipeline, event: _Event, way: int, customers: int) -> Row:
    members, day, owner = event.members, event.members[0]["day"], [event.owner] if event.owner else []
    # A drift's figures cover several days, and do not add up with a day's.
    typical = [row for row in members if row["kind"] != "drift"] or members
    metric = Counter(row["metric"] for row in typical).most_common(1)[0][0]
    alike = [row for row in typical if row["metric"] == metric]
    combine = np.sum if not way or pipeline.metrics[metric].adds_up else np.mean
    actual, expected = (float(combine([row[column] for row in alike])) for column in ("actual", "expected"))
    [(kind, _), *other_kinds] = Counter(row["kind"] for row in typical).most_common()
    [((start, end), count)] = Counter((row["start"], row["end"]) for row in typical).most_common(1)
    if 2 * count <= len(typical):
        start, end = min(row["start"] for row in typical), max(row["end"] for row in typical)
    one_day = kind != "drift" and end - start > _LONGEST_DAY
    when = WEEKDAYS[day.weekday()] if one_day else wording.when(start, end, pipeline.source.timezone)
    if pipeline.period != "day":
        when = wording.periods(day, round((end - start) / LENGTHS[pipeline.period]), pipeline.period)
    verb = "fell silent" if kind == "silence" and not other_kinds else _VERBS.get(way) or undirected_kinds()[kind]
    whose = f" of {event.owner}" if event.owner else ""
    text = f"{when}: {len(members):,} of {customers:,} customers{whose} {verb} together."
    if way and math.isfinite(actual - expected):
        some = len(alike) if len(alike) < len(members) else None
        text += f" {wording.combined(pipeline, metric, Figures(actual, expected), some)}."
    return {
        "id": incident_id(None, day, way, *owner),
        "parent": None,
        "customer": None,
        "day": day,
        "start": start,
        "end": end,
        "metric": metric,
        "kind": kind if not (way and other_kinds) else "spike" if way > 0 else "drop",
        "actual": actual,
        "expected": expected,
        "surprise": max(event.surprise, *(row["surprise"] for row in members)),
        "description": text,
        "drivers": json.dumps(
            [{"dimension": "owner", "value": name, "share": 1.0} for name in owner], ensure_ascii=False
        ),
    }
