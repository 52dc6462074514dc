"""A store belongs to one pipeline. A copy of its file that reads other data must not take the store over."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import pyarrow as pa

from offkilter.errors import OffkilterError
from offkilter.history.origins import feed_key
from offkilter.history.past import Past
from offkilter.pipeline import Pipeline, load_pipeline
from offkilter.source.listing import list_files
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Owner, Part, SourceFile
from offkilter.store.parts import read_parts
from offkilter.tables import ACTIVITY, SPANS

_AGREEING = 0.8  # of the customers' days that both have. The rest allows for late and corrected rows.
_DAY = ["customer", "day"]


def rival_owner(pipeline: Pipeline, base: Manifest, files: Sequence[SourceFile]) -> Owner | None:
    """The store's owner, if its source is another one and is still there. Then the new rows must agree with history.

    A store without history has nothing to compare with, so there it is refused if the owner's file is still there.
    """
    owner = base.owner or _format_1_owner(base, files)
    if owner is None or owner.path == pipeline.source.path:
        return None
    theirs = set()
    with suppress(OffkilterError):
        theirs = {file.uri for file in list_files(owner.path)}
    if not theirs or not theirs.isdisjoint(file.uri for file in files):
        return None
    if base.sources is None and _still_claims(owner, pipeline):
        raise refusal(pipeline, owner)
    return owner if base.sources else None


def _format_1_owner(base: Manifest, files: Sequence[SourceFile]) -> Owner | None:
    """It recorded only the files that were read."""
    read = [file.uri for file in base.sources.files] if base.sources else []
    if not read or not set(map(feed_key, read)).isdisjoint(feed_key(file.uri) for file in files):
        return None
    steps = zip(*(uri.split("/") for uri in read), strict=False)
    return Owner(file="", path="/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, steps)))


def _still_claims(owner: Owner, pipeline: Pipeline) -> bool:
    with suppress(OffkilterError):
        other = load_pipeline(owner.file)
        return Store.of(other) == Store.of(pipeline) and other.source.path == owner.path
    return False


def require_agreement(pipeline: Pipeline, owner: Owner, store: Store, past: Past, spans: Sequence[Part]) -> None:
    """`spans` are those of the new path's files."""
    comparable = past.redefinition is None and all(each.sources.has_spans for each in past.holdings)
    same = [*_DAY, "rows", *["digest"] * comparable]
    shared = agreeing = 0
    days = sorted({day for part in spans for day in part.days or ()} & past.days.keys())
    for month in sorted({day.replace(day=1) for day in days}):
        within = [day for day in days if day.replace(day=1) == month]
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


def refusal(pipeline: Pipeline, owner: Owner, cause: str = "") -> OffkilterError:
    theirs = f"{owner.file}, which reads {owner.path}" if owner.file else f"a pipeline that reads {owner.path}"
    return OffkilterError(
        f"{pipeline.file} reads {pipeline.source.path}, but the store {Store.of(pipeline).root} belongs to {theirs}."
        f"{cause} Nothing was changed. For a new pipeline, choose another name or store. If the source has moved, "
        "move the old files away."
    )
