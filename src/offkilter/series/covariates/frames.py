"""Covariates from a DataFrame, for code that builds a batch without Spark."""

import pandas as pd
import pyarrow as pa

from offkilter.series.covariates.tables import VALUES
from offkilter.series.covariates.values import NONE, CovariateColumn, CovariateValues

_KEYS = ["customer", "day", "time", "end"]


def from_frames(*frames: pd.DataFrame, zero: tuple[str, ...] = ()) -> CovariateValues:
    """Each frame has `customer`, `day` or both, and a column for each covariate.

    Values within a day also have `time` and `end`, in UTC. The covariates in `zero` are 0 where they have no row.
    """
    columns, pieces = [], [VALUES.empty_table()]
    for frame in frames:
        keys = {key: pa.array(frame[key]) for key in _KEYS if key in frame}
        for name in frame.columns.drop(list(keys)):
            is_text = not pd.api.types.is_numeric_dtype(frame[name])
            levels = [NONE] * (name in zero) + list(frame[name].value_counts().index) if is_text else []
            columns.append(CovariateColumn(name, levels, name in zero, "day" in keys, "customer" not in keys))
            given = keys | {"name": pa.repeat(name, len(frame)), "text" if is_text else "value": pa.array(frame[name])}
            cells = [given.get(each.name, pa.nulls(len(frame))).cast(each.type) for each in VALUES]
            pieces.append(pa.table(cells, VALUES))
    return CovariateValues(tuple(columns), pa.concat_tables(pieces))
