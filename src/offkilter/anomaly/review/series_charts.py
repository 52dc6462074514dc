"""Charts of one customer's metric: against its expected range, day by day, and over its usual week."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from offkilter.anomaly.incidents.published import Incident
from offkilter.anomaly.results import AnomalyResults
from offkilter.buckets import LENGTHS, first_day_of, periods_between
from offkilter.presentation import formatting
from offkilter.review.charts import Chart
from offkilter.review.series import ChartSeries, by_day, part_of, usual_week
from offkilter.review.time_charts import bucket_name, day_span, holiday_note, near_zero, time_chart, why_unknown
from offkilter.series.forecasting.matrices import WEEK, WEEKDAYS

USUAL_WEEKS = 8


def range_chart(results: AnomalyResults, series: ChartSeries, incident: Incident, *, labels: int = 12) -> Chart:
    window, bucket = series.window, results.bucket
    chart = time_chart(results, f"{window.metric}, actual against the expected range", window, labels)
    spans = [(start.timestamp(), end.timestamp()) for start, end in incident.spans]
    chart.mark("incident", spans)
    chart.mark("unknown", series.gaps)
    # A change of mix need not move the total, so the value that moved gets a line of its own.
    moved = incident.drivers[:1] if incident.kind == "mix" else []
    parts = {
        f"{each['dimension']} = {each['value'] or 'blank'}": part_of(results, series, each["dimension"], each["value"])
        for each in moved
    }
    drawn = np.concatenate([series.actual, series.low, series.high, *parts.values()])
    chart.scale_to(drawn, from_zero=near_zero(drawn))
    middle = (series.start + series.end) / 2
    # Steps, since the range belongs to a whole bucket.
    edges = np.column_stack([series.start, series.end]).ravel()
    chart.band("range", edges, series.low.repeat(2), series.high.repeat(2), "Expected range")
    chart.line("expected", middle, series.expected, "Expected")
    chart.line("actual", middle, series.actual, "Actual")
    for label, part in parts.items():
        chart.line("alert", middle, part, label)
    if not parts:
        during = np.any([(series.end > start) & (series.start < end) for start, end in spans], axis=0)
        marked = during & ((series.actual > series.high) | (series.actual < series.low))
        chart.dots("alert", middle[marked], series.actual[marked])
    notes = [holiday_note(results, window, day) for day in window.days]
    table = np.column_stack([series.start, series.end, series.day, series.actual, series.low, series.high])
    tips = [
        f"{bucket_name(start, window.customer.zone, bucket)}{notes[int(day)]}\n"
        f"{why_unknown(series, start, end) or _against(actual, low, high)}"
        for start, end, day, actual, low, high in table.tolist()
    ]
    chart.explain(middle, tips)
    return chart


def history_chart(results: AnomalyResults, series: ChartSeries, incidents: Sequence[Incident], *, total: bool) -> Chart:
    period, zone = results.period, series.window.customer.zone
    values, days = by_day(series, total=total), periods_between(series.window.first, series.window.last, period)
    begins = int(np.argmax(np.isfinite(values)))
    values, days = values[begins:], days[begins:]
    window = replace(series.window, first=first_day_of(days[0], period))
    chart = time_chart(results, f"{window.metric}, {period} by {period}", window, 10)
    chart.mark("incident", (day_span(day, zone, period) for incident in incidents for day in incident.days))
    chart.mark("unknown", series.gaps)
    chart.scale_to(values, from_zero=near_zero(values))
    spans = [day_span(day, zone, period) for day in days]
    middles = [start + LENGTHS[period].total_seconds() / 2 for start, _ in spans]
    label = f"{period.capitalize()}ly value" if period != "day" else "Daily total" if total else "Daily mean"
    chart.line("actual thin", middles, values, label)
    names = [f"{results.name_of(day)}{holiday_note(results, window, day)}" for day in days]
    figures = [
        (np.isnan(value) and why_unknown(series, *span)) or formatting.number(value)
        for span, value in zip(spans, values, strict=True)
    ]
    chart.explain(middles, map("{}\n{}".format, names, figures))
    return chart


def week_chart(series: ChartSeries, bucket: timedelta) -> Chart:
    low, median, high = quartiles = usual_week(series, bucket, USUAL_WEEKS)
    chart = Chart(f"{series.window.metric}, usual week", 0, WEEK).scale_to(quartiles, from_zero=near_zero(quartiles))
    per_day = len(median) // WEEK
    middle = (np.arange(len(median)) + 0.5) / per_day
    chart.band("range", middle, low, high, "Middle half")
    chart.line("actual", middle, median, "Median")
    chart.label((index + 0.5, name) for index, name in enumerate(WEEKDAYS))
    chart.dividers = [chart.percent(index) for index in range(1, WEEK)]
    clocks = [f" {datetime.min + slot * bucket:%H:%M}" if per_day > 1 else "" for slot in range(per_day)]
    names = [f"{weekday}{clock}" for weekday in WEEKDAYS for clock in clocks]
    chart.explain(middle, map("{}\n{}".format, names, map(formatting.number, median)))
    return chart


def _against(actual: float, low: float, high: float) -> str:
    value = "unknown" if np.isnan(actual) else formatting.number(actual)
    return value if np.isnan(low) else f"{value}, expected {formatting.number(low)} to {formatting.number(high)}"
