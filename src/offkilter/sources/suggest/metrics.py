"""Metric suggestion: a source's metrics, dimensions, and the size of a bucket."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import get_args

import numpy as np
import pyarrow.compute as pc

from offkilter.buckets import period_of_dates
from offkilter.config.ready import Weekday
from offkilter.sources import layout
from offkilter.sources.meters.restarts import falls_at_midnight
from offkilter.sources.parsing.dates import DAY, HOUR
from offkilter.sources.suggest.roles import is_id, says, words
from offkilter.sources.suggest.sample import ColumnSample
from offkilter.sql.parsing import is_plain_name

_MONEY = "amount amt total revenue sales spend cost net gross paid charge betrag umsatz bedrag montant importe"
_QUANTITY = "quantity qty units menge anzahl"
_PRICE = "price preis prix"
_ADDS_UP = f"{_MONEY} {_QUANTITY} volume kwh wh litres liters usage use consumption verbrauch count bytes requests"
_MEASURED = "value delay duration latency seconds ms minutes size weight distance temperature score rate"
_SECOND_BEST = "original foreign tax vat fee discount"
_METER = "reading meter cumulative counter register odometer stand zählerstand meterstand"
_NOT_A_MEASURE = "year month day hour minute week weekday quarter lat lon lng latitude longitude index unnamed row"
_UNIT = "unit uom eenheid einheit unité currency"
_MOST = 3  # metrics of single columns, and dimensions: each one more takes a share of the false-alarm budget
_DIMENSION_VALUES, _EXPLAINING_VALUES = 200, 20_000
_ROWS_A_VALUE = 5
_DAY_COUNTER_RHYTHM = 4 * HOUR  # with fewer readings, an ordinary figure may well rise all day, every day
_BUSY_HOURS = 3  # a day
_ENOUGH_WEEKS = 8  # to take a weekday that has no rows for a closed one


@dataclass(frozen=True)
class SampleSeries:
    """The sample's rows that have a customer and a time, in order of both."""

    rows: np.ndarray
    customer: np.ndarray
    wall: np.ndarray

    @classmethod
    def of(cls, customer: np.ndarray, wall: np.ndarray, valid: np.ndarray) -> "SampleSeries":
        rows = np.flatnonzero(valid & (customer >= 0))
        rows = rows[np.lexsort((wall[rows], customer[rows]))]
        return cls(rows, customer[rows], wall[rows])

    def steps(self, values: np.ndarray) -> np.ndarray:
        """From each of a customer's values to the next. `values` are in this order."""
        return np.diff(values)[np.diff(self.customer) == 0]

    @cached_property
    def rhythm(self) -> float | None:
        """The time between rows, if they are readings that come at fixed intervals."""
        apart = self.steps(self.wall)
        moving = apart[apart > 0]
        if len(moving) < 3 or len(moving) < len(apart) / 4:
            return None
        usual = float(np.median(moving))
        repeats = usual >= DAY and len(moving) < 0.9 * len(apart)  # events that have only a date
        return usual if not repeats and np.mean(np.abs(moving - usual) <= 0.1 * usual) > 0.8 else None


def in_sql(name: str) -> str:
    return name if is_plain_name(name) else "`" + name.replace("`", "``") + "`"


def measures(columns: list[ColumnSample]) -> list[ColumnSample]:
    numeric = [each for each in columns if each.is_numeric and not is_id(each) and each.filled > 0]
    return [each for each in numeric if not is_calendar_part(each)]


def is_calendar_part(column: ColumnSample) -> bool:
    """Or a coordinate, or a row's number."""
    return bool(words(column.name)) and words(column.name) <= set(_NOT_A_MEASURE.split())


def is_quantity(column: ColumnSample) -> bool:
    return column.is_numeric and says(column, _ADDS_UP)


def is_running_total(column: ColumnSample, series: SampleSeries) -> bool:
    present = np.isfinite(column.numbers[series.rows])
    own = SampleSeries(series.rows[present], series.customer[present], series.wall[present])
    steps, apart = own.steps(column.numbers[own.rows]), own.steps(own.wall)
    if own.rhythm and own.rhythm <= _DAY_COUNTER_RHYTHM:
        steps = steps[~falls_at_midnight(own.wall, column.numbers[own.rows])[np.diff(own.customer) == 0]]
    if len(steps) < 2 or np.mean(apart == 0) > 0.1 or np.mean(steps < 0) > 0.05 or np.mean(steps > 0) < 0.05:
        return False
    # Anything may rise a few times in a row, and a row number always does.
    return says(column, _METER) or (len(steps) >= 50 and len(np.unique(steps)) > 3 and bool(np.mean(steps < 0) < 0.01))


