"""A value on which a user's SQL fails, as in a cast or an overflow, costs its row and not the run."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.sources.needs import RowParser, columns_in
from offkilter.sql.aggregates import divides, row_expressions
from offkilter_spark.sources.sql import checked_sql, column

_OUTCOME = {"_rejected", "_row", "_kept"}


def reject_failing_rows(rows: DataFrame, pipeline: Pipeline, parser: RowParser, derived: Collection[str]) -> DataFrame:
    """Tries the metrics and the columns that are not yet `derived`, so that every rejection is known from the start."""
    source, kept, metrics = pipeline.source, F.col("_kept"), _of_metrics(pipeline)
    later = {name: sql for name, sql in source.columns.items() if name not in derived}
    if not later and not metrics:
        return rows
    saved = {name: f"_given_{index}" for index, name in enumerate(rows.columns) if name not in _OUTCOME}
    shown = [saved.get(name, name) for name in parser.kinds]
    totals = source.cumulative.columns if source.cumulative else []
    tried = rows.withColumns({copy: column(name) for name, copy in saved.items()} | dict.fromkeys(totals, F.lit(0.0)))
    of_use = {name.lower() for name in totals}
    for name, sql in later.items():
        key, wanted = f"source.columns.{name}", kept
        if columns_in(sql) & of_use:  # the use is not known yet, and a failure will only leave this column null
            of_use, wanted = of_use | {name.lower()}, kept & succeeds(key, sql)
        else:
            tried = rejecting(tried, key, sql, kept, shown)
        tried = with_derived(tried, name, sql, wanted)
    for key, sql in metrics:
        with suppress(OffkilterError):  # the whole metric is checked later, with a better message
            tried = rejecting(tried, key, sql, kept, shown)
    return tried.select(*(column(saved.get(name, name)).alias(name) for name in rows.columns))


def succeeds(key: str, sql: str) -> Column:
    """Spark has no TRY(), but try_to_binary gives null for any error in its argument, which is never null itself."""
    attempt = checked_sql(key, lambda: F.size(F.array(F.expr(sql))))  # computes it, and is quick to write as text
    return F.try_to_binary(attempt.cast("string"), F.lit("utf-8")).isNotNull()


def with_derived(rows: DataFrame, name: str, sql: str, wanted: Column) -> DataFrame:
    return checked_sql(f"source.columns.{name}", lambda: rows.withColumn(name, F.when(wanted, F.expr(sql))))


def _of_metrics(pipeline: Pipeline) -> list[tuple[str, str]]:
    metrics = {key: sql for key, sql in pipeline.expressions().items() if key.startswith("metrics.")}
    if any(map(divides, metrics.values())):  # then all are aggregated in the mode in which a failure gives null
        return []
    return [(key, each) for key, sql in metrics.items() for each in row_expressions(sql, pipeline.source.columns)]


def rejecting(
    rows: DataFrame, key: str, sql: str, wanted: Column, shown: Iterable[str], *, excusable: bool = False
) -> DataFrame:
    """Rejects the `wanted` rows on which `sql` fails, with their `shown` columns as the row's text."""
    # Spark moves no filter past the partition's id. If it did, the plan would double with each expression.
    fails = F.when(wanted & (F.spark_partition_id() >= 0), ~succeeds(key, sql)).otherwise(False)
    rows, failed = checked_sql(key, lambda: rows.withColumn("_failed", fails)), F.col("_failed")
    cells = (F.coalesce(column(name).cast("string"), F.lit("")) for name in shown)
    reason = f"{key}: its SQL failed on a value, as a cast or a division by zero can"
    changed = {
        "_rejected": F.coalesce("_rejected", F.when(failed, reason)),
        "_row": F.coalesce("_row", F.when(failed, F.concat_ws(",", *cells))),
        "_kept": F.col("_kept") & ~failed,
        "_excusable": F.when(failed, excusable).otherwise(F.col("_excusable")),
    }
    return rows.withColumns({name: each for name, each in changed.items() if name in rows.columns}).drop("_failed")
