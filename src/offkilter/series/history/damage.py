"""Customers whose rows are damaged are unknown, not silent. Each share is judged by day and customer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from offkilter.buckets import last_bucket_end
from offkilter.plurals import counted
from offkilter.series.config import SeriesPipeline
from offkilter.series.tables import SERIES_TABLES
from offkilter.sources.origins import feed_key
from offkilter.store import Store
from offkilter.store.manifest import DayTotals, Part, SourceFile
from offkilter.store.parts import read_parts

Interval = tuple[datetime | None, datetime | None]  # of buckets' starts; None is open
WHOLE_DAY: Interval = (None, None)
_BUCKET_SHARE, _DAY_SHARE = 0.1, 0.05  # a smaller loss of rows is within any series' noise
_NOTICED_ROWS = 3  # a stray bad row is counted in the summary, and is no notice
_USUAL_WEEKS, _USUAL_DAYS = 6, 28
_SIGMAS = 2  # a shortfall of this many Poisson standard deviations is more than chance


@dataclass(frozen=True)
class DataFault:
    day: date
    unknown: Sequence[tuple[str, Interval]]  # by customer
    reason: str  # for the `customers` table, so it names no file
    notice: str | None


@dataclass(frozen=True)
class StoredHistory:
    """History as this run leaves it."""

    pipeline: SeriesPipeline
    store: Store
    tables: Mapping[str, tuple[Part, ...]]
    days: Mapping[date, DayTotals]

    def read(self, name: str, days: Collection[date], where: pc.Expression | None = None) -> pd.DataFrame:
        return read_parts(self.store, self.tables[name], SERIES_TABLES[name].schema, days=days, where=where).to_pandas()

    def shortfalls(self, day: date) -> pd.DataFrame:
        """By customer: its `usual` rows, how many are `lacking`, and whether it `is_short` by more than chance."""
        earlier = [each for back in range(1, _USUAL_WEEKS + 1) if (each := day - timedelta(weeks=back)) in self.days]
        if len(earlier) < 2:
            earlier = [each for back in range(1, 8) if (each := day - timedelta(days=back)) in self.days]
        rows = self.read("activity", [day, *earlier]).pivot(index="customer", columns="day", values="rows")
        rows = rows.reindex(columns=[day, *earlier]).fillna(0)
        usual = rows[earlier].median(axis=1).fillna(0)
        lacking = usual - rows[day]
        return pd.DataFrame({"usual": usual, "lacking": lacking, "is_short": _is_short(lacking, usual)})


def _is_short(lacking: pd.Series, usual: pd.Series) -> pd.Series:
    return (lacking > _SIGMAS * np.sqrt(usual)) | ((usual > 0) & (lacking == usual))


def _matters(bad: pd.Series, rows: pd.Series, share: float) -> pd.Series:
    return bad >= np.minimum(share * rows, np.sqrt(rows))


def unreadable_rows(stored: StoredHistory, days: Collection[date]) -> Iterator[DataFault]:
    """Rows that have a customer and a time, and some other value that can not be read."""
    bad = stored.read("dropped", days, pc.field("unreadable"))
    if bad.empty:
        return
    keys, theirs = ["customer", "day"], pc.field("customer").isin(list(set(bad["customer"])))
    history = stored.read("history", set(bad["day"]), theirs)
    good = history.groupby([*keys, "time"])["events"].max()
    bad = bad.join(good, [*keys, "time"]).fillna({"events": 0})
    bad["is_spoilt"] = _matters(bad["rows"], bad["rows"] + bad["events"], _BUCKET_SHARE)
    totals = bad.assign(spread=bad["rows"].where(~bad["is_spoilt"], 0)).groupby(keys)[["rows", "spread"]].sum()
    totals["all"] = totals["rows"].add(good.groupby(keys).sum().reindex(totals.index), fill_value=0)
    is_spread = totals["spread"] >= np.maximum(_DAY_SHARE * totals["all"], np.sqrt(totals["all"]))
    totals["is_whole"] = is_spread | (2 * totals["rows"] >= totals["all"])
    is_noticed = totals["is_whole"] | (totals["rows"] >= np.maximum(_DAY_SHARE * totals["all"], _NOTICED_ROWS))
    totals["is_noticed"] = is_noticed
    for day, today in totals.reset_index().groupby("day"):
        whole = set(today["customer"][today["is_whole"]])
        buckets = bad[(bad["day"] == day) & bad["is_spoilt"] & ~bad["customer"].isin(whole)]
        unknown = [(customer, WHOLE_DAY) for customer in sorted(whole)]
        unknown += [
            (customer, (time, time)) for customer, time in zip(buckets["customer"], buckets["time"], strict=True)
        ]
        noticed, notice = today[today["is_noticed"]], None
        if len(noticed):
            notice = (
                f"On {day}, {noticed['rows'].sum():,} of the {int(noticed['all'].sum()):,} rows of "
                f"{named(noticed['customer'])} are unreadable (see the table rejected). "
                "Their hours are unknown until the rows are corrected."
            )
        yield DataFault(day, unknown, "Too many of its rows are unreadable.", notice)


def unassigned_rows(stored: StoredHistory, days: Collection[date]) -> Iterator[DataFault]:
    """More rows than usual lack a customer or a time. They may be those of anyone who has too few."""
    for day in sorted(days):
        count = stored.days[day].unassigned if day in stored.days else 0
        earlier = (stored.days.get(day - timedelta(days=back)) for back in range(1, _USUAL_DAYS + 1))
        usual = [each.unassigned for each in earlier if each] if count else []
        if not usual:
            continue
        low, middle, high = np.quantile(usual, [0.25, 0.5, 0.75])
        if count <= high + 3 * (high - low):  # Tukey's outer fence
            continue
        excess, found = count - middle, stored.shortfalls(day)
        # A stray row excuses no outage, and no customer who has a row every other day.
        unknown = (
            found["is_short"] & (found["lacking"] <= 2 * excess) & (excess >= min(_NOTICED_ROWS, found["usual"].max()))
        )
        others, rest = found[~unknown], excess - found["lacking"][unknown].sum()
        is_spread = rest >= max(_DAY_SHARE * others["usual"].sum(), _SIGMAS * np.sqrt(others["usual"].sum()))
        if is_spread and 2 * others["lacking"].clip(lower=0).sum() >= rest:
            unknown[:] = True
        if unknown.any():
            yield DataFault(
                day,
                [(customer, WHOLE_DAY) for customer in found.index[unknown]],
                "Rows without a customer or a time may be its own.",
                f"On {day}, {counted(count, 'row')} came without a customer or a time, where {middle:,.0f} is usual. "
                f"They may belong to {named(found.index[unknown])}, whose day is unknown until they are corrected.",
            )


def cut_files(stored: StoredHistory, days: Collection[date], files: Sequence[SourceFile]) -> Iterator[DataFault]:
    """A file that is cut short lacks its last hours if it is in order of time, and else some or all customers."""
    zone, bucket = stored.pipeline.source.timezone, stored.pipeline.bucket
    for file in files:
        if not (file.truncated and file.last and (day := file.days[-1]) in days):
            continue
        week = [day - timedelta(days=back) for back in range(8)]
        spans = stored.read("spans", week)
        own = spans["customer"][spans["feed"] == feed_key(file.uri)]
        # A file whose name is like no other's is taken to be the usual one.
        customers = own if spans["day"][own.index].nunique() > 1 else spans["customer"]
        frozen = spans["customer"][(spans["day"] == day) & ~spans["counted"]]
        found = stored.shortfalls(day).reindex(sorted(set(customers) - set(frozen))).dropna()
        unknown = [(customer, WHOLE_DAY) for customer in found.index[found["is_short"].astype(bool)]]
        if found["lacking"].sum() > _SIGMAS * np.sqrt(found["usual"].sum()):
            unknown = [(customer, WHOLE_DAY) for customer in found.index[found["lacking"] > 0]]
            tail = (last_bucket_end(file.last, zone, bucket), None)
            unknown += [(customer, tail) for customer in found.index[found["lacking"] <= 0]]
        if unknown:
            yield DataFault(
                day,
                unknown,
                "Its file is cut short.",
                f"{file.uri} is cut short, in the middle of a row. Until it is whole, {day} is unknown, in whole or "
                f"in part, for {named([customer for customer, _ in unknown])}.",
            )


def left_out_rows(stored: StoredHistory, days: Collection[date]) -> Iterator[DataFault]:
    """Where new rows could not be counted, the hours after the counted ones are unknown. Another notice says so."""
    zone, bucket = stored.pipeline.source.timezone, stored.pipeline.bucket
    for day, spans in stored.read("spans", days).groupby("day"):
        counted_to, left_to = (
            spans[spans["counted"] == each].groupby("customer")["last"].max() for each in (True, False)
        )
        ends = counted_to.reindex(left_to.index)
        behind = ends[left_to > ends + 2 * min(bucket, timedelta(hours=1))]
        # A day that only seems to end early was whole when it was read.
        if len(behind) and left_to.max() > counted_to.max() + timedelta(hours=1):
            unknown = [(customer, (last_bucket_end(last, zone, bucket), None)) for customer, last in behind.items()]
            yield DataFault(day, unknown, "Its latest rows could not be counted.", None)


def named(customers: Collection[str]) -> str:
    first = min(customers)
    return f'"{first}"' if len(customers) == 1 else f'{len(customers):,} customers, such as "{first}"'
