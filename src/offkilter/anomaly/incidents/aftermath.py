"""What follows a fleet incident: its like after a false alarm, and members that are still off when it is over."""

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.continuation import is_like
from offkilter.anomaly.incidents.selection import incident_id
from offkilter.anomaly.incidents.verdicts import begun_as_members
from offkilter.series.batch import Row

_AS_WIDE = 0.5  # of the volume that a false alarm covered. Trouble for a few customers or hours is not its like.


def without_repeats(parents: list[Row], published: list[Row], verdicts: pa.Table) -> list[Row]:
    """The fleet incidents, in order of day, that go on or are like no false alarm."""
    false_alarms = set(verdicts.filter(pc.field("verdict") == "false_alarm")["incident"].to_pylist())
    raised = list[Row]()
    for parent in parents:
        before = [old for old in published + raised if old["day"] < parent["day"]]
        goes_on = any(old["id"] == parent["id"] for old in before)
        if goes_on or not any(_repeats(parent, old) for old in before if old["id"] in false_alarms):
            raised.append(parent)
    return raised


def _repeats(parent: Row, old: Row) -> bool:
    as_wide = abs(parent["expected"]) >= _AS_WIDE * abs(old["expected"])
    return parent["drivers"] == old["drivers"] and as_wide and is_like(parent, old)


def after_their_parents(pipeline: AnomalyPipeline, rows: list[Row], parents: list[Row], earlier: pa.Table) -> list[Row]:
    """The customers' rows, in order of day. An incident that began as a member never stands alone.

    If its customer is plainly off without the others, that is news: it gets a new id, and so none of their verdict.
    """
    raised, kept, renamed = {(row["id"], row["day"]) for row in parents}, list[Row](), dict[str, str]()
    members = begun_as_members([*earlier.sort_by("day").select(["id", "parent"]).to_pylist(), *rows])
    for row in rows:
        parent = row["parent"] if (row["parent"], row["day"]) in raised else None
        if not parent and row["id"] in members and row["id"] not in renamed:
            if row["parent"] or row["surprise"] < pipeline.alert_threshold:
                continue
            renamed[row["id"]] = incident_id(row["customer"], row["day"])
        kept.append(row | {"id": renamed.get(row["id"], row["id"]), "parent": parent})
    return kept
