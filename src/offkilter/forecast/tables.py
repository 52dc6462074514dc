"""The tables of a forecast pipeline."""

from collections.abc import Sequence

import pyarrow as pa

from offkilter.series.tables import SERIES_TABLES
from offkilter.store.tables import (
    COMMON_TABLES,
    COUNT,
    DAY,
    EVALUATION,
    INSTANT,
    MODELS,
    NUMBER,
    TEXT,
    TableSpec,
    schema_of,
)

CUSTOMERS = schema_of(customer=TEXT, day=DAY, status=TEXT, reason=TEXT)


def forecasts_schema(levels: Sequence[float]) -> pa.Schema:
    """`day` repeats `origin`, since the store replaces rows by it. `ahead` counts buckets from the origin, from 1.

    `naive` is the seasonal naive forecast, and `scale` its mean absolute error before the origin: the S of MASE.
    Read with this schema, an origin that was published with other levels has nulls for these.
    """
    bounds = {f"{side}_{level:g}": NUMBER for level in levels for side in ("low", "high")}
    keys = {"customer": TEXT, "metric": TEXT, "origin": DAY, "time": INSTANT}
    return schema_of(**keys, expected=NUMBER, **bounds, actual=NUMBER, day=DAY, ahead=COUNT, naive=NUMBER, scale=NUMBER)


TABLES = {
    **SERIES_TABLES,
    # `definition` is a digest of what the metric meant at the origin. Its actuals must mean the same.
    "forecasts": TableSpec(order=("customer", "metric", "origin", "time"), private=("day", "definition")),
    "customers": TableSpec(CUSTOMERS, order=("day", "customer")),
    # Its files also hold each model's `error_sums` on held-out origins.
    "models": TableSpec(MODELS, order=("customer", "metric"), private=("booster", "state")),
    "evaluation": TableSpec(EVALUATION),
    **COMMON_TABLES,
}
