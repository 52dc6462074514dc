"""The source's rows, under the customers' published ids and on their own clocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from offkilter.series.config import SeriesPipeline
from offkilter.series.profiles import own_zones
from offkilter.series.tables import PROFILES
from offkilter.spellings import ZEROS, plain_id
from offkilter.store.manifest import SourceFile
from offkilter_spark.series.buckets import with_buckets
from offkilter_spark.sources.scan import is_one_of, keyed_rows
from offkilter_spark.transfer import as_frame

PLACED = "_customer IS NOT NULL AND _time IS NOT NULL"
USABLE = "_customer IS NOT NULL AND _rejected IS NULL"


@dataclass(frozen=True)
class CustomerRows:
    spark: SparkSession
    pipeline: SeriesPipeline
    given_profiles: pa.Table
    forgotten: tuple[str, ...]
    spellings: dict[str, str]

    def spelt(self, customer: str) -> str:
        return self.spellings.get(plain := plain_id(customer), plain)

    @cached_property
    def profiles(self) -> pa.Table:
        rows = {self.spelt(row["customer"]): row for row in self.given_profiles.to_pylist()}
        return pa.Table.from_pylist([row | {"customer": customer} for customer, row in rows.items()], PROFILES)

    @cached_property
    def zones(self) -> dict[str, str]:
        return own_zones(self.profiles, self.pipeline.source.timezone)

    def zone_of(self, customer: str) -> str:
        return self.zones.get(customer, self.pipeline.source.timezone)

    def keyed(self, files: Sequence[SourceFile], **how: bool) -> DataFrame:
        """`_as_typed` is the customer as the file has it."""
        rows = keyed_rows(self.spark, self.pipeline, files, **how)
        typed, customer = F.col("_as_typed"), F.col("_customer")
        rows = rows.withColumn("_as_typed", customer)
        if self.pipeline.source.customer:
            plain = F.when(typed.contains(".0"), F.regexp_replace(typed, ZEROS, "$1")).otherwise(typed)
            rows = rows.withColumn("_customer", plain)
        if self.forgotten:
            is_forgotten = is_one_of("_as_typed", self.forgotten) | is_one_of("_customer", self.forgotten)
            rows = rows.where(customer.isNull() | ~is_forgotten)
        if self.spellings:
            known = pa.table({"_customer": list(self.spellings), "_spelt": list(self.spellings.values())})
            rows = rows.join(F.broadcast(as_frame(self.spark, known)), "_customer", "left")
            rows = rows.withColumn("_customer", F.coalesce("_spelt", customer)).drop("_spelt")
        return rows

    def dated(self, rows: DataFrame) -> DataFrame:
        return with_buckets(self.spark, rows, self.pipeline, self.zones)
