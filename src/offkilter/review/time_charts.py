"""The time axis of a chart of a series, and the words for its buckets."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from offkilter.buckets import Period, day_end, day_start, first_day_of, period_of
from offkilter.presentation import formatting
from offkilter.presentation.customers import SeriesResults, range_name
from offkilter.review.charts import Chart
from offkilter.review.series import ChartSeries, ChartWindow

_DAY = timedelta(days=1)


def bucket_name(start: float, zone: str, bucket: timedelta) -> str:
    local = datetime.fromtimestamp(start, UTC).astimezone(ZoneInfo(zone))
    if (period := period_of(bucket)) != "day":
        return range_name(local.date(), local.date(), period)
    return f"{local:%a} {formatting.short_day(local)}" + (f" {local:%H:%M}" if bucket < _DAY else "")


def time_chart(results: SeriesResults, title: str, window: ChartWindow, labels: int) -> Chart:
    zone, days = window.customer.zone, window.days
    starts = [day_start(day, zone).timestamp() for day in days]
    chart = Chart(title, starts[0], day_end(window.last, zone).timestamp())
    chart.mark("holiday", (day_span(day, zone) for day in days if holiday_note(results, window, day)))
    noons = [(start + _DAY.total_seconds() / 2, day) for start, day in zip(starts, days, strict=True)]
    if results.period == "month":
        chart.label(((noon, f"{day:%b %Y}") for noon, day in noons if day.day == 15), most=labels)
    elif len(days) <= 14:
        chart.label(((noon, f"{day:%a} {day.day}") for noon, day in noons), most=labels)
        chart.dividers = [chart.percent(start) for start in starts[1:]]
    elif len(days) <= 120:
        chart.label(((noon, formatting.short_day(day)) for noon, day in noons if day.weekday() == 0), most=labels)
    else:
        chart.label(((noon, f"{day:%b %Y}") for noon, day in noons if day.day == 1), most=labels)
    return chart


def day_span(day: date, zone: str, period: Period = "day") -> tuple[float, float]:
    """Of the day, or of the period that it closes."""
    return day_start(first_day_of(day, period), zone).timestamp(), day_end(day, zone).timestamp()


def why_unknown(series: ChartSeries, start: float, end: float) -> str:
    return next((f"Unknown. {why}" for (since, until), why in series.gaps.items() if since < end and start < until), "")


def holiday_note(results: SeriesResults, window: ChartWindow, day: date) -> str:
    is_holiday = results.period == "day" and results.pipeline.calendar.is_holiday(day, window.customer.holidays)
    return ", a holiday" if is_holiday else ""


def near_zero(values: np.ndarray) -> bool:
    """A gauge that moves between 990 and 1,010 would be a flat line on an axis from zero."""
    sizes = np.abs(values[np.isfinite(values)])
    return not sizes.size or sizes.min() <= sizes.max() / 2
