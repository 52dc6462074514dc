"""Turns meters' running totals into use. docs/sources.md states the rule.

A day's use depends only on the readings within a few days of it, so a daily run need not read them all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config import Pipeline
from offkilter.sources.layout import Layout, Rhythm
from offkilter.sources.meters.glitches import corrected_steps, is_suspect
from offkilter.sources.meters.restarts import without_restarts
from offkilter.sources.parsing.dates import DAY, HOUR, MINUTE
from offkilter.sources.parsing.times import mask, to_utc, to_wall
from offkilter.store.manifest import SourceFile

_DAYS_AROUND = {"frequent": 1, "daily": 3, "occasional": 731}
_LATE = 1.5  # times the meter's rhythm: nearer to two intervals than to one, so a reading is missing
_NEIGHBOURS = 5  # intervals on either side that give the rhythm
_NEGLIGIBLE = 1 / 8  # of a bucket: a gap this short may lie on either side of a boundary
_METER = 1 << 20  # more days than any two readings are apart
_DIGITS = 9  # 522.94 - 522.14 is 0.8, not 0.8000000000000682
_MICRO = timedelta(microseconds=1)


@dataclass(frozen=True)
class MeterRule:
    zone: str
    bucket: int | None  # microseconds, as are all times here
    max_gap: float | None  # None: by each meter's rhythm
    days: int  # on either side of a reading's day, that it is judged by

    @classmethod
    def of(cls, pipeline: Pipeline, rhythm: Rhythm) -> Self:
        source, bucket = pipeline.source, getattr(pipeline, "bucket", None)
        given = source.cumulative and source.cumulative.max_gap
        # A meter that is read by hand has no rhythm to miss.
        max_gap = given // _MICRO if given else math.inf if rhythm == "occasional" else None
        days = math.ceil(given / timedelta(days=1)) if given else _DAYS_AROUND[rhythm]
        return cls(source.timezone, bucket // _MICRO if bucket else None, max_gap, days)

    @property
    def reach(self) -> int:
        """Use may be spread `days` back from a reading that is itself judged by those `days` ahead."""
        return 2 * self.days


def use_from_readings(rows: pa.Table, columns: Sequence[str], rule: MeterRule) -> pa.Table:
    """`rows` hold whole meters, in any order. A row whose use is unknown is not `_kept`.

    Use that spans several buckets is spread over them, in copies of its row that `_copy` marks.
    """
    usable = mask(rows["_kept"].combine_chunks()) & mask(rows["_customer"].combine_chunks().is_valid())
    meter = rows["_customer"].combine_chunks().dictionary_encode().indices.fill_null(0).to_numpy().astype(np.int64)
    time = rows["_time"].combine_chunks().cast(pa.int64()).fill_null(0).to_numpy()
    if rule.bucket:
        time = _on_the_minute(time, rule.zone)
    uses, copies = {}, []
    for name in columns:
        totals = rows[name].cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy()
        picked = np.flatnonzero(usable & np.isfinite(totals))
        picked = picked[np.lexsort((totals[picked], time[picked], meter[picked]))]
        use, spread, earlier = _use(meter[picked], time[picked], totals[picked], rule)
        uses[name] = np.full(len(rows), np.nan)
        uses[name][picked] = use
        shares = {each: use[spread] if each == name else np.full(len(spread), np.nan) for each in columns}
        copies.append(_with_use(rows.take(picked[spread]), shares, earlier, copy=True))
    return pa.concat_tables([_with_use(rows, uses, time), *copies])


def _with_use(rows: pa.Table, uses: dict[str, np.ndarray], time: np.ndarray, *, copy: bool = False) -> pa.Table:
    moved = pc.if_else(rows["_time"].is_valid(), pa.array(time).cast(rows["_time"].type), None)
    known = pa.array(np.any([np.isfinite(use) for use in uses.values()], axis=0))
    changed = {name: pa.array(use, from_pandas=True) for name, use in uses.items()} | {"_kept": known, "_time": moved}
    changed["_copy"] = pa.repeat(copy, len(rows))
    return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})


def _on_the_minute(time: np.ndarray, zone: str) -> np.ndarray:
    """Else readings at 00:59:58 and 02:00:01 would leave one hour with none, and another with two."""
    rounded = (time + MINUTE // 2) // MINUTE * MINUTE
    early = np.flatnonzero(rounded > time)
    moved = time.copy()
    moved[early] = np.where(to_wall(rounded[early], zone) % DAY == 0, time[early], rounded[early])
    return moved


def _use(meter: np.ndarray, time: np.ndarray, totals: np.ndarray, rule: MeterRule) -> tuple[np.ndarray, ...]:
    """Each reading's use; and for the copies that spread it, whose they are and their times."""
    none = np.zeros(0, np.int64)
    if not len(time):
        return np.zeros(0), none, none
    wall = to_wall(time, rule.zone)
    day = meter * _METER + wall // DAY
    follows = np.diff(day, prepend=day[0] - _METER) <= rule.days
    elapsed = np.where(follows, np.diff(time, prepend=0), np.nan)
    rhythm = _rhythm(elapsed, day, rule)
    use = np.round(_steps(day, time, wall, totals, rule.days), _DIGITS)
    bucket = rule.bucket or 0
    known = elapsed <= (np.fmax(_LATE * rhythm, _NEGLIGIBLE * bucket) if rule.max_gap is None else rule.max_gap)
    if not bucket:
        return np.where(known, use, np.nan), none, none
    same_bucket = follows & (np.diff(wall // bucket, prepend=0) == 0)
    use[~(known | same_bucket)] = np.nan
    use[_in_partial_bucket(np.isnan(use), same_bucket, wall, elapsed, rhythm, bucket)] = np.nan
    # Use over a long interval is shared evenly between the buckets, or the readings, that it stands for.
    unit = np.fmin(rhythm, bucket).astype(np.int64)
    long = np.flatnonzero(np.isfinite(use) & ~same_bucket & (elapsed > _LATE * np.maximum(unit, _NEGLIGIBLE * bucket)))
    unit = np.maximum(unit[long], MINUTE)
    clock, clock_before = (np.where(unit > HOUR, wall[rows], time[rows]) for rows in (long, long - 1))
    shares = np.maximum(clock // unit - clock_before // unit, 1)
    use[long] /= shares
    whose = np.repeat(np.arange(len(long)), shares - 1)
    earlier = clock[whose] - (np.arange(len(whose)) - np.searchsorted(whose, whose) + 1) * unit[whose]
    return use, long[whose], np.where(unit[whose] > HOUR, to_utc(earlier, rule.zone), earlier)


def _steps(day: np.ndarray, time: np.ndarray, wall: np.ndarray, totals: np.ndarray, around: int) -> np.ndarray:
    steps = np.diff(totals, prepend=np.nan)
    suspect = day[1:][(np.diff(day) < _METER // 2) & is_suspect(totals[:-1], steps[1:])]
    days = np.unique(day)
    near = np.searchsorted(suspect, days + around, "right") > np.searchsorted(suspect, days - around)
    for each in days[near]:
        start, first, end, stop = np.searchsorted(day, [each - around, each, each + 1, each + around + 1])
        running, unseen = without_restarts(wall[start:stop], totals[start:stop])
        found = np.where(unseen, np.nan, corrected_steps(time[start:stop], running))
        steps[first:end] = found[first - start : end - start]
    return steps


def _rhythm(elapsed: np.ndarray, day: np.ndarray, rule: MeterRule) -> np.ndarray:
    """The median of the intervals around each reading."""
    padded = np.pad(np.where(elapsed > 0, elapsed, np.nan), _NEIGHBOURS + 1, constant_values=np.nan)
    days, count = np.pad(day, _NEIGHBOURS + 1, "edge"), len(day)
    around = np.empty((count, 2 * _NEIGHBOURS + 1))
    for shift in range(1, 2 * _NEIGHBOURS + 2):
        opened, closed = days[shift - 1 : shift - 1 + count], days[shift : shift + count]
        in_sight = (opened >= day - rule.days) & (closed <= day + rule.days)
        around[:, shift - 1] = np.where(in_sight, padded[shift : shift + count], np.nan)
    around.sort(axis=1)
    median = around[np.arange(count), np.maximum(np.isfinite(around).sum(axis=1) - 1, 0) // 2]
    return np.where(np.isnan(median), rule.bucket or DAY, median)


def _in_partial_bucket(
    unknown: np.ndarray, same_bucket: np.ndarray, wall: np.ndarray, elapsed: np.ndarray, rhythm: np.ndarray, bucket: int
) -> np.ndarray:
    """A bucket that lacks some of its readings' use would look like a drop."""
    offset = wall % bucket
    before = np.where(np.isnan(elapsed), offset, np.fmin(elapsed, offset + rhythm))
    breaks_off = np.append(unknown[1:] & ~same_bucket[1:], True)
    lost = np.where(unknown, before, 0) + np.where(breaks_off, np.maximum(bucket - offset - rhythm, 0), 0)
    number = np.cumsum(~same_bucket)
    return (np.bincount(number, lost)[number] > _NEGLIGIBLE * bucket) & (_LATE * rhythm < bucket)


def context_days(pipeline: Pipeline, files: Sequence[SourceFile] = ()) -> int:
    """How many days away a row can affect other rows, or depend on them. `files` are any of the inspected ones."""
    if not pipeline.source.cumulative:
        return 0
    return MeterRule.of(pipeline, Layout.of(files[0].layout).rhythm if files else "daily").reach
