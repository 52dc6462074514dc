"""The tables of an anomaly pipeline."""

from offkilter.series.tables import SERIES_TABLES
from offkilter.store.tables import (
    COMMON_TABLES,
    DAY,
    EVALUATION,
    INSTANT,
    MODELS,
    NUMBER,
    TEXT,
    TableSpec,
    schema_of,
)

SCORES = schema_of(
    customer=TEXT,
    metric=TEXT,
    time=INSTANT,
    actual=NUMBER,
    expected=NUMBER,
    low=NUMBER,
    high=NUMBER,
    surprise=NUMBER,
    day=DAY,
)
CUSTOMERS = schema_of(customer=TEXT, day=DAY, status=TEXT, reason=TEXT, surprise=NUMBER)
# The `reason` of a scored customer for whom silence from the detector means little.
# Health and the summary find stored rows by these words, so they must not change.
INCOMPLETE = "Many of its usual values are missing, so only the rest were checked."
TOO_WIDE = "Its range is too wide: neither a fall to 0 nor three times its usual would raise an incident."
INCIDENTS = schema_of(
    id=TEXT,
    parent=TEXT,
    customer=TEXT,
    day=DAY,
    start=INSTANT,
    end=INSTANT,
    metric=TEXT,
    kind=TEXT,
    actual=NUMBER,
    expected=NUMBER,
    surprise=NUMBER,
    description=TEXT,
    drivers=TEXT,
)
# The verdict that stands for each incident: real, false_alarm, new_normal or mute (through `until`).
VERDICTS = schema_of(
    incident=TEXT,
    customer=TEXT,
    metric=TEXT,
    start=INSTANT,
    end=INSTANT,
    verdict=TEXT,
    until=DAY,
    user=TEXT,
    at=INSTANT,
)

TABLES = {
    **SERIES_TABLES,
    "scores": TableSpec(SCORES, order=("customer", "metric", "time"), private=("day",)),
    "customers": TableSpec(CUSTOMERS, order=("day", "customer")),
    "incidents": TableSpec(
        INCIDENTS, order=("day", "-surprise", "id"), notes="offkilter.anomaly.incidents.verdicts:verdict_columns"
    ),
    "models": TableSpec(MODELS, order=("customer", "metric"), private=("booster", "state")),
    "evaluation": TableSpec(EVALUATION),
    **COMMON_TABLES,
}
