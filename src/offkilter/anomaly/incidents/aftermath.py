"""What follows a fleet incident: its like after a false alarm, and members that are still off when it is over."""

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.incidents.continuation import is_like
from offkilter.anomaly.incidents.selection import incident_id
from offkilter.anomaly.incidents.verdicts import first_parents
from offkilter.series.batch import Row

_AS_WIDE = 0.5  # of the volume that a false alarm covered. Trouble for a few customers or hours is not its like.


def without_repeats(parents: list[Row], published: list[Row], verdicts: pa.Table) -> list[Row]:
    """The day's fleet incidents that go on, or are like no false alarm."""
    false_alarms = set(verdicts.filter(pc.field("verdict") == "false_alarm")["incident"].to_pylist())
    known, judged = {old["id"] for old in published}, [old for old in published if old["id"] in false_alarms]
    return [new for new in parents if new["id"] in known or not any(_repeats(new, old) for old in judged)]


def _repeats(parent: Row, old: Row) -> bool:
    as_wide = abs(parent["expected"]) >= _AS_WIDE * abs(old["expected"])
    return parent["drivers"] == old["drivers"] and as_wide and is_like(parent, old)


def after_their_parents(pipeline: AnomalyPipeline, rows: list[Row], parents: list[Row], earlier: pa.Table) -> list[Row]:
    """The customers' rows of the day. An incident that began as a member never stands alone.

    If its customer is plainly off without the others, that is news: it gets a new id, and so none of their verdict.
    """
    raised, kept = {row["id"] for row in parents}, list[Row]()
    began_in = first_parents([*earlier.sort_by("day").select(["id", "parent"]).to_pylist(), *rows])
    for row in rows:
        if row["parent"] in raised or not began_in[row["id"]]:
            kept.append(row | {"parent": row["parent"] if row["parent"] in raised else None})
        elif not row["parent"] and row["surprise"] >= pipeline.alert_threshold:
            kept.append(row | {"id": incident_id(row["customer"], row["day"])})
    return kept
