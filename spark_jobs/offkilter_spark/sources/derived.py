"""Applies the pipeline file to typed rows: derived columns, the customer and the time, the filter, and meters."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, NumericType, StringType, TimestampNTZType, TimestampType

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.sources.layout import Layout
from offkilter.sources.meters.use import MeterRule
from offkilter.sources.needs import RowParser, columns_in, inputs_of
from offkilter.sources.parsing.dates import FIRST_DAY, LAST_DAY
from offkilter.spellings import float_text_sql
from offkilter.store.manifest import SourceFile
from offkilter_spark.sources.failures import reject_failing_rows, rejecting, succeeds, with_derived
from offkilter_spark.sources.meter_use import with_use
from offkilter_spark.sources.sql import checked_sql, column, quoted


def keyed(rows: DataFrame, pipeline: Pipeline, parser: RowParser) -> DataFrame:
    """What follows from each row alone, and says whose it is, when it happened and whether it is kept."""
    source, first = pipeline.source, _derived_first(pipeline, parser)
    sound, excusable = F.col("_rejected").isNull(), parser.filtered is not None
    for name in first:  # a plain filter may still leave a row out that one of these fails on
        rows = rejecting(rows, f"source.columns.{name}", source.columns[name], sound, parser.kinds, excusable=excusable)
        rows = with_derived(rows, name, source.columns[name], sound)
    rows = _with_keys(rows, pipeline, parser)
    if source.where:
        rows = rejecting(rows, "source.where", source.where, sound | F.col("_excusable"), parser.kinds)
    return reject_failing_rows(_with_kept(rows, source.where), pipeline, parser, first)


def finished_rows(rows: DataFrame, pipeline: Pipeline, files: Sequence[SourceFile]) -> DataFrame:
    """The keyed rows of `files` that count, with their meters' use and the other derived columns."""
    source, layout, rows = pipeline.source, Layout.of(files[0].layout), rows.drop("_digest")
    first, rule = _derived_first(pipeline, RowParser.of(pipeline, layout.kinds)), MeterRule.of(pipeline, layout.rhythm)
    totals = source.cumulative.columns if source.cumulative else []
    if rule.bucket:
        rows = rows.withColumn("_copy", F.lit(False))
    if totals:
        rows = with_use(rows, totals, rule, sum(file.size for file in files))
        rows = rows.withColumn(source.time_columns[0], F.col("_time"))
    # What was derived from a meter's total is derived again from its use.
    of_use = {name.lower() for name in totals}
    fixed = inputs_of(pipeline, _keys_and_totals(pipeline))
    for name, sql in source.columns.items():
        if name not in first or (name.lower() not in fixed and columns_in(sql) & of_use):
            wanted = F.col("_kept") & succeeds(f"source.columns.{name}", sql) if totals else F.col("_kept")
            rows = with_derived(rows, name, sql, wanted)
            of_use |= {name.lower()} if columns_in(sql) & of_use else set()
    return rows


def _keys_and_totals(pipeline: Pipeline) -> set[str]:
    source = pipeline.source
    totals = source.cumulative.columns if source.cumulative else []
    return {name for name in (source.customer, source.id, *source.time_columns, *totals) if name}


def _derived_first(pipeline: Pipeline, parser: RowParser) -> list[str]:
    """The others are computed only for rows that are kept: `where: n > 0` protects `total / n`."""
    early = inputs_of(pipeline, _keys_and_totals(pipeline) | columns_in(pipeline.source.where))
    names = list(pipeline.source.columns)
    # One that replaces a file's column has to keep its place in the order.
    replacing = [index for index, name in enumerate(names) if name.lower() in early & set(map(str.lower, parser.kinds))]
    return [name for index, name in enumerate(names) if name.lower() in early or index < max(replacing, default=0)]


def _with_keys(rows: DataFrame, pipeline: Pipeline, parser: RowParser) -> DataFrame:
    source = pipeline.source
    added = {"_customer": F.lit(pipeline.name), "_time": F.lit(None).cast("timestamp")}
    if parser.customer:
        added["_customer"] = column(parser.customer)
    elif source.customer:
        added["_customer"] = added[source.customer] = _as_id(rows, source.customer)
    if source.id:
        added["_id"] = _as_id(rows, source.id)
    if parser.time:
        added["_time"] = column(parser.time[0])
    elif source.time:
        time = _derived_time(rows, source.time_columns)
        time = F.when(F.unix_seconds(time).between(FIRST_DAY * 86_400, LAST_DAY * 86_400 - 1), time)
        timeless = time.isNull() & F.col("_rejected").isNull()
        shown = F.concat_ws(",", *(F.coalesce(column(name).cast("string"), F.lit("")) for name in parser.kinds))
        added["_time"] = added[source.time_columns[0]] = time
        added["_rejected"] = F.when(timeless, f"{source.time_columns[0]}: no time").otherwise(F.col("_rejected"))
        added["_row"] = F.when(timeless, shown).otherwise(F.col("_row"))
        added["_excusable"] = F.col("_excusable") | timeless  # its own values are sound
    return rows.withColumns(added)


def _as_id(rows: DataFrame, name: str) -> Column:
    value, kind = quoted(name), rows.select(column(name)).schema[0].dataType.simpleString()
    if kind in {"float", "double"}:  # a number from SQL, such as floor(account / 10), is 12 and not 12.0
        return F.expr(float_text_sql(value))
    return F.expr(f"nullif(trim(string({value})), '')")


def _derived_time(rows: DataFrame, names: tuple[str, ...]) -> Column:
    kind = rows.select(column(names[0])).schema[0].dataType
    if not isinstance(kind, StringType | DateType | TimestampType | TimestampNTZType):
        hint = " Use timestamp_seconds() or timestamp_millis()." if isinstance(kind, NumericType) else ""
        raise OffkilterError(f'source.time: "{names[0]}" gives {kind.simpleString()}, not a date or time.{hint}')
    text = quoted(names[0])
    if len(names) == 2:
        text = f"concat(string(try_cast({text} AS date)), ' ', string({quoted(names[1])}))"
    return F.expr(f"try_cast({text} AS timestamp)")


def _with_kept(rows: DataFrame, where: str | None) -> DataFrame:
    sound = F.col("_rejected").isNull()
    if where is None:
        return rows.withColumn("_kept", sound).drop("_excusable")
    kind = checked_sql("source.where", lambda: rows.select(F.expr(where)).schema[0].dataType.simpleString())
    if kind not in {"boolean", "string", "void"}:
        raise OffkilterError(f"source.where: must be true or false for each row, but gives {kind}.")
    judged = sound | F.col("_excusable")
    passes = F.when(judged, F.coalesce(F.expr(where).cast("boolean"), F.lit(False)))
    rows = checked_sql("source.where", lambda: rows.withColumn("_kept", passes))
    # A row that the user leaves out need not be readable: an order that was never paid has no time of payment.
    excused = ~sound & F.col("_kept").eqNullSafe(False)
    return rows.where(~excused).withColumn("_kept", sound & F.col("_kept").eqNullSafe(True)).drop("_excusable")
