"""Whether the rows at a new `source.path` are those that the store already has."""

from collections.abc import Sequence

import pyarrow as pa

from offkilter.buckets import by_month
from offkilter.config import Pipeline
from offkilter.run.ownership import refusal
from offkilter.series.history.past import Past
from offkilter.series.tables import ACTIVITY, SPANS
from offkilter.store import Store
from offkilter.store.manifest import Owner, Part
from offkilter.store.parts import read_parts

_AGREEING = 0.8  # of the customers' days that both have. The rest allows for late and corrected rows.
_DAY = ["customer", "day"]


def require_agreement(pipeline: Pipeline, owner: Owner, store: Store, past: Past, spans: Sequence[Part]) -> None:
    """`spans` are those of the new path's files."""
    comparable = past.redefinition is None and all(each.sources.has_spans for each in past.definitions)
    same = [*_DAY, "rows", *["digest"] * comparable]
    shared = agreeing = 0
    for within in by_month({day for part in spans for day in part.days or ()} & past.days.keys()):
        old, new = (read_parts(store, parts, SPANS, days=within) for parts in (past.parts("spans"), spans))
        activity = read_parts(store, past.parts("activity"), ACTIVITY, days=within)
        # The files may be cut differently, or hold copies: a span may equal another, or the whole day.
        old = pa.concat_tables([old.select(same), _whole_days(old).select(same)]) if comparable else activity
        matched = pa.concat_tables([new.select(same), _whole_days(new).select(same)]).join(
            old, same, join_type="left semi"
        )
        shared += _whole_days(new).num_rows
        agreeing += matched.group_by(_DAY).aggregate([]).num_rows
    if not shared or agreeing < _AGREEING * shared:
        raise refusal(pipeline, owner, " The rows at the new path do not agree with its history.")


def _whole_days(spans: pa.Table) -> pa.Table:
    return (
        spans.group_by(_DAY).aggregate([("rows", "sum"), ("digest", "sum")]).rename_columns([*_DAY, "rows", "digest"])
    )
