"""The sentences of an incident."""

import math
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.explanation.drivers import Driver
from offkilter.anomaly.explanation.figures import Figures
from offkilter.buckets import Period, period_name
from offkilter.plurals import either
from offkilter.series.forecasting.matrices import WEEKDAYS

_SMALLEST = 1e-15  # below which a value is taken for rounding error
_NOTHING = 1e-5  # of the actual value. A usual value that is smaller is shown as 0, not as a row of decimals.


def number(value: float, digits: int = 4) -> str:
    """With at least `digits` significant digits, and never rounded beyond whole numbers."""
    decimals = _decimals(value, digits)
    text = f"{round(value, decimals) + 0.0:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _decimals(value: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(abs(value))), 0) if abs(value) >= _SMALLEST else 0


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:,.0%}"


def periods(last: date, count: int, period: Period) -> str:
    return f"In {f'the {count} {period}s to ' if count > 1 else ''}{period_name(last, period)}"


def when(start: datetime, end: datetime, zone: str) -> str:
    first, after, last = (instant.astimezone(ZoneInfo(zone)) for instant in (start, end, end - timedelta(seconds=1)))
    day, closes = WEEKDAYS[first.weekday()], f"{after:%H:%M}" if after.date() == last.date() else "24:00"
    if last.date() > first.date():
        return f"The {(last.date() - first.date()).days + 1} days to {WEEKDAYS[last.weekday()]}"
    opens_day = (start - timedelta(seconds=1)).astimezone(ZoneInfo(zone)).date() < first.date()
    return f"{day}, all day" if opens_day and closes == "24:00" else f"{day} {first:%H:%M}-{closes}"


def compared(pipeline: AnomalyPipeline, metric: str | None, figures: Figures, buckets: int) -> str:
    """Such as "412 orders, where 3 to 19 are usual". Without a metric, it speaks of events."""
    shape = pipeline.metrics[metric].shape if metric else "count"
    digits = 1 if shape == "count" else _digits_apart(figures)

    def beside(value: float) -> str:
        return number(value if abs(value) > _NOTHING * abs(figures.actual) or shape == "count" else 0, digits)

    usual = f"about {beside(round(figures.expected, 1) if shape == 'count' else figures.expected)}"
    if figures.usual and not figures.usual[0] <= figures.actual <= figures.usual[1]:
        # Both ends to the same place, so that a low end near 0 is not "0.0957 to 339".
        places = 0 if shape == "count" else _decimals(max(map(abs, figures.usual)), digits)
        low, high = (beside(round(limit, places)) for limit in figures.usual)
        usual = f"{low} to {high}" if low != high else low
    if shape == "count":
        noun, usual = metric or "events", "none" if usual in {"0", "about 0"} else usual
        verb = "is" if usual in {"1", "about 1"} else "are"
        if figures.actual == 1:  # a metric's name is not always a plural that can be undone
            return f"{noun} totalled 1, where {usual} {verb} usual"
        return f"{number(figures.actual) if figures.actual else 'no'} {noun}, where {usual} {verb} usual"
    # A metric's name may be singular or plural, and these verbs suit both.
    verb = "totalled" if shape == "sum" else "averaged" if buckets > 1 else "stood at"
    return f"{metric} {verb} {number(figures.actual, digits + 1)}, where {usual} is usual"


def combined(pipeline: AnomalyPipeline, metric: str, figures: Figures, some: int | None = None) -> str:
    """Of several customers, or of `some`: "In the affected hours they had 412 orders, where about 90 are usual"."""
    shape, text = pipeline.metrics[metric].shape, compared(pipeline, metric, figures, buckets=2)
    hours, part = pipeline.bucket < timedelta(days=1), f"{some:,} of them" if some else ""
    if shape == "count" and figures.actual != 1:
        return f"In the affected hours {part or 'they'} had {text}" if hours else f"{part or 'They'} had {text}"
    together = "Between" if pipeline.metrics[metric].adds_up else "Across"
    return f"{together} {part or 'them'}, {'in the affected hours, ' * hours}{text}"


def _digits_apart(figures: Figures) -> int:
    """Enough to tell 1,013.2 from 1,013.9."""
    gap, size = abs(figures.actual - figures.expected), abs(figures.expected)
    return min(max(3, 2 + math.ceil(math.log10(size) - math.log10(gap))), 9) if gap and size else 3


def sizes(metric: str, figures: Figures, events: float) -> str:
    each, usual = number(figures.actual / events, 3), number(figures.expected / events, 3)
    if events == 1:
        return f"{metric} came to {number(figures.actual)} in a single event, where about {usual} is usual"
    source = f"{number(events)} events, or {each} each"
    return f"{metric} totalled {number(figures.actual)} from {source}, where about {usual} each is usual"


def named(driver: Driver) -> str:
    return f"{driver.dimension} = {'(empty)' if driver.value in (None, '') else driver.value}"


def cause(drivers: list[Driver], columns: list[str], figures: Figures) -> str:
    if not drivers:
        return f" No single {either(columns)} stands out." if columns and figures.actual else ""
    change, first = "excess" if figures.actual > figures.expected else "shortfall", drivers[0]
    share = "All" if first.share >= 0.995 else percent(first.share)
    return f" {share} of the {change} is {named(first)}{', which is new' if first.new else ''}."
