"""What people made of incidents: a log of JSON lines that no run, publish or rollback writes to.

Each verdict or undo is a new file. Writers take turns, so that what one has checked still holds when it writes.
Now and then a writer folds the files into one, so that a reader never needs more than a few.
"""

import json
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.json import ParseOptions, read_json

from offkilter import files
from offkilter.anomaly.tables import INCIDENTS, VERDICTS
from offkilter.errors import OffkilterError, did_you_mean
from offkilter.spellings import is_customer
from offkilter.store import Store
from offkilter.store.parts import in_arrow_memory, read_parts
from offkilter.store.read_cache import ROWS
from offkilter.threads import side_by_side

LABELS = {"real": "Real", "false_alarm": "False alarm", "new_normal": "New normal", "mute": "Muted"}
UNDO = "undo"
# The lines of one verdict share an `action`. An undo repeats the lines that it takes back, with its own user and time.
# `fleet` is the fleet incident that a member's line came with. Such a line yields to the member's own verdict.
LOG = VERDICTS.append(pa.field("action", pa.string())).append(pa.field("fleet", pa.string()))
_AS_TEXT = ParseOptions(pa.schema((name, pa.string()) for name in LOG.names), unexpected_field_behavior="ignore")
_MOST_FILES = 24
_LOCK_SECONDS = 10  # a write takes under a second, so a lock this old was left by a writer that died


class VerdictChanged(OffkilterError):
    """The current verdict is not the one that a write meant to replace."""


def record_verdict(
    store: Store, incident: str, verdict: str, user: str, until: date | None = None, *, replaces: str | None = None
) -> int:
    """Judge a published incident, and with a fleet incident its members. Gives the number of incidents judged.

    `replaces` is the `action` of the verdict that the writer saw, or "" if it saw none. None replaces any.
    """
    if verdict not in LABELS:
        hint = did_you_mean(verdict, LABELS) or f" Use one of {', '.join(LABELS)}."
        raise OffkilterError(f'"{verdict}" is not a verdict.{hint}')
    if verdict == "mute" and until is None:
        raise OffkilterError("A mute needs the last day that it lasts.")
    if verdict != "mute" and until is not None:
        raise OffkilterError("Only a mute takes a date.")
    related = (pc.field("id") == incident) | (pc.field("parent") == incident)
    parts = store.latest().parts("incidents")
    ids = read_parts(store, parts, INCIDENTS, where=related, columns=["id"])["id"].combine_chunks()
    every_day = read_parts(store, parts, INCIDENTS, where=pc.field("id").isin(ids)).sort_by("day")
    rows = every_day.filter(related).to_pylist()
    days = [row["day"] for row in rows if row["id"] == incident]
    if not days:
        raise OffkilterError(f'No published incident has the id "{incident}".')
    if until is not None and until < days[-1]:
        raise OffkilterError(f"A mute until {until} would end before the incident's last day, {days[-1]}.")
    # A fleet's verdict says nothing of an incident that had begun on its own, or in an earlier one of the fleet's.
    began_in = first_parents(every_day.select(["id", "parent"]).to_pylist())
    # The span is kept with the verdict, so that it holds whatever later runs make of these days.
    judged: dict[str, dict[str, Any]] = {}
    for row in (row for row in rows if incident in (row["id"], began_in[row["id"]])):
        first = {"incident": row["id"]} | {key: row[key] for key in ("customer", "metric", "start")}
        first["fleet"] = None if row["id"] == incident else incident
        judged.setdefault(row["id"], first)["end"] = row["end"]
    stamp = {"verdict": verdict, "until": until, "action": uuid.uuid4().hex}
    with _locked(store) as earlier:
        current = current_lines(_merged(earlier.values()))
        last = verdict_on(current, incident)
        # A member's verdict removes nothing of its fleet's, which this user may have given a moment ago.
        if not (last and not last["own"] and last["user"] == user):
            _check_unchanged(last, replaces)
        _append(store, earlier, [line | stamp for line in judged.values()], user)
    keep_their_own = set(current.filter(current["own"])["incident"].to_pylist()) - {incident}
    return len(judged.keys() - keep_their_own)


def first_parents(rows: list[dict[str, Any]]) -> dict[str, str | None]:
    """Of rows in order of day, each id's `parent` on its first day."""
    return {row["id"]: row["parent"] for row in reversed(rows)}


def undo_verdict(store: Store, incident: str, user: str, *, replaces: str | None = None) -> None:
    """Take back the current verdict. The one before it, if any, is current again."""
    with _locked(store) as earlier:
        log = _merged(earlier.values())
        last = verdict_on(current_lines(log), incident)
        _check_unchanged(last, replaces)
        if last is None:
            raise OffkilterError(f'The incident "{incident}" has no verdict to undo.')
        lines = _not_undone(log).filter(pc.field("action") == last["action"])
        if last["customer"] is not None:
            lines = lines.filter(pc.field("incident") == incident)
        _append(store, earlier, [line | {"verdict": UNDO} for line in lines.to_pylist()], user)


def current_verdicts(store: Store) -> pa.Table:
    """The latest verdict on each incident that has not been undone, oldest first. A fleet incident has no customer."""
    return current_lines(verdict_log(store)).select(VERDICTS.names)


def verdict_columns(store: Store) -> pa.Table:
    """Those that `incidents` gets in outputs."""
    names = {"incident": "id", "verdict": "verdict", "until": "muted_until", "user": "verdict_by", "at": "verdict_at"}
    return current_verdicts(store).select(list(names)).rename_columns(names)


