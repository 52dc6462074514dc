"""The run queue: a pipeline's runs go one at a time, each building on what the one before published.

`max_active_runs` would let a run that waits for data block the others, and does not hold for a backfill.
This is about cost and order alone: `publish` is safe without it.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from offkilter import files
from offkilter.run.folder import run_key
from offkilter.run.plan import Request
from offkilter.store import Store
from offkilter.store.manifest import Record


class _QueueEntry(Record):
    run: str
    backfill: bool
    due: datetime
    serving: bool = False  # it holds the queue

    @property
    def priority(self) -> tuple[bool, datetime, str]:
        """Today's run does not wait for the whole of a backfill."""
        return self.backfill, self.due, self.run


def _uri(store: Store, run: str) -> str:
    return store.uri(f"queue/{run_key(run)}.json")


def join_queue(store: Store, request: Request, *, serving: bool = False) -> _QueueEntry:
    entry = _QueueEntry(run=request.run, backfill=request.backfill, due=request.now, serving=serving)
    files.write(_uri(store, request.run), entry.model_dump_json().encode())
    return entry


def leave_queue(store: Store, run: str) -> None:
    files.delete([_uri(store, run)], below=store.uri("queue"))


def run_ahead(store: Store, request: Request, is_running: Callable[[str], bool]) -> str | None:
    """The run to wait for. None when this run may go, which then holds the queue until it is over."""
    mine = join_queue(store, request)
    ahead = [each for each in _others(store, mine, is_running) if each.serving or each.priority < mine.priority]
    if not ahead:
        join_queue(store, request, serving=True)
        # Of two that step forward at once, at least one sees the other.
        if ahead := [each for each in _others(store, mine, is_running) if each.serving]:
            join_queue(store, request)
    return min(ahead, key=lambda each: (not each.serving, each.priority)).run if ahead else None


def _others(store: Store, mine: _QueueEntry, is_running: Callable[[str], bool]) -> list[_QueueEntry]:
    entries = []
    for file in list(files.walk(store.uri("queue"))):
        with suppress(FileNotFoundError, ValueError):  # a run that is still waiting writes its damaged entry again
            entry = _QueueEntry.model_validate_json(files.read(file.uri)) if file.uri.endswith(".json") else mine
            if entry.run == mine.run:
                continue
            if is_running(entry.run):
                entries.append(entry)
            else:
                leave_queue(store, entry.run)
    return entries
