"""The source's rows as one typed DataFrame."""

from collections.abc import Callable, Sequence
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from offkilter.config import Pipeline
from offkilter.store.manifest import SourceFile
from offkilter_spark.sources.copies import find_copies, without_copies
from offkilter_spark.sources.derived import finished_rows
from offkilter_spark.sources.scan import keyed_rows
from offkilter_spark.sources.sql import checked_sql, column, quoted

__all__ = ["checked_sql", "column", "quoted", "read_source"]


def read_source(
    spark: SparkSession,
    pipeline: Pipeline,
    files: Sequence[SourceFile],
    *,
    positions: bool = False,
    on_notice: Callable[[str], object] = lambda notice: None,
) -> DataFrame:
    """The rows of inspected files. A row that two files both hold comes once, and `on_notice` is told.
    A row's values do not depend on the other files, except that a meter needs `context_days` around it.

    Beside the user's columns there are:
    `_customer`, `_time` and, with `source.id`, `_id`;
    `_file` (as `customer: _file` names it) and `_index` (its file's position in `files`);
    `_rejected` (why the row is unreadable, or null) and `_row` (a rejected row's text);
    `_kept` (it is readable, passes `source.where`, and a meter's use is known);
    `_copy` (only with buckets: no file has this row, which spreads the use of a meter's later one);
    `_position` (its number in its file, from 1), if `positions` are asked for.
    """
    copies = find_copies(partial(keyed_rows, spark, pipeline), pipeline, files)
    for notice in copies.notices:
        on_notice(notice)
    rows = keyed_rows(spark, pipeline, files, positions=positions)
    return finished_rows(without_copies(rows, files, copies), pipeline, files)
