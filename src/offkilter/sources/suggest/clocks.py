"""What a source's times tell: their zone and country, and the hour at which their date changes."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow.compute as pc

from offkilter.config.ready import known_region
from offkilter.sources.parsing.dates import DAY, MINUTE
from offkilter.sources.suggest.sample import ColumnSample

_TRIED = 100  # times, against each zone


@cache
def _countries() -> dict[str, str]:
    """By zone, from the tz database. Antarctic stations keep the clocks of other countries."""
    lines = files("tzdata").joinpath("zoneinfo", "zone.tab").read_text(encoding="utf-8").splitlines()
    rows = (line.split("\t") for line in lines if line and not line.startswith("#"))
    return {row[2]: row[0] for row in rows if not row[2].startswith("Antarctica/")}


def holidays_of(zone: str) -> str | None:
    """The zone's country, if it has one whose holidays are known."""
    if country := "US" if zone.startswith("US/") else _countries().get(zone):
        with suppress(ValueError):
            return known_region(country)
    return None


def zone_of(times: ColumnSample) -> str | None:
    """The zone that the times name, or the only one that has their offsets."""
    distinct = pc.unique(times.texts.drop_null())
    texts = distinct.take(np.arange(0, len(distinct), len(distinct) // _TRIED + 1)).to_pylist()
    named = {times.zone} if times.zone else {match[1] for text in texts if (match := re.search(r"\[(.+)\]$", text))}
    if named:
        return named.pop() if len(named) == 1 and named <= _countries().keys() else None
    try:
        moments = [datetime.fromisoformat(text) for text in texts]
    except ValueError:
        return None
    if not any(each.utcoffset() for each in moments) or not all(each.tzinfo for each in moments):
        return None
    fitting = [
        zone
        for zone in sorted(_countries(), reverse=True)
        if all(each.astimezone(ZoneInfo(zone)).utcoffset() == each.utcoffset() for each in moments)
    ]
    seasons = [datetime(max(moments).year, month, 1, tzinfo=UTC) for month in (1, 7)]
    rules = {(_countries()[zone], *(at.astimezone(ZoneInfo(zone)).utcoffset() for at in seasons)) for zone in fitting}
    return fitting[0] if len(rules) == 1 else None


def date_change(wall: np.ndarray) -> str | None:
    """The clock at which the date changes, if the hours after midnight follow the evening under its date.

    `wall` is in the order of the rows. Their files may be any few of the days.
    """
    wall = wall[::-1] if np.sign(np.diff(wall)).sum() < 0 else wall
    clocks, dates = wall % DAY, np.diff(wall // DAY)
    wraps = np.sum((dates == 0) & (np.diff(clocks) < -DAY // 2))
    firsts, counts = np.unique(clocks[1:][dates != 0], return_counts=True)
    if not len(firsts) or 2 * wraps < counts.sum():
        return None
    change = int(firsts[counts.argmax()]) // MINUTE
    steps = np.diff(wall + DAY * (clocks < change * MINUTE))
    is_in_order = np.sum((steps < 0) & (steps > -DAY)) <= 0.1 * wraps
    return f"{change // 60:02}:{change % 60:02}" if change and is_in_order else None
