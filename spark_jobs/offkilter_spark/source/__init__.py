"""The source's rows as one typed DataFrame."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from offkilter.files import is_s3
from offkilter.pipeline.base import BasePipeline
from offkilter.source import layout
from offkilter.source.content import plain_name
from offkilter.source.layout import Layout, Table
from offkilter.source.meters import Rule
from offkilter.source.rows import Recipe
from offkilter.store.manifest import SourceFile
from offkilter_spark.source.arrow_route import read_with_arrow
from offkilter_spark.source.derived import finished, keyed
from offkilter_spark.source.parquet_route import read_with_spark, scan_key, spark_reads_s3
from offkilter_spark.source.sql import by_index, checked_sql, column, quoted

__all__ = ["checked_sql", "column", "quoted", "read_source"]

_SPARK_TYPES = dict.fromkeys((layout.TEXT, layout.CODE, layout.NUMERAL), "string")
_SPARK_TYPES |= {layout.NUMBER: "double", layout.WHOLE: "bigint", layout.TIME: "timestamp"}
_MAX_SCANS = 16  # Parquet files of rarer schemas go through Arrow, so that the plan stays small


def read_source(
    spark: SparkSession, pipeline: BasePipeline, files: Sequence[SourceFile], *, positions: bool = False
) -> DataFrame:
    """The rows of one or more inspected files. A row's values do not depend on which other files are read with it,
    except that a meter needs `context_days` around it.

    Beside the user's columns there are:
    `_customer`, `_time` and, with `source.id`, `_id`;
    `_file` (as `customer: _file` names it) and `_index` (its file's position in `files`);
    `_rejected` (why the row is unreadable, or null) and `_row` (a rejected row's text);
    `_kept` (it is readable, passes `source.where`, and a meter's use is known);
    `_copy` (only with buckets: no file has this row, which spreads the use of a meter's later one);
    `_position` (its number in its file, from 1), if `positions` are asked for.
    """
    layouts = [Layout.of(file.layout) for file in files]
    recipe = Recipe.of(pipeline, layouts[0].kinds)
    columns = [f"{quoted(name)} {_SPARK_TYPES.get(kind, kind)}" for name, kind in recipe.kinds.items()]
    columns += ["_index int", "_file string", "_rejected string", "_row string", "_excusable boolean"]
    schema = spark.createDataFrame([], ",".join(columns + ["_position bigint"] * positions)).schema

    reachable = not is_s3(files[0].uri) or spark_reads_s3(spark)
    groups: dict[str | None, list[tuple[int, SourceFile, Table]]] = defaultdict(list)
    for index, (file, each) in enumerate(zip(files, layouts, strict=True)):
        for table in each.tables:
            groups[scan_key(file, table, recipe) if reachable else None].append((index, file, table))
    others = groups.pop(None, [])
    scans = sorted(groups.values(), key=len, reverse=True)
    others += [table for group in scans[_MAX_SCANS:] for table in group]
    frames = [read_with_spark(spark, group, recipe, schema) for group in scans[:_MAX_SCANS]]
    if others or not frames:
        frames.append(read_with_arrow(spark, others, recipe, schema))

    names = by_index([plain_name(file.uri) for file in files])
    rows = reduce(DataFrame.union, frames).withColumn("_file", F.coalesce("_file", names))
    rows = keyed(rows, pipeline, recipe)
    return finished(rows, pipeline, recipe, Rule.of(pipeline, layouts[0].rhythm), sum(file.size for file in files))
