"""`source.id`: a customer's rows with one id are one row, and the newest file's wins, whichever day it is on."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from offkilter.errors import OffkilterError
from offkilter.run.attempt import Workspace
from offkilter.series.history.row_ids import IdMatch
from offkilter.series.tables import IDS
from offkilter.sources.connector import connector_of
from offkilter.sources.origins import file_key
from offkilter.spellings import ZEROS
from offkilter.store.manifest import Part, SourceFile
from offkilter_spark.series.reading import USABLE, CustomerRows
from offkilter_spark.sources.sql import number_by_index
from offkilter_spark.transfer import chunks, stored_frame

_IDENTIFIED = f"{USABLE} AND _id IS NOT NULL"
_TIE = 1e-6  # seconds between files that were written at one time, in the order of their names


class RowIds:
    def __init__(self, reader: CustomerRows, workspace: Workspace, files: Sequence[SourceFile]) -> None:
        self._reader, self._workspace = reader, workspace
        self._written, ties = {}, Counter[float]()
        for file in sorted(files, key=lambda file: file.uri):
            self._written[file.uri] = file.modified + _TIE * ties[file.modified]
            ties[file.modified] += 1
        # Each cell of a wide row has that row's id.
        self._key = F.xxhash64(F.regexp_replace("_id", ZEROS, "$1"), *["_time"] * bool(reader.pipeline.source.wide))

    def _modified(self, files: Sequence[SourceFile]) -> Column:
        return number_by_index([self._written[file.uri] for file in files], "double")

    def _stored(self, parts: Sequence[Part]) -> DataFrame:
        return stored_frame(self._reader.spark, self._workspace.store, parts, IDS)

    def write(self, files: Sequence[SourceFile]) -> tuple[Part, ...]:
        rows = self._reader.dated(self._reader.keyed(files).where(_IDENTIFIED))
        ids = rows.select(
            "_customer", "_day", number_by_index(list(map(file_key, files))), self._modified(files), self._key
        )
        ordered = ids.toDF(*IDS.names).repartition(F.trunc("day", "month")).sortWithinPartitions("day")
        written = ordered.mapInArrow(partial(_write_ids, self._workspace), "part string").collect()
        return tuple(Part.model_validate_json(row.part) for row in written)

    def require_unique(self, files: Sequence[SourceFile], *, as_one: bool) -> None:
        """Within each file, or in all of them `as_one`."""
        index = F.lit(0).alias("_index") if as_one else F.col("_index")

        def repeated(files: Sequence[SourceFile], test: str) -> DataFrame:
            groups = self._reader.keyed(files).where(_IDENTIFIED).groupBy(index, "_customer", "_id", self._key)
            return groups.agg(F.expr(f"{test} AS repeated")).where("repeated")

        suspects = [files[row[0]] for row in repeated(files, "count(*) > 1").select("_index").distinct().collect()]
        if not suspects:
            return
        pipeline = self._reader.pipeline
        in_full = connector_of(pipeline, suspects).with_every_column(files if as_one else suspects)
        for at, customer, value, *_ in repeated(in_full, "min(_digest) != max(_digest)").take(1):
            where = pipeline.source.address if as_one else suspects[at].uri
            raise OffkilterError(
                f'source.id: {where} has different rows with the id "{value}" for "{customer}". '
                "Name a column that identifies each row, or derive one in source.columns."
            )

    def matches(self, stored: Sequence[Part], fresh: Sequence[Part], replaced: Collection[int]) -> list[IdMatch]:
        """The ids of `replaced` files count as new too: a row that they had outdated may now prevail."""
        if not stored:
            return []
        old = self._stored(stored)
        new = self._stored(fresh).union(old.where(F.col("file").isin(*replaced))) if replaced else self._stored(fresh)
        pairs = old.alias("old").join(new.alias("new"), ["customer", "id"]).where("old.file != new.file")
        return [
            IdMatch(*row) for row in pairs.select("old.file", "old.day", "new.file", "new.day").distinct().collect()
        ]

    def newest(self, rows: DataFrame, files: Sequence[SourceFile], elsewhere: Sequence[Part]) -> DataFrame:
        """`elsewhere` has the ids of the days that are not being read."""
        identified, modified = F.expr(_IDENTIFIED), self._modified(files)
        if elsewhere:
            others = self._stored(elsewhere).toDF(*(f"_other_{name}" for name in IDS.names))
            is_same = (F.col("_customer") == F.col("_other_customer")) & (self._key == F.col("_other_id"))
            rows = rows.join(others, is_same & identified & (modified < F.col("_other_modified")), "left_anti")
        place = F.row_number().over(Window.partitionBy("_customer", self._key).orderBy(modified.desc()))
        newest = rows.where(identified).withColumn("_place", place).where("_place = 1").drop("_place")
        return newest.union(rows.where(~identified))


def _write_ids(workspace: Workspace, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for rows in chunks(batches):
        for part in workspace.write("ids", rows.cast(IDS), by_day=True):
            yield pa.record_batch({"part": [part.model_dump_json()]})
