"""The schema of every table of an anomaly pipeline. Supervised tables take their columns from the data."""

import pyarrow as pa

INSTANT = pa.timestamp("us", "UTC")
_TEXT, _NUMBER, _COUNT, _DAY = pa.string(), pa.float64(), pa.int64(), pa.date32()


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items())


# Only buckets that have rows. `events` counts those rows, and is null where the metric could not be computed, because
# their files are gone. For `sum(x)` and `avg(x)`, `log_size` is the mean of
# ln(abs(x)) over the rows where x is not 0: the typical size of an event, which one huge event barely moves.
HISTORY = _schema(customer=_TEXT, metric=_TEXT, time=INSTANT, actual=_NUMBER, day=_DAY, events=_COUNT, log_size=_NUMBER)
# The same buckets, split by each of `dimensions` and `explain_by`. `actuals` has the metrics in the file's order.
BREAKDOWN = _schema(
    customer=_TEXT, day=_DAY, time=INSTANT, dimension=_TEXT, value=_TEXT, events=_COUNT, actuals=pa.list_(_NUMBER)
)
# Rows delivered, before `source.where`; `events` are those that it kept.
ACTIVITY = _schema(customer=_TEXT, day=_DAY, rows=_COUNT, events=_COUNT)
# The rows of a bucket that `history` does not count: those that `source.where` left out, or else unreadable ones.
DROPPED = _schema(customer=_TEXT, day=_DAY, time=INSTANT, unreadable=pa.bool_(), rows=_COUNT)
# Buckets that start from `start` to `end` are unknown, because the data is damaged or has not come. Null is open.
UNKNOWN = _schema(customer=_TEXT, day=_DAY, start=INSTANT, end=INSTANT, reason=_TEXT)
# What one source file held of one customer's day. It outlives the file, so that later files can be weighed against it.
# `file`, `name` and `feed` are the keys of offkilter.history.origins, and `digest` is of the rows' values.
# A span that is not `counted` is not in `history`: it could not be told whether its rows replace others.
SPANS = _schema(
    customer=_TEXT,
    day=_DAY,
    file=_COUNT,
    name=_COUNT,
    feed=_COUNT,
    first=INSTANT,
    last=INSTANT,
    rows=_COUNT,
    rejected=_COUNT,
    digest=_COUNT,
    counted=pa.bool_(),
)
# With `source.id`: a hash of each customer and id, the file that has it, and when that file was written.
IDS = _schema(customer=_TEXT, day=_DAY, file=_COUNT, modified=_NUMBER, id=_COUNT)
# The ids that are published with zeros after a point, as in 6100.0.
SPELLINGS = _schema(customer=_TEXT)
REJECTED = _schema(file=_TEXT, customer=_TEXT, reason=_TEXT, row=_TEXT)
PROFILES = _schema(customer=_TEXT, name=_TEXT, timezone=_TEXT, holidays=_TEXT, owner=_TEXT, end_date=_DAY)

SCORES = _schema(
    customer=_TEXT,
    metric=_TEXT,
    time=INSTANT,
    actual=_NUMBER,
    expected=_NUMBER,
    low=_NUMBER,
    high=_NUMBER,
    surprise=_NUMBER,
    day=_DAY,
)
CUSTOMERS = _schema(customer=_TEXT, day=_DAY, status=_TEXT, reason=_TEXT, surprise=_NUMBER)
INCIDENTS = _schema(
    id=_TEXT,
    parent=_TEXT,
    customer=_TEXT,
    day=_DAY,
    start=INSTANT,
    end=INSTANT,
    metric=_TEXT,
    kind=_TEXT,
    actual=_NUMBER,
    expected=_NUMBER,
    surprise=_NUMBER,
    description=_TEXT,
    drivers=_TEXT,
)
# `booster` is LightGBM's own text format. `params`, `importance` (feature: share) and `state` are JSON.
MODELS = _schema(
    customer=_TEXT,
    metric=_TEXT,
    type=_TEXT,
    params=_TEXT,
    trained_through=_DAY,
    holdout_loss=_NUMBER,
    baseline_loss=_NUMBER,
    reason=_TEXT,
    importance=_TEXT,
    booster=_TEXT,
    state=_TEXT,
)
EVALUATION = _schema(metric=_TEXT, value=_NUMBER)
RUNS = _schema(run=_TEXT, day=_DAY, stage=_TEXT, status=_TEXT, seconds=_NUMBER, finished=INSTANT)
# The verdict that stands for each incident: real, false_alarm, new_normal or mute (through `until`).
VERDICTS = _schema(
    incident=_TEXT,
    customer=_TEXT,
    metric=_TEXT,
    start=INSTANT,
    end=INSTANT,
    verdict=_TEXT,
    until=_DAY,
    user=_TEXT,
    at=INSTANT,
)

SCHEMAS = {
    "history": HISTORY,
    "breakdown": BREAKDOWN,
    "activity": ACTIVITY,
    "dropped": DROPPED,
    "unknown": UNKNOWN,
    "spans": SPANS,
    "ids": IDS,
    "spellings": SPELLINGS,
    "rejected": REJECTED,
    "profiles": PROFILES,
    "scores": SCORES,
    "customers": CUSTOMERS,
    "incidents": INCIDENTS,
    "models": MODELS,
    "evaluation": EVALUATION,
    "runs": RUNS,
}
# Stored for the stages' own use, and left out of what `export`, `query` and `read` give.
PRIVATE_COLUMNS = {
    "history": ["day", "events", "log_size"],
    "scores": ["day"],
    "models": ["booster", "state"],
    "features": ["_label", "_draw"],
    "validation": ["_label", "_draw"],
    "fold_models": ["booster", "state"],
}
