"""The tables of a forecast pipeline."""

import pyarrow as pa

from offkilter.store.tables import COUNT, DAY, INSTANT, NUMBER, TEXT, schema_of

CUSTOMERS = schema_of(customer=TEXT, day=DAY, status=TEXT, reason=TEXT)


def forecasts_schema(levels: list[float]) -> pa.Schema:
    """`day` repeats `origin`, since the store replaces rows by it. `ahead` counts buckets from the origin, from 1.

    `naive` is the seasonal naive forecast, and `scale` its mean absolute error before the origin: the S of MASE.
    """
    bounds = {f"{side}_{level:g}": NUMBER for level in levels for side in ("low", "high")}
    keys = {"customer": TEXT, "metric": TEXT, "origin": DAY, "time": INSTANT}
    return schema_of(**keys, expected=NUMBER, **bounds, actual=NUMBER, day=DAY, ahead=COUNT, naive=NUMBER, scale=NUMBER)
