"""One metric's forecasts from one origin, summed over the customers and over the horizon."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.buckets import local_day, periods_between
from offkilter.forecast.results import ForecastResults
from offkilter.forecast.review.fan_chart import Fan, fan_window
from offkilter.presentation.customers import NamedCustomer, look_up
from offkilter.presentation.effects import Effect, effects
from offkilter.review.series import ChartWindow
from offkilter.series.forecasting.matrices import ratio
from offkilter.series.grid import BucketGrid, bucket_grid

_LEAST_KNOWN = 0.5  # of the fleet, by expected size, for its actual total to be estimated


@dataclass(frozen=True)
class Fleet:
    """Of the customers that have a forecast, in the past too, so that like is compared with like."""

    # A row for each: `expected` over the horizon, and `before` over as many buckets before it. They are sums, or means
    # for a metric that does not add up. `before` is NaN for a customer who began later.
    customers: pa.Table
    total: Fan  # only means something for a metric that adds up
    is_scaled: bool  # some of its actuals were scaled up for customers whose values are unknown


def fleet_of(results: ForecastResults, metric: str, origin: date) -> Fleet | None:
    """None if nobody has a forecast."""
    return results.once(("fleet", metric, origin), lambda: _fleet(results, metric, origin))


def fleet_effects(results: ForecastResults, metric: str, origin: date) -> list[Effect]:
    def read() -> list[Effect]:
        filters = {"where": pc.field("metric") == metric, "columns": ["cause", "expected", "amount"]}
        return effects(pa.concat_tables(results.reduce("contributions", [origin], lambda rows: rows, **filters)))

    return results.once(("effects", metric, origin), read)


def _fleet(results: ForecastResults, metric: str, origin: date) -> Fleet | None:
    pipeline, where = results.pipeline, pc.field("metric") == metric
    columns = ["customer", "time", "expected", "actual"]
    rows = pa.concat_tables(results.reduce("forecasts", [origin], lambda rows: rows, where=where, columns=columns))
    if not rows.num_rows:
        return None
    each = rows.group_by("customer").aggregate(
        [("expected", "sum"), ("expected", "mean"), ("time", "max"), ("time", "count")]
    )
    ids, size = each["customer"].combine_chunks(), np.abs(each["expected_mean"].to_numpy()) + 1e-9
    zones = look_up(each["customer"], results.profile_rows, "customer", "timezone").fill_null(pipeline.source.timezone)
    everyone = NamedCustomer("", pipeline.name, pipeline.source.timezone)
    longest = int(np.argmax(each["time_count"].to_numpy()))  # an end date cuts a customer's horizon short
    last = local_day(each["time_max"][longest].as_py(), zones[longest].as_py())
    window = fan_window(results, everyone, metric, origin, last)
    grid = bucket_grid(window.first, window.last, everyone.zone, results.bucket, results.period)
    place = partial(_places, results, window, ids, zones.combine_chunks().dictionary_encode())
    by_bucket, by_customer = partial(np.bincount, minlength=len(grid.start)), partial(np.bincount, minlength=len(ids))

    who, at = place(rows)
    expected = np.where(by_bucket(at) > 0, by_bucket(at, rows["expected"].to_numpy()), np.nan)
    begins, buckets = at.min(), np.ptp(at) + 1
    actual = rows["actual"].to_numpy()
    known = np.isfinite(actual)
    arrived = by_bucket(at[known], actual[known]), by_bucket(at[known], size[who[known]])

    def sums(history: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        history = history.filter(pc.is_in(history["customer"], ids))
        (who, at), values = place(history), history["actual"].to_numpy()
        near = at >= begins - buckets
        own = by_customer(who[near], values[near]), by_customer(who[near]), by_customer(who[at <= begins - buckets])
        return np.array([by_bucket(at, values), by_bucket(at, size[who])]), np.array(own, float)

    filters = {"where": where & pc.field("actual").is_valid(), "columns": ["customer", "time", "actual"]}
    is_whole = _whole(results, grid, origin)
    days = [grid.last_day(row) for row in np.unique(grid.day_row[is_whole])]
    found = results.reduce("history", days, sums, **filters)
    (total, weight), (before, count, earlier) = (np.sum(of_files, axis=0) for of_files in zip(*found, strict=True))
    if pipeline.missing_is_zero(metric):
        is_known = is_whole & (np.cumsum(weight) > 0)
        weight, count = is_known * size.sum(), np.full(len(ids), is_known[begins - buckets : begins].sum())
    share = (weight + arrived[1]) / size.sum()
    is_shown = share >= _LEAST_KNOWN
    adds_up = pipeline.metrics[metric].adds_up
    customers = {
        "customer": ids,
        "expected": each["expected_sum" if adds_up else "expected_mean"],
        "before": np.where(earlier > 0, ratio(before, count, np.nan) * (buckets if adds_up else 1), np.nan),
    }
    fan = Fan(
        window, grid.start, grid.end, np.where(is_shown, ratio(total + arrived[0], share, np.nan), np.nan), expected
    )
    return Fleet(pa.table(customers), fan, bool((share[is_shown] < 0.999).any()))


def _places(
    results: ForecastResults, window: ChartWindow, ids: pa.Array, zones: pa.DictionaryArray, rows: pa.Table
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's customer, and its bucket in the window. A customer's own midnight counts as the window's."""
    grid_in = partial(bucket_grid, window.first, window.last, every=results.bucket, period=results.period)
    home = grid_in(zone=window.customer.zone)
    who, seconds = pc.index_in(rows["customer"], ids).to_numpy(), rows["time"].cast(pa.int64()).to_numpy() // 1_000_000
    at, codes = np.zeros(len(who), int), zones.indices.to_numpy()[who]
    for code, zone in enumerate(zones.dictionary.to_pylist()):
        grid = grid_in(zone=zone)
        own = (np.searchsorted(grid.start, seconds[codes == code], "right") - 1).clip(0)
        if zone != window.customer.zone:
            own = np.searchsorted(np.maximum.accumulate(home.cell), grid.cell[own]).clip(max=len(home.cell) - 1)
        at[codes == code] = own
    return who, at


def _whole(results: ForecastResults, grid: BucketGrid, origin: date) -> np.ndarray:
    """The buckets through the origin whose data has come. One that lacks some would look like a drop."""
    delivered = results.manifest.sources.days if results.manifest.sources else {}

    def is_whole(day: date) -> bool:
        if grid.period != "day":
            return results.periods.gap(day) is None
        return day in delivered or results.pipeline.calendar.is_closed(day)

    return grid.mask(filter(is_whole, periods_between(grid.first, origin, grid.period)))[grid.day_row]
