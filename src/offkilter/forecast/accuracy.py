"""How good forecasts turned out: MASE, WAPE, bias and coverage, from sums that add up across tasks and files."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.series.batch import Row
from offkilter.store.tables import EVALUATION

_FORECAST = ("customer", "metric", "origin")


def error_sums(rows: pa.Table, levels: Sequence[float], by: Sequence[str] = ()) -> pa.Table:
    """For each group of the rows of `forecasts` that have an actual.

    The sums of several tables add up, provided that no customer's forecast from one origin is split between them.
    """
    rows = rows.filter(pc.field("actual").is_valid())
    actual, keys = rows["actual"], list(dict.fromkeys([*by, *_FORECAST]))
    error = pc.subtract(rows["expected"], actual)
    terms = {"buckets": pc.is_valid(actual), "error": error, "miss": pc.abs(error), "size": pc.abs(actual)}
    for level in levels:
        low, high = rows[f"low_{level:g}"], rows[f"high_{level:g}"]
        covered = pc.and_(pc.less_equal(low, actual), pc.less_equal(actual, high))
        terms |= {f"covered_{level:g}": covered, f"bounded_{level:g}": pc.is_valid(covered)}
    scaled = {
        "scaled_miss": pc.divide(terms["miss"], rows["scale"]),
        "naive_scaled_miss": pc.divide(pc.abs(pc.subtract(rows["naive"], actual)), rows["scale"]),
    }
    columns = {key: rows[key] for key in keys} | {name: term.cast(pa.float64()) for name, term in terms.items()}
    how = [(name, "sum") for name in terms] + [(name, "mean") for name in scaled]
    each = pa.table(columns | scaled).group_by(keys, use_threads=False).aggregate(how)
    sums = {key: each[key] for key in by} | {name: each[f"{name}_{function}"] for name, function in how}
    return added([pa.table(sums | {"scaled": pc.is_valid(sums["scaled_miss"]).cast(pa.float64())})], by)


def added(sums: Iterable[pa.Table], by: Sequence[str] = ()) -> pa.Table:
    """One or more results of `error_sums` as one, which may have fewer keys."""
    table = pa.concat_tables(sums)
    names = [field.name for field in table.schema if pa.types.is_floating(field.type)]
    zero_if_none = pc.ScalarAggregateOptions(min_count=0)
    totals = table.group_by(list(by), use_threads=False).aggregate([(name, "sum", zero_if_none) for name in names])
    return pa.table({key: totals[key] for key in by} | {name: totals[f"{name}_sum"] for name in names})


def figures(sums: Iterable[pa.Table], by: Sequence[str] = ()) -> list[Row]:
    """For each group, in order: its keys, `buckets`, `mase`, `wape`, `bias`, each `coverage_NN` and `naive_mase`.

    MASE is the mean, over the forecasts that have a scale, of their mean absolute error over that scale. WAPE and bias
    are shares of the actuals' absolute sum, and a positive bias is a forecast that was too high. None is undefined.
    """
    totals = added(sums, by)
    levels = [name.removeprefix("covered_") for name in totals.column_names if name.startswith("covered_")]
    ratios = {"mase": ("scaled_miss", "scaled"), "wape": ("miss", "size"), "bias": ("error", "size")}
    ratios |= {f"coverage_{level}": (f"covered_{level}", f"bounded_{level}") for level in levels}
    ratios |= {"naive_mase": ("naive_scaled_miss", "scaled")}
    return [
        {key: row[key] for key in by}
        | {"buckets": int(row["buckets"])}
        | {name: row[top] / row[bottom] if row[bottom] else None for name, (top, bottom) in ratios.items()}
        for row in sorted(totals.to_pylist(), key=lambda row: [row[key] for key in by])
        if row["buckets"]
    ]


def accuracy(rows: pa.Table, levels: Sequence[float], by: Sequence[str] = ()) -> list[Row]:
    """The `figures` of rows of `forecasts`. Empty while none has an actual."""
    return figures([error_sums(rows, levels, by)], by)


def evaluation_table(sums: Sequence[pa.Table]) -> pa.Table:
    """From sums by metric. With several metrics, each one's figures follow the overall ones, as in `sales.mase`."""
    if not (metrics := figures(sums, ["metric"])):
        return EVALUATION.empty_table()
    [values] = figures(sums)
    for name in ("wape", "bias"):  # metrics have units of their own, so their errors can not be added
        defined = [row[name] for row in metrics if row[name] is not None]
        values[name] = fmean(defined) if defined else None
    for row in metrics if len(metrics) > 1 else ():
        values |= {f"{row['metric']}.{name}": value for name, value in row.items() if name != "metric"}
    rows = [{"metric": name, "value": value} for name, value in values.items() if value is not None]
    return pa.Table.from_pylist(rows, EVALUATION)
