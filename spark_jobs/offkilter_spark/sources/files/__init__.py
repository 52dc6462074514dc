"""Reads each file by the route that suits it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame, SparkSession

from offkilter.config import Pipeline
from offkilter.files import is_s3
from offkilter.sources import layout
from offkilter.sources.layout import Layout, TableLayout
from offkilter.sources.needs import RowParser
from offkilter.store.manifest import SourceFile
from offkilter_spark.sources.files.arrow_route import read_with_arrow
from offkilter_spark.sources.files.parquet_route import read_with_spark, scan_key, spark_reaches
from offkilter_spark.sources.scan import CHECKS
from offkilter_spark.sources.sql import quoted

_SPARK_TYPES = dict.fromkeys((layout.TEXT, layout.CODE, layout.NUMERAL), "string")
_SPARK_TYPES |= {layout.NUMBER: "double", layout.WHOLE: "bigint", layout.TIME: "timestamp"}
_MAX_SCANS = 16  # Parquet files of rarer schemas go through Arrow, so that the plan stays small


def read_files(
    spark: SparkSession, pipeline: Pipeline, files: Sequence[SourceFile], *, positions: bool, mark_damage: bool
) -> DataFrame:
    """The columns in `Layout.kinds`, `_index`, and `_position` if asked for. Any source's `rows` gives these.

    One that parses values, as this does, adds the `CHECKS`, and has the customer as text and the time as an instant.
    With `mark_damage`, a row whose `_rejected` starts with DAMAGED may stand for the rest of a file.
    """
    layouts = [Layout.of(file.layout) for file in files]
    parser = RowParser.of(pipeline, layouts[0].kinds)
    columns = [f"{quoted(name)} {_SPARK_TYPES.get(kind, kind)}" for name, kind in parser.kinds.items()]
    columns += ["_index int", *(f"{name} {kind}" for name, kind in CHECKS.items())]
    schema = spark.createDataFrame([], ",".join(columns + ["_position bigint"] * positions)).schema
    groups: dict[str | None, list[tuple[int, SourceFile, TableLayout]]] = defaultdict(list)
    for index, (file, each) in enumerate(zip(files, layouts, strict=True)):
        for table in each.tables:
            groups[scan_key(file, table, parser)].append((index, file, table))
    others = groups.pop(None, [])
    scans = sorted(groups.values(), key=len, reverse=True)
    most = 0 if scans and is_s3(uri := scans[0][0][1].uri) and not spark_reaches(spark, uri) else _MAX_SCANS
    others += [table for group in scans[most:] for table in group]
    frames = [read_with_spark(spark, group, parser, schema) for group in scans[:most]]
    if others or not frames:
        frames.append(read_with_arrow(spark, others, parser, schema, mark_damage))
    return reduce(DataFrame.union, frames)
