"""Numbers and times as the pages and messages write them."""

import math
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

MISSING = "–"


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def number(value: float | None) -> str:
    """Whole from 100 up, and three significant digits below."""
    if value is None or not math.isfinite(value):
        return MISSING
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}"


def short_number(value: float) -> str:
    """For an axis."""
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{suffix}"
    return f"{value + 0.0:.6g}"


def rough_number(value: float | None) -> str:
    """For a tile, which has room for seven characters."""
    if value is None or not 1e6 <= abs(value) < 1e15:
        return number(value)
    return short_number(float(f"{value:.4g}"))


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return MISSING
    return f"{share:.1%}" if 0 < abs(share) < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def signed_percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return MISSING
    return f"{share:+z,.1%}" if abs(share) < 0.1 else f"{share:+,.0%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    return f"{number(round(seconds, 1))} s" if seconds < 90 else f"{number(round(seconds / 60, 1))} min"


def short_day(when: date) -> str:
    return f"{when.day} {when:%b}"


def day(when: date | None) -> str:
    return f"{when:%a} {short_day(when)} {when.year}" if when else MISSING


def day_range(first: date, last: date) -> str:
    if first == last:
        return day(last)
    return f"{short_day(first)}{'' if first.year == last.year else f' {first.year}'} to {short_day(last)} {last.year}"


def moment(instant: datetime, zone: str) -> str:
    local = instant.astimezone(ZoneInfo(zone))
    return f"{local:%a} {short_day(local)} {local.year}, {local:%H:%M %Z}"


def period(start: datetime, end: datetime, zone: str) -> str:
    first, last = (instant.astimezone(ZoneInfo(zone)) for instant in (start, end))
    if first.time() == last.time() == time():
        return day_range(first.date(), last.date() - timedelta(days=1))
    if first.date() == last.date():
        return f"{day(first.date())}, {first:%H:%M} to {last:%H:%M %Z}"
    return f"{first:%a} {short_day(first)}, {first:%H:%M} to {moment(end, zone)}"


def one_decimal(value: float | None) -> str:
    return MISSING if finite(value) is None else f"{value:.1f}"


def words(name: str) -> str:
    """A name of ours, such as `spark_gbt`. Users' own names are shown as typed."""
    return name.replace("_", " ")
