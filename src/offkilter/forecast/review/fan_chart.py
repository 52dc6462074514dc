"""A forecast beside the history before it."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime

import numpy as np

from offkilter.buckets import first_day_of, last_day_of, local_day, periods_apart
from offkilter.forecast.results import ForecastResults
from offkilter.presentation import formatting
from offkilter.presentation.customers import NamedCustomer
from offkilter.review.charts import Chart
from offkilter.review.series import ChartWindow
from offkilter.review.time_charts import bucket_name, near_zero, time_chart

# The history is twice as long as the horizon, and at least this many days, weeks or months.
_HISTORY_ROWS = {"day": 84, "week": 60, "month": 36}
_HISTORY_DAYS_BY_CLOCK = 7


@dataclass(frozen=True)
class Fan:
    """An entry for every bucket of the window through the horizon's last. NaN is unknown."""

    window: ChartWindow
    start: np.ndarray  # epoch seconds
    end: np.ndarray
    actual: np.ndarray
    expected: np.ndarray
    bounds: dict[float, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # low and high, by level
    gaps: dict[tuple[float, float], str] = field(default_factory=dict)  # as in ChartSeries

    @property
    def horizon(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.expected))

    def day(self, bucket: int) -> date:
        return local_day(datetime.fromtimestamp(self.start[bucket], UTC), self.window.customer.zone)

    @property
    def span(self) -> str:
        return formatting.day_range(self.day(self.horizon[0]), self.window.last)


def fan_window(results: ForecastResults, who: NamedCustomer, metric: str, origin: date, last: date) -> ChartWindow:
    """Whole days, weeks or months, through the one that has `last`."""
    period = results.period
    least = _HISTORY_DAYS_BY_CLOCK if results.as_run.buckets_a_row > 1 else _HISTORY_ROWS[period]
    rows = max(least, 2 * periods_apart(origin, last, period))
    return ChartWindow(who, metric, first_day_of(origin, period, 1 - rows), last_day_of(last, period))


def fan_chart(results: ForecastResults, fan: Fan) -> Chart:
    shown = np.flatnonzero(np.isfinite(fan.actual) | np.isfinite(fan.expected))
    shown = np.arange(shown[0], shown[-1] + 1) if len(shown) else np.arange(len(fan.start))
    window, ahead = replace(fan.window, first=fan.day(shown[0])), fan.horizon
    chart = time_chart(results, f"{window.metric}, history and forecast", window, 10)
    chart.mark("unknown", fan.gaps)
    drawn = np.concatenate([fan.actual, fan.expected, *(side for pair in fan.bounds.values() for side in pair)])
    chart.scale_to(drawn, from_zero=near_zero(drawn))
    middle = (fan.start + fan.end) / 2
    if len(ahead):
        # Drawn to the horizon's edges, so that a single bucket has a width too.
        x, at = np.r_[fan.start[ahead[0]], middle[ahead], fan.end[ahead[-1]]], np.r_[ahead[0], ahead, ahead[-1]]
        chart.mark("forecast", [(x[0], x[-1])])
        for rank, (level, (low, high)) in enumerate(sorted(fan.bounds.items(), reverse=True)):
            chart.band(f"range depth{min(rank, 2)}", x, low[at], high[at], f"{level:g}% interval")
        chart.line("expected bold", x, fan.expected[at], "Expected")
    chart.line("actual thin", middle[shown], fan.actual[shown], "Actual")
    names = (bucket_name(start, window.customer.zone, results.bucket) for start in fan.start[shown].tolist())
    chart.explain(
        middle[shown], (f"{name}\n{_figures(fan, at)}" for name, at in zip(names, shown.tolist(), strict=True))
    )
    return chart


def _figures(fan: Fan, at: int) -> str:
    number, actual = formatting.number, fan.actual[at]
    if np.isnan(fan.expected[at]):
        reasons = (why for (since, until), why in fan.gaps.items() if since <= fan.start[at] < until)
        return f"Unknown. {next(reasons, '')}" if np.isnan(actual) else number(actual)
    lines = [f"Actual {number(actual)}"] if np.isfinite(actual) else []
    bounds = [(level, low[at], high[at]) for level, (low, high) in fan.bounds.items() if np.isfinite(low[at])]
    intervals = [f"{level:g}%: {number(low)} to {number(high)}" for level, low, high in bounds]
    return "\n".join([*lines, f"Expected {number(fan.expected[at])}", *intervals])
