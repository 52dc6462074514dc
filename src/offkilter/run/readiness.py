"""Whether a run has anything to wait for."""

from datetime import date, timedelta

from offkilter import files
from offkilter.buckets import local_day
from offkilter.config import Pipeline
from offkilter.errors import NotReady
from offkilter.run.plan import Request
from offkilter.store.manifest import Manifest


def require_marker(pipeline: Pipeline, day: date) -> None:
    marker = (pipeline.source.ready.marker or "").replace("{day}", day.isoformat())
    if marker and files.stat(marker) is None:
        raise NotReady(f"The data for {day} is not ready: there is no {marker} yet (source.ready.marker).")


def published_meanwhile(pipeline: Pipeline, manifest: Manifest, request: Request) -> date | None:
    """The day for which a scheduled run has been waiting, if another run has left nothing of it to do."""
    if not request.scheduled or request.intraday:
        return None
    day = local_day(request.now, pipeline.source.timezone) - timedelta(days=1)
    state, stored = manifest.scored.get(day), manifest.sources.days if manifest.sources else {}
    is_done = state and not (state.missing or state.provisional or state.until)
    return day if is_done and stored.keys().isdisjoint(manifest.catch_up_days(day)) else None