def current_lines(log: pa.Table) -> pa.Table:
    """The current line for each incident, and whether it is the incident's `own` or came with a fleet's."""
    of_fleets = log.filter(pc.field("customer").is_null())["action"].combine_chunks()
    lines = _not_undone(log)
    inherited = pc.and_(pc.is_in(lines["action"], of_fleets), lines["customer"].is_valid())
    lines = lines.append_column("own", pc.invert(inherited))
    unyielding = _last_of_each(lines.filter(pc.field("fleet").is_null()), ["incident"])
    have_own = unyielding.filter(unyielding["own"])["incident"].combine_chunks()
    return _last_of_each(lines.filter(pc.field("fleet").is_null() | ~pc.field("incident").isin(have_own)), ["incident"])


def verdict_on(current: pa.Table, incident: str) -> dict[str, Any] | None:
    return next(iter(current.filter(pc.field("incident") == incident).to_pylist()), None)


def verdict_in_words(line: dict[str, Any]) -> str:
    until = f" until {line['until']}" if line["until"] else ""
    return f'"{LABELS[line["verdict"]]}{until}" by {line["user"]}'


def verdict_log(store: Store) -> pa.Table:
    """Every verdict and undo, oldest first."""
    return _merged(_snapshot(store).values())


def erase_verdicts(store: Store, customer: str) -> None:
    """Remove every line about one customer."""
    theirs = is_customer(customer)
    while holding := {uri: lines for uri, lines in _snapshot(store).items() if lines.filter(theirs).num_rows}:
        _replace(store, holding, _merged(holding.values()).filter(~theirs))


def _check_unchanged(current: dict[str, Any] | None, replaces: str | None) -> None:
    if replaces not in (None, current["action"] if current else ""):
        now = f"it is now {verdict_in_words(current)}" if current else "it has been undone"
        raise VerdictChanged(f"The verdict has changed since you saw it: {now}.")


@contextmanager
def _locked(store: Store) -> Iterator[dict[str, pa.Table]]:
    lock, folder = store.uri("verdicts/lock"), store.uri("verdicts")
    holder, since = None, time.monotonic()
    while not files.create(lock, uuid.uuid4().hex.encode()):
        if holder != (holder := files.stat(lock)):
            since = time.monotonic()
        elif time.monotonic() - since > _LOCK_SECONDS:
            files.delete([lock], below=folder)
        time.sleep(0.05)
    try:
        yield _snapshot(store)
    finally:
        files.delete([lock], below=folder)


def _not_undone(log: pa.Table) -> pa.Table:
    undo = pc.equal(log["verdict"], UNDO)
    keys = pc.binary_join_element_wise(log["action"], log["incident"], " ")
    return log.filter(pc.invert(pc.is_in(keys, keys.filter(undo))))


def _last_of_each(lines: pa.Table, keys: list[str]) -> pa.Table:
    numbered = lines.select(keys).append_column("line", pa.array(np.arange(lines.num_rows)))
    return lines.take(numbered.group_by(keys).aggregate([("line", "max")])["line_max"].sort())


def _merged(pieces: Collection[pa.Table]) -> pa.Table:
    # While files are being folded, a line is in two of them.
    lines = pa.concat_tables([LOG.empty_table(), *pieces]).sort_by([("at", "ascending"), ("action", "ascending")])
    return _last_of_each(lines, ["action", "incident", "verdict", "at"])


def _append(store: Store, earlier: dict[str, pa.Table], lines: list[dict[str, Any]], user: str) -> None:
    # A writer whose clock is behind must still overrule the verdict that it saw.
    latest = [pc.max(piece["at"]).as_py() + timedelta(microseconds=1) for piece in earlier.values()]
    stamp = {"user": user, "at": max([datetime.now(UTC), *latest])}
    _write(store, [line | stamp for line in lines])
    if len(earlier) >= _MOST_FILES:
        _replace(store, earlier, _merged(earlier.values()))


def _write(store: Store, lines: list[dict[str, Any]]) -> str:
    uri = store.uri(f"verdicts/{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}.jsonl")
    files.write(uri, "".join(json.dumps(line, default=lambda when: when.isoformat()) + "\n" for line in lines).encode())
    return uri


def _replace(store: Store, old: Collection[str], lines: pa.Table) -> None:
    new = [_write(store, lines.to_pylist())] if lines.num_rows else []
    # If another writer has replaced some of them meanwhile, our copy could bring back lines that it erased.
    files.delete(old if set(old) <= verdict_files(store) else new, below=store.uri("verdicts"))


def verdict_files(store: Store) -> set[str]:
    return set(_listing(store))


def _listing(store: Store) -> dict[str, files.Entry]:
    return {entry.uri: entry for entry in files.walk(store.uri("verdicts")) if entry.uri.endswith(".jsonl")}


def _snapshot(store: Store) -> dict[str, pa.Table]:
    """The lines of each file. A listing made during a fold can miss both sides of it, so it is checked by another."""

    def lines_of(entry: files.Entry) -> pa.Table:
        return ROWS.get(store, ("verdicts", entry), partial(_read, entry.uri), pa.Table.get_total_buffer_size)

    listed = _listing(store)
    while True:
        try:
            found = dict(zip(listed, side_by_side(lines_of, listed.values()), strict=True))
        except FileNotFoundError:
            found = {}
        listed = _listing(store)
        if listed.keys() == found.keys():
            return found


def _read(uri: str) -> pa.Table:
    try:
        return read_json(pa.BufferReader(in_arrow_memory(files.read(uri))), parse_options=_AS_TEXT).cast(LOG)
    except pa.ArrowInvalid:
        raise OffkilterError(f"{uri}: is damaged. Restore it, or delete it and the verdicts in it with it.") from None
