"""Reads each file by the route that suits it, into one typed DataFrame."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from offkilter.config import Pipeline
from offkilter.files import is_s3
from offkilter.sources.files.content import plain_name
from offkilter.sources.files.meters.use import Rule
from offkilter.sources.files.parsing.rows import RowParser
from offkilter.sources.files.schema import layout
from offkilter.sources.files.schema.layout import Layout, TableLayout
from offkilter.store.manifest import SourceFile
from offkilter_spark.sources.arrow_route import read_with_arrow
from offkilter_spark.sources.derived import finished, keyed
from offkilter_spark.sources.parquet_route import read_with_spark, scan_key, spark_reads_s3
from offkilter_spark.sources.sql import by_index, column, quoted

_SPARK_TYPES = dict.fromkeys((layout.TEXT, layout.CODE, layout.NUMERAL), "string")
_SPARK_TYPES |= {layout.NUMBER: "double", layout.WHOLE: "bigint", layout.TIME: "timestamp"}
_MAX_SCANS = 16  # Parquet files of rarer schemas go through Arrow, so that the plan stays small


def keyed_rows(
    spark: SparkSession,
    pipeline: Pipeline,
    files: Sequence[SourceFile],
    *,
    positions: bool = False,
    mark_damage: bool = False,
) -> DataFrame:
    """Every row that the files hold, copies too. `_digest` is a hash of its values, other than the customer."""
    layouts = [Layout.of(file.layout) for file in files]
    recipe = RowParser.of(pipeline, layouts[0].kinds)
    columns = [f"{quoted(name)} {_SPARK_TYPES.get(kind, kind)}" for name, kind in recipe.kinds.items()]
    columns += ["_index int", "_file string", "_rejected string", "_row string", "_excusable boolean"]
    schema = spark.createDataFrame([], ",".join(columns + ["_position bigint"] * positions)).schema

    reachable = not is_s3(files[0].uri) or spark_reads_s3(spark)
    groups: dict[str | None, list[tuple[int, SourceFile, TableLayout]]] = defaultdict(list)
    for index, (file, each) in enumerate(zip(files, layouts, strict=True)):
        for table in each.tables:
            groups[scan_key(file, table, recipe) if reachable else None].append((index, file, table))
    others = groups.pop(None, [])
    scans = sorted(groups.values(), key=len, reverse=True)
    others += [table for group in scans[_MAX_SCANS:] for table in group]
    frames = [read_with_spark(spark, group, recipe, schema) for group in scans[:_MAX_SCANS]]
    if others or not frames:
        frames.append(read_with_arrow(spark, others, recipe, schema, mark_damage))

    names = by_index([plain_name(file.uri) for file in files])
    rows = reduce(DataFrame.union, frames).withColumn("_file", F.coalesce("_file", names))
    return keyed(rows.withColumn("_digest", _digest(recipe)), pipeline, recipe)


def finished_rows(rows: DataFrame, pipeline: Pipeline, files: Sequence[SourceFile]) -> DataFrame:
    """`rows` are the keyed rows of `files` that count."""
    settled, size = Layout.of(files[0].layout), sum(file.size for file in files)
    recipe, rule = RowParser.of(pipeline, settled.kinds), Rule.of(pipeline, settled.rhythm)
    return finished(rows.drop("_digest"), pipeline, recipe, rule, size)


def _digest(recipe: RowParser) -> Column:
    values = []
    for name in sorted(recipe.kinds.keys() - {recipe.customer}, key=str.lower):
        kind, value = recipe.kinds[name], column(name)
        values.append(F.lit(0))  # a hash passes over nulls, which would let a value move to the next column
        if kind == layout.WHOLE:  # a later file may turn the column into one of doubles
            values += [value.cast("double"), F.when(~value.between(-(2**53), 2**53), value)]
        else:
            values.append(F.to_json(value) if "<" in kind else value)
    return F.xxhash64(F.lit(0), *values)
