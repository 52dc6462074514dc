"""Metric suggestion: a source's metrics and dimensions."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import get_args

import numpy as np
import pyarrow.compute as pc

from offkilter.config.ready import Weekday
from offkilter.sources import layout
from offkilter.sources.meters.restarts import falls_at_midnight
from offkilter.sources.parsing.dates import DAY, HOUR
from offkilter.sources.suggest.roles import is_id, says, says_only, words
from offkilter.sources.suggest.sample import ColumnSample
from offkilter.sql.parsing import is_plain_name

_MONEY = "amount amt total revenue sales spend cost net gross paid charge betrag umsatz bedrag montant importe"
_QUANTITY = "quantity qty units menge anzahl"
_PRICE = "price preis prix"
_ADDS_UP = f"{_MONEY} {_QUANTITY} volume kwh wh litres liters usage use consumption verbrauch count bytes requests"
_MEASURED = "value delay duration latency seconds ms minutes size weight distance temperature score rate"
_COUNTED = (
    "count counts cnt visitors visits customers orders transactions clicks views pageviews impressions conversions"
    " calls errors sessions logins signups tickets passengers pedestrians people vehicles trips rides footfall hits"
)
_NEVER_ADDED = "cpu mem memory percent pct ratio avg mean average median"  # not even as "CPU usage"
_GAUGE = (  # these add up to nothing, even in whole numbers
    f"{_MEASURED} {_PRICE} {_NEVER_ADDED} temp temperatures humidity pressure speed level levels occupancy"
    " disk load voltage current power wind depth length queue age max min status"
    " active concurrent stock inventory balance rank rating index ph co rpm utilization utilisation time"
)
MEASURE_WORDS = f"{_ADDS_UP} {_COUNTED} {_GAUGE} rain rainfall precipitation profit margin returns refunds"
_LABELS = "label labels anomaly anomalous outlier is target class ground truth"
LABEL = "looks like labels of known incidents, which are no measure"
_SECOND_BEST = "original foreign tax vat fee discount"
_METER = "reading meter cumulative counter register odometer stand zählerstand meterstand"
_NOT_A_MEASURE = "year month day hour minute week weekday quarter lat lon lng latitude longitude index unnamed row"
_UNIT = "unit uom eenheid einheit unité currency"
_MOST = 3  # metrics of single columns, and dimensions: each one more takes a share of the false-alarm budget
DIMENSION_VALUES, _EXPLAINING_VALUES = 200, 20_000
_ROWS_A_VALUE = 5
_DAY_COUNTER_RHYTHM = 4 * HOUR  # with fewer readings, an ordinary figure may well rise all day, every day
_LOOKED_AT = 200  # customers, for their own spacing
_NEAR = 0.25  # of the spacing, by which a reading may be early or late
_ON_TIME = 0.45  # the share of steps that must be near the spacing. Of random events, under 0.2 are.
_ENOUGH_WEEKS = 8  # to take a weekday that has no rows for a closed one


@dataclass(frozen=True)
class Suggested:
    metrics: dict[str, str]
    derived: dict[str, str] = field(default_factory=dict)  # the columns that they need
    unknown: frozenset[str] = frozenset()  # the sums for which a bucket with no reading is not zero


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
        if not repeats and np.mean(np.abs(moving - usual) <= 0.1 * usual) > 0.8:
            return usual
        looked_at = min(len(np.unique(self.customer)), _LOOKED_AT)
        return float(np.quantile(self.spacings, 0.5, method="higher")) if len(self.spacings) > 0.7 * looked_at else None

    @cached_property
    def spacings(self) -> list[float]:
        """Of those of the first customers that have one of their own."""
        times = np.split(self.wall, np.flatnonzero(np.diff(self.customer))[:_LOOKED_AT] + 1)[:_LOOKED_AT]
        return [spacing for each in times if (spacing := _spacing(np.diff(each)))]


def share_near(steps: np.ndarray, spacing: float) -> float:
    return float(np.mean(np.abs(steps - spacing) <= _NEAR * spacing))


def _spacing(steps: np.ndarray) -> float | None:
    """Up to an hour, through jitter and gaps. Events whose times are rounded look alike, but they coincide."""
    if len(steps) < 20 or np.mean(steps == 0) > 0.05:
        return None
    usual = max(np.quantile(steps, [0.5, 0.25], method="lower"), key=lambda each: share_near(steps, each))
    return float(usual) if 0 < usual <= 1.1 * HOUR and share_near(steps, usual) >= _ON_TIME else None


def in_sql(name: str) -> str:
    return name if is_plain_name(name) else "`" + name.replace("`", "``") + "`"


def measures(columns: list[ColumnSample]) -> list[ColumnSample]:
    numeric = [each for each in columns if each.is_numeric and not is_id(each) and each.filled > 0]
    return [each for each in numeric if not is_calendar_part(each) and not is_label(each)]


def is_calendar_part(column: ColumnSample) -> bool:
    """Or a coordinate, or a row's number."""
    return says_only(column.name, _NOT_A_MEASURE)


def is_flag(column: ColumnSample) -> bool:
    numbers = column.numbers[np.isfinite(column.numbers)] if column.is_numeric else np.zeros(0)
    return column.kind == layout.BOOLEAN or bool(len(numbers) and np.isin(numbers, (0, 1)).all())


def is_label(column: ColumnSample) -> bool:
    return says_only(column.name, _LABELS) and is_flag(column)


