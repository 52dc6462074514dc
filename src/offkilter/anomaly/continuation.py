"""Whether a day's event is an open incident going on. Another event must not take over its id, and so its verdict."""

import json
from collections.abc import Collection, Sequence
from datetime import timedelta

from offkilter.anomaly.memory import Row

LONG = timedelta(hours=6)  # a shorter event is not likely to be a change that lasts
_NEAR = timedelta(hours=1)
_MAIN_SHARE = 0.5  # of a change, from which a driver is what the event is about


def continues(row: Row, earlier: Sequence[Row], moved: Collection[str]) -> bool:
    """`earlier` are the incident's days so far. `moved` are the metrics that are off today, the same way as `row`."""
    pause = row["start"] - earlier[-1]["end"]
    return any(_same_change(row, old, moved) and (pause < _NEAR or _same_hours(row, old, pause)) for old in earlier)


def _same_change(row: Row, old: Row, moved: Collection[str]) -> bool:
    kinds, shared = {row["kind"], old["kind"]}, _drivers(row) & _drivers(old)
    if (row["actual"] > row["expected"]) != (old["actual"] > old["expected"]):
        # What one value gains of the mix, another loses.
        return kinds == {"mix"} and not shared and _share_a_dimension(row, old)
    if "amount" in kinds and not kinds <= {"amount", "drift"}:
        return False  # the size of events is one thing, and their number another
    if "mix" in kinds:
        return bool(shared)
    if not shared and _share_a_dimension(row, old, least=_MAIN_SHARE):
        return False
    return row["metric"] == old["metric"] or ("amount" not in kinds and old["metric"] in moved)


def _drivers(row: Row, least: float = 0) -> set[tuple[str, str | None]]:
    return {(each["dimension"], each["value"]) for each in json.loads(row["drivers"]) if each["share"] >= least}


def _share_a_dimension(row: Row, old: Row, least: float = 0) -> bool:
    return not dict(_drivers(row, least)).keys().isdisjoint(dict(_drivers(old, least)))


def _same_hours(row: Row, old: Row, pause: timedelta) -> bool:
    short = [each for each in (row, old) if each["end"] - each["start"] < LONG]
    kinds = {row["kind"], old["kind"]}
    if len(short) == 1 and short[0]["kind"] == "off_hours" and "spike" in kinds:
        return False  # a burst at night is no part of a busy day
    # A short event goes on only if the next nearly touches it, or comes at the same time of day.
    later = row["day"] - old["day"]
    overlap = row["start"] <= old["end"] + later + _NEAR and row["end"] >= old["start"] + later - _NEAR
    return old not in short or pause < LONG or overlap
