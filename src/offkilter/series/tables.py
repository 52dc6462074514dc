"""The tables that `features` keeps for a pipeline of series."""

import pyarrow as pa

from offkilter.series.covariates.tables import COVARIATE_TABLES
from offkilter.store.manifest import Snapshot
from offkilter.store.tables import (
    COUNT,
    DAY,
    INSTANT,
    NUMBER,
    TEXT,
    TableSpec,
    schema_of,
)

# Only buckets that have rows. `events` counts those rows, and is null where the metric could not be computed, because
# their files are gone. For `sum(x)` and `avg(x)`, `log_size` is the mean of
# ln(abs(x)) over the rows where x is not 0: the typical size of an event, which one huge event barely moves.
# `highest` and `lowest` are the largest and smallest x, in the metric's own units. They are null where any part of the
# bucket is unknown, or was stored without them.
OF_SIZES = ("log_size", "highest", "lowest")
HISTORY = schema_of(
    customer=TEXT, metric=TEXT, time=INSTANT, actual=NUMBER, day=DAY, events=COUNT, **dict.fromkeys(OF_SIZES, NUMBER)
)
# The same buckets, split by each of `dimensions` and `explain_by`. `actuals` has the metrics in the file's order.
BREAKDOWN = schema_of(
    customer=TEXT, day=DAY, time=INSTANT, dimension=TEXT, value=TEXT, events=COUNT, actuals=pa.list_(NUMBER)
)
# Rows delivered, before `source.where`; `events` are those that it kept.
ACTIVITY = schema_of(customer=TEXT, day=DAY, rows=COUNT, events=COUNT)
# The rows of a bucket that `history` does not count: those that `source.where` left out, or else unreadable ones.
DROPPED = schema_of(customer=TEXT, day=DAY, time=INSTANT, unreadable=pa.bool_(), rows=COUNT)
# Buckets that start from `start` to `end` are unknown, because the data is damaged or has not come. Null is open.
UNKNOWN = schema_of(customer=TEXT, day=DAY, start=INSTANT, end=INSTANT, reason=TEXT)
# What one source file held of one customer's day. It outlives the file, so that later files can be weighed against it.
# `file`, `name` and `feed` are the keys of offkilter.sources.origins, and `digest` is of the rows' values.
# A span that is not `counted` is not in `history`: it could not be told whether its rows replace others.
SPANS = schema_of(
    customer=TEXT,
    day=DAY,
    file=COUNT,
    name=COUNT,
    feed=COUNT,
    first=INSTANT,
    last=INSTANT,
    rows=COUNT,
    rejected=COUNT,
    digest=COUNT,
    counted=pa.bool_(),
)
# With `source.id`: a hash of each customer and id, the file that has it, and when that file was written.
IDS = schema_of(customer=TEXT, day=DAY, file=COUNT, modified=NUMBER, id=COUNT)
# The ids that are published with zeros after a point, as in 6100.0.
SPELLINGS = schema_of(customer=TEXT)
REJECTED = schema_of(file=TEXT, customer=TEXT, reason=TEXT, row=TEXT)
PROFILES = schema_of(customer=TEXT, name=TEXT, timezone=TEXT, holidays=TEXT, owner=TEXT, end_date=DAY)
# What a covariate, a holiday or the time of year did to the forecast of a day, week or month that starts at `time`.
# `expected` is the forecast's sum over its buckets, or their mean for a metric that does not add up, and `amount` is
# that less what it would be without the `cause`. `day` is the day that was scored, or the forecast's origin.
CONTRIBUTIONS = schema_of(customer=TEXT, metric=TEXT, day=DAY, time=INSTANT, cause=TEXT, expected=NUMBER, amount=NUMBER)

# With weeks or months, `history` and `breakdown` have a row for each, whose `day` is its last. These keep the days.
DAILY_TABLES = {"history": "daily_history", "breakdown": "daily_breakdown"}
# Those that hold days of the source.
HISTORY_TABLES = {
    "history": TableSpec(HISTORY, order=("customer", "metric", "time"), private=("day", "events", *OF_SIZES)),
    "breakdown": TableSpec(BREAKDOWN, listed=False),
    "daily_history": TableSpec(HISTORY, listed=False),
    "daily_breakdown": TableSpec(BREAKDOWN, listed=False),
    "activity": TableSpec(ACTIVITY, listed=False),
    "dropped": TableSpec(DROPPED, listed=False),
    "unknown": TableSpec(UNKNOWN, listed=False),
    "spans": TableSpec(SPANS, listed=False),
    "ids": TableSpec(IDS, listed=False),
}
SERIES_TABLES = {
    **HISTORY_TABLES,
    **COVARIATE_TABLES,
    "contributions": TableSpec(CONTRIBUTIONS, order=("customer", "metric", "day", "time", "cause")),
    "rejected": TableSpec(REJECTED, order=("file", "reason", "row"), remade=True),
    "spellings": TableSpec(SPELLINGS, listed=False, remade=True),
    "profiles": TableSpec(PROFILES, listed=False, remade=True),
}


def result_tables(stored: Snapshot) -> list[str]:
    """The other tables that hold days: those that follow from scoring."""
    by_day = (name for name, parts in stored.tables.items() if any(part.days for part in parts))
    return [name for name in by_day if name not in HISTORY_TABLES | COVARIATE_TABLES]