def metrics_of(
    columns: list[ColumnSample], series: SampleSeries, *, readings: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Metrics, and the derived columns that they need."""
    numeric = measures(columns)
    common = [each for each in numeric if each.everywhere]
    metrics = {} if readings and common else {"rows": "count(*)"}
    money = [each for each in numeric if says(each, _MONEY) and (each.everywhere or _stand_in(each, common))]
    quantity, price = ([each for each in common if says(each, vocabulary)] for vocabulary in (_QUANTITY, _PRICE))
    if money and not readings:
        best = min(money, key=lambda each: (says(each, _SECOND_BEST), not each.everywhere))
        if best.everywhere:
            return metrics | _by_unit("sum", best, columns), {}
        name = "amount" if not any(each.name.lower() == "amount" for each in columns) else "amount_or_stand_in"
        return metrics | {"amount": f"sum({name})"}, {name: f"coalesce({in_sql(best.name)}, {_stand_in(best, common)})"}
    if quantity and price and not readings:
        return metrics | {"amount": f"sum({in_sql(quantity[0].name)} * {in_sql(price[0].name)})"}, {}
    if not readings:  # an event's whole numbers are codes as often as not
        common = [each for each in common if says(each, f"{_ADDS_UP} {_MEASURED}") or np.nansum(each.numbers % 1)]
    for each in sorted(common, key=lambda each: not says(each, _ADDS_UP))[:_MOST]:
        metrics |= _by_unit("sum" if says(each, _ADDS_UP) else "avg", each, columns)
    return metrics, {}


def _stand_in(column: ColumnSample, common: list[ColumnSample]) -> str | None:
    """For a column that some files lack: one of a like name that all have, and that mostly has the same values."""
    for name in get_close_matches(column.name, [each.name for each in common]):
        other, present = next(each for each in common if each.name == name), np.isfinite(column.numbers)
        if np.mean(column.numbers[present] == other.numbers[present]) > 0.9:
            return in_sql(name)
    return None


def metric_name(text: str) -> str:
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).lower()).strip("_") or "value"


def _by_unit(function: str, column: ColumnSample, columns: list[ColumnSample]) -> dict[str, str]:
    """kWh and m³, or dollars and yen, must not be added to each other."""
    name, value = metric_name(column.name), in_sql(column.name)
    units = [each for each in columns if each.everywhere and words(each.name) - {"code"} <= set(_UNIT.split())]
    unit = next((each for each in units if says(each, _UNIT) and each.distinct > 1 and not each.is_numeric), None)
    if unit is None:
        return {name: f"{function}({value})"}
    counts = sorted(pc.value_counts(unit.texts.drop_null()).to_pylist(), key=lambda each: -each["counts"])
    texts = {each["values"]: each["values"].replace("\\", "\\\\").replace("'", "\\'") for each in counts[:_MOST]}
    return {
        f"{name}_{metric_name(shown)}": f"{function}({value}) FILTER (WHERE {in_sql(unit.name)} = '{text}')"
        for shown, text in texts.items()
    }


def breakdowns(columns: list[ColumnSample], series: SampleSeries) -> tuple[list[str], list[str]]:
    """Dimensions, and columns with too many values to watch, which can still explain."""
    rows = len(series.rows)
    texts = [each for each in columns if each.everywhere and each.kind in {layout.TEXT, layout.BOOLEAN}]
    texts = [each for each in texts if each.filled > 0.5 and 1 < each.distinct <= max(rows / _ROWS_A_VALUE, 2)]
    # A name is easier to read than its code, and one that never changes for a customer has no mix.
    texts.sort(key=lambda each: (np.mean(series.steps(each.codes[series.rows]) != 0) < 0.01, is_id(each)))
    dimensions: list[ColumnSample] = []
    explaining: list[ColumnSample] = []
    for each in texts:
        if any(_says_the_same(each, other) for other in dimensions + explaining):
            continue
        if each.distinct <= _DIMENSION_VALUES:
            dimensions.append(each)
        elif each.distinct <= _EXPLAINING_VALUES and not is_id(each):
            explaining.append(each)
    return [each.name for each in dimensions[:_MOST]], [each.name for each in explaining[:1]]


def _says_the_same(one: ColumnSample, other: ColumnSample) -> bool:
    pairs = len(np.unique(one.codes * (other.distinct + 2) + other.codes))
    return pairs <= 1.2 * min(one.distinct, other.distinct) + 1 and one.distinct > 2


def bucket_of(series: SampleSeries, *, meters: bool) -> str:
    dates = (series.wall // DAY).astype("datetime64[D]")
    period = period_of_dates(each.tolist() for each in np.split(dates, np.flatnonzero(np.diff(series.customer)) + 1))
    if period != "day" or not (series.wall % DAY).any():
        return {"day": "1d", "week": "1w", "month": "1mo"}[period]
    apart = series.steps(series.wall)
    if rhythm := series.rhythm or (meters and apart.any() and np.median(apart[apart > 0])):
        return next((f"{hours}h" for hours in (1, 2, 3, 4, 6, 8, 12) if rhythm <= 1.1 * hours * HOUR), "1d")
    # Hours are worth watching only if the usual customer is active in a good share of them.
    hours = series.wall // HOUR
    starts_an_hour = (np.diff(hours, prepend=-1) != 0) | (np.diff(series.customer, prepend=-1) != 0)
    active = np.bincount(series.customer[starts_an_hour])
    covered = min(np.ptp(hours) + 1, 24 * len(np.unique(hours // 24)))
    return "1h" if np.median(active[active > 0]) >= covered * _BUSY_HOURS / 24 else "1d"


def closed_weekdays(series: SampleSeries) -> list[str]:
    days = np.bincount((np.unique(series.wall // DAY) + 3) % 7, minlength=7)  # 1970 began on a Thursday
    if (days >= _ENOUGH_WEEKS).sum() < 5:
        return []
    return [name for name, count in zip(get_args(Weekday), days, strict=True) if not count]