def _could_be_counts(column: ColumnSample) -> bool:
    numbers = column.numbers[np.isfinite(column.numbers)]
    return bool(len(numbers) and (numbers >= 0).all() and not (numbers % 1).any())


def is_count(column: ColumnSample, data_names: Collection[str] = ()) -> bool:
    """For readings. A plain `value` is a count only if `data_names`, such as the files', all say so."""
    if not _could_be_counts(column):
        return False
    if says_only(column.name, "value"):
        return bool(data_names) and all(words(name) & {"count", "counts"} for name in data_names)
    if says(column, _GAUGE):
        return says(column, "count counts") and not says(column, _NEVER_ADDED)
    # Things are counted in the plural, and a count comes near zero in quiet hours.
    is_plural = any(re.search(r"..[^su]s$", word) for word in words(column.name))
    low, high = np.nanquantile(column.numbers, [0.05, 0.95])
    return says(column, _COUNTED) or (column.distinct > 2 and bool(is_plural or low <= 0.1 * high))


def cells_add_up(cells: ColumnSample, said: set[str]) -> bool:
    """For a table with a column for each customer. `said` are the words that its name and all its headings have."""
    if said & set(f"{_ADDS_UP} {_COUNTED}".split()):
        return True
    return _could_be_counts(cells) and said.isdisjoint(_GAUGE.split())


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


def metrics_of(columns: list[ColumnSample], series: SampleSeries, data_names: Collection[str]) -> Suggested:
    readings = series.rhythm is not None
    numeric = measures(columns)
    common = [each for each in numeric if each.everywhere]
    metrics = {} if readings and common else {"rows": "count(*)"}
    money = [each for each in numeric if says(each, _MONEY) and (each.everywhere or _stand_in(each, common))]
    quantity, price = ([each for each in common if says(each, vocabulary)] for vocabulary in (_QUANTITY, _PRICE))
    if money and not readings:
        best = min(money, key=lambda each: (says(each, _SECOND_BEST), not each.everywhere))
        if best.everywhere:
            return Suggested(metrics | _by_unit("sum", best, columns))
        name = "amount" if not any(each.name.lower() == "amount" for each in columns) else "amount_or_stand_in"
        derived = {name: f"coalesce({in_sql(best.name)}, {_stand_in(best, common)})"}
        return Suggested(metrics | {"amount": f"sum({name})"}, derived)
    if quantity and price and not readings:
        return Suggested(metrics | {"amount": f"sum({in_sql(quantity[0].name)} * {in_sql(price[0].name)})"})
    if not readings:  # an event's whole numbers are codes as often as not
        common = [each for each in common if says(each, f"{_ADDS_UP} {_MEASURED}") or np.nansum(each.numbers % 1)]
    common = [each for each in common if says(each, f"{_ADDS_UP} {_COUNTED}") or not is_flag(each)] or common
    unknown: set[str] = set()
    for each in sorted(common, key=lambda each: not says(each, _ADDS_UP))[:_MOST]:
        adds_up = (says(each, _ADDS_UP) and not says(each, _NEVER_ADDED)) or (readings and is_count(each, data_names))
        own = _by_unit("sum" if adds_up else "avg", each, columns)
        metrics |= own
        if readings and adds_up and not _omits_zeros(each):
            unknown |= set(own)
    return Suggested(metrics, unknown=frozenset(unknown))


def _omits_zeros(column: ColumnSample) -> bool:
    """A shop that has no row sold nothing, but a sensor that has no reading did not count zero."""
    is_tally = says(column, "count requests bytes") and bool(column.numbers.all())
    return column.filled == 1 and (is_tally or says(column, f"{_MONEY} {_QUANTITY}"))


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
    texts = [each for each in texts if not follows_the_date(each, series)]
    # A name is easier to read than its code, and one that never changes for a customer has no mix.
    texts.sort(key=lambda each: (np.mean(series.steps(each.codes[series.rows]) != 0) < 0.01, is_id(each)))
    dimensions: list[ColumnSample] = []
    explaining: list[ColumnSample] = []
    for each in texts:
        if any(_says_the_same(each, other) for other in dimensions + explaining):
            continue
        if each.distinct <= DIMENSION_VALUES:
            dimensions.append(each)
        elif each.distinct <= _EXPLAINING_VALUES and not is_id(each):
            explaining.append(each)
    return [each.name for each in dimensions[:_MOST]], [each.name for each in explaining[:1]]


def follows_the_date(column: ColumnSample, series: SampleSeries) -> bool:
    """As a partition's month does. It changes at most once a day, at the midnight of some zone."""
    order = np.argsort(series.wall, kind="stable")
    days = series.wall[order] // DAY
    changed_on = days[1:][np.diff(column.codes[series.rows[order]]) != 0]
    has_many_a_day = len(days) > _ROWS_A_VALUE * len(np.unique(days))
    return has_many_a_day and 0 < len(changed_on) == len(np.unique(changed_on))


def _says_the_same(one: ColumnSample, other: ColumnSample) -> bool:
    pairs = len(np.unique(one.codes * (other.distinct + 2) + other.codes))
    return pairs <= 1.2 * min(one.distinct, other.distinct) + 1 and one.distinct > 2


def closed_weekdays(series: SampleSeries) -> list[str]:
    days = np.bincount((np.unique(series.wall // DAY) + 3) % 7, minlength=7)  # 1970 began on a Thursday
    if (days >= _ENOUGH_WEEKS).sum() < 5:
        return []
    return [name for name, count in zip(get_args(Weekday), days, strict=True) if not count]
