"""A feed is a series of files, such as one system's daily exports. When one stops, its customers are unknown."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, timedelta

import pyarrow.compute as pc

from offkilter.series.history.damage import WHOLE_DAY, DataFault, StoredHistory, named
from offkilter.series.tables import SPANS
from offkilter.sources.origins import feed_key, feed_pattern
from offkilter.store.manifest import SourceFile
from offkilter.store.parts import scan_parts

_ENDED_AFTER = 21  # days. From then on, a feed's customers are judged on the rows that still come.
_WEEKS = 3  # in a row that a regular feed has had rows on a weekday
_TELLING_ROWS = 10  # a feed with fewer a day may skip a day by chance


def missing_feeds(
    stored: StoredHistory,
    days: Collection[date],
    files: Sequence[SourceFile],
    unreadable: Collection[str],
    earlier: Sequence[SourceFile],
) -> Iterator[DataFault]:
    """`files` are there now, `unreadable` ones are empty or damaged, and `earlier` ones were there the run before."""
    judged = [day for day in sorted(days) if day in stored.days and not stored.pipeline.calendar.is_closed(day)]
    rows = _rows_by_feed(stored, {day - timedelta(back) for day in judged for back in range(_ENDED_AFTER + 7 * _WEEKS)})
    alive = {feed_key(file.uri) for file in files if file.days}
    broken = {feed_key(uri) for uri in (*unreadable, *(file.uri for file in files if not file.rows))}
    names = {feed_key(uri): feed_pattern(uri) for uri in (*unreadable, *(file.uri for file in (*earlier, *files)))}
    for day in judged:
        absent = {feed: usual for feed, by_day in rows.items() if (usual := _usual_days(by_day, day))}
        if not absent:
            continue
        spans = stored.read("spans", {day, *(each for usual in absent.values() for each in usual)})
        today = spans[spans["day"] == day]
        for feed, usual in absent.items():
            before = spans[spans["day"].isin(usual)]
            customers = set(before["customer"][before["feed"] == feed])
            # The feed that took over may have shared its last days, as daily files do with a first export of history.
            older = before["feed"][before["day"] == min(usual)]
            is_renamed = today["customer"][~today["feed"].isin(older)].isin(customers).any()
            # A file of one customer alone is missing when that customer is silent.
            if not is_renamed and (len(customers) > 1 or feed in broken or feed not in alive):
                yield DataFault(
                    day,
                    [(customer, WHOLE_DAY) for customer in sorted(customers)],
                    "The files that usually have its rows have not come.",
                    f"{names.get(feed, 'A series of files that the source used to have')} has no rows for {day}, "
                    f"unlike the other files. That day is unknown for {named(customers)}, until the rows come.",
                )


def _rows_by_feed(stored: StoredHistory, days: Collection[date]) -> Mapping[int, Mapping[date, int]]:
    rows: dict[int, Counter[date]] = defaultdict(Counter)
    known_feed, columns = pc.field("feed") != 0, ["feed", "day", "rows"]
    for spans in scan_parts(stored.store, stored.tables["spans"], SPANS, days=days, where=known_feed, columns=columns):
        for each in spans.group_by(["feed", "day"]).aggregate([("rows", "sum")]).to_pylist():
            rows[each["feed"]][each["day"]] += each["rows_sum"]
    return rows


def _usual_days(rows: Mapping[date, int], day: date) -> list[date]:
    """The days which show that the feed was due on `day`. None if it came, or was not due."""
    if day in rows:
        return []
    weeks = (day - timedelta(weeks=back) for back in range(1, _ENDED_AFTER // 7 + 1))
    latest = next((each for each in weeks if each in rows), None)
    if latest is None:
        return []
    usual = [latest - timedelta(weeks=back) for back in range(_WEEKS)]
    typical = min(rows.get(each, 0) for each in usual)
    # Daily totals have one row for each customer, every day.
    is_daily = all(latest - timedelta(days=back) in rows for back in range(7 * (_WEEKS - 1)))
    return usual if typical >= _TELLING_ROWS or (typical and is_daily) else []
