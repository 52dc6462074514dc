"""The rows of one table of covariates: what its files hold, and their sums by customer and bucket."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from offkilter.buckets import DAY
from offkilter.hashing import digest
from offkilter.series.covariates.merging import SHARED
from offkilter.series.covariates.reader import TableReader
from offkilter.series.covariates.versions import ALWAYS, GRAIN, export_ranks, step_of
from offkilter.sources.connector import connector_of
from offkilter.sources.origins import name_key
from offkilter.sources.parsing.numbers import MISSING
from offkilter.store.manifest import CovariateFiles, SourceFile
from offkilter_spark.series.reading import CustomerRows
from offkilter_spark.sources.derived import finished_rows
from offkilter_spark.sources.scan import DAMAGED
from offkilter_spark.sources.sql import column, number_by_index

_YES, _NO = ("yes", "y", "true", "ja", "oui"), ("no", "n", "false", "nein", "non")
_NUMBER = r"^-?(0|[1-9]\d{0,14})([.,]\d+)?$"  # 007 is a code
_USABLE = "_kept AND _customer IS NOT NULL"


@dataclass(frozen=True)
class Survey:
    files: list[SourceFile]  # the sound ones, with their days and counts
    clocks: tuple[tuple[int, ...], ...]
    damaged: dict[str, str]
    examples: list[str]  # of why rows were rejected


@dataclass(frozen=True)
class TableRows:
    customers: CustomerRows  # of the pipeline itself, whose clocks and buckets count
    reader: TableReader
    table: CovariateFiles
    copies: Mapping[str, str]  # of the files that the cluster can not reach

    @property
    def step(self) -> int:
        return step_of(self.table.clocks)

    @property
    def is_timed(self) -> bool:
        return self.step < DAY

    @property
    def is_averaged(self) -> bool:
        """Whether times are moved to the start of their buckets. If not, `covariates_of` does that."""
        if self.reader.table.customer is None:
            return self.is_timed and self.reader.is_own and not self.customers.zones
        return self.is_timed and (self.reader.is_own or self.step <= self.customers.pipeline.bucket.total_seconds())

    @property
    def grain(self) -> str:
        """Changes when the same files would give other rows."""
        return digest([self.step, self.customers.pipeline.bucket, self.customers.zones]) if self.is_timed else ""

    def _rows(self, files: Sequence[SourceFile], *, mark_damage: bool = False) -> DataFrame:
        """With `_value_<place>` for each covariate, and `_date`, the day of a dated value."""
        files = [file.model_copy(update={"uri": self.copies.get(file.uri, file.uri)}) for file in files]
        keys, rows = (
            self.reader.table,
            replace(self.customers, pipeline=self.reader).keyed(files, mark_damage=mark_damage),
        )
        rows = finished_rows(rows, self.reader, files)
        values = [F.lit(1) if self.table.is_list else column(name) for name in self.table.read]
        # From noon, so that the date does not hang on the JVM's own table of time zones.
        local = self._local_seconds() + DAY // 2 * self._has_dates_only(files)
        return rows.select(
            "_index",
            "_rejected",
            "_kept",
            (F.col("_customer") if keys.customer else F.lit(SHARED)).alias("_customer"),
            (F.col("_time") if keys.time else F.lit(None).cast("timestamp")).alias("_time"),
            (F.date_from_unix_date(F.floor(local / DAY).cast("int")) if keys.time else F.lit(ALWAYS)).alias("_date"),
            (F.col("_id") if self.reader.source.id else F.lit(None).cast("string")).alias("_id"),
            *(value.alias(f"_value_{place}") for place, value in enumerate(values)),
        )

    def _local_seconds(self) -> Column:
        return F.unix_seconds(F.from_utc_timestamp("_time", self.reader.source.timezone))

    def _has_dates_only(self, files: Sequence[SourceFile]) -> bool:
        return self.reader.table.time is None or connector_of(self.reader, files).dates_only(files)

    def survey(self, files: Sequence[SourceFile]) -> Survey:
        rows, usable, seconds = self._rows(files, mark_damage=True), F.expr(_USABLE), F.unix_seconds("_time")
        clockless = self._has_dates_only(files)
        rows = rows.withColumn("_day", F.col("_date")) if clockless else self.customers.dated(rows)
        clocks = [F.lit(None) if clockless else F.pmod(each, DAY) for each in (self._local_seconds(), seconds)]
        sets = [F.col("_date"), F.col("_day"), *(F.floor(each / GRAIN) * GRAIN for each in clocks)]
        totals = rows.groupBy("_index").agg(
            F.count("*").alias("rows"),
            F.count("_rejected").alias("rejected"),
            F.count(F.when(F.col("_kept") & F.col("_customer").isNull(), 1)).alias("no_customer"),
            F.min("_rejected").alias("example"),
            F.min(F.when(F.col("_rejected").startswith(DAMAGED), F.col("_rejected"))).alias("damage"),
            F.min(F.when(usable, seconds)).alias("first"),
            *(F.collect_set(F.when(usable, each)).alias(f"set_{place}") for place, each in enumerate(sets)),
        )
        found = {files[row["_index"]].uri: row for row in totals.collect()}
        damaged = {uri: row["damage"].removeprefix(DAMAGED) for uri, row in found.items() if row["damage"]}
        sound = {uri: row for uri, row in found.items() if uri not in damaged}
        seen = tuple(
            tuple(sorted({*known, *(time for row in sound.values() for time in row[name])}))
            for name, known in zip(("set_2", "set_3"), self.table.clocks or ((), ()), strict=True)
        )
        days = "set_1" if step_of(seen) < DAY else "set_0"

        def counted(file: SourceFile) -> SourceFile:
            if (row := sound.get(file.uri)) is None:
                return file
            first = None if row["first"] is None else datetime.fromtimestamp(row["first"], UTC)
            update = {name: row[name] for name in ("rows", "rejected", "no_customer")}
            return file.model_copy(update=update | {"days": tuple(sorted(row[days])), "first": first})

        examples = [f"{uri}: {row['example']}" for uri, row in sorted(sound.items()) if row["example"]]
        return Survey([counted(file) for file in files if file.uri not in damaged], seen, damaged, examples)

    def groups(self, files: Sequence[SourceFile], starts: Mapping[str, datetime], offset: int, pairs: int) -> DataFrame:
        """As `new_values` takes them, from the place `offset` on. A bucket that `starts` cuts is left out.

        `pairs` is the number of customers times the number of days.
        """
        ranks, written = zip(*export_ranks(files), strict=True)
        rows = self._rows(files).where(_USABLE)
        rows = self.customers.dated(rows) if self.is_timed else rows.withColumn("_day", F.col("_date"))
        if self.is_averaged and starts:
            since = [int(starts[file.uri].timestamp()) if file.uri in starts else -(2**62) for file in files]
            rows = rows.where(F.unix_seconds("_bucket") >= number_by_index(since))
        places, types = range(len(self.table.read)), dict(rows.dtypes)
        cells = {
            f"{part}_{offset + place}": each
            for place in places
            for part, each in _number_and_text(F.col(f"_value_{place}"), types[f"_value_{place}"]).items()
        }
        if any(ranks):
            cells = self._of_newest_file(cells, number_by_index(ranks))
        time, end = self._times()
        rows = rows.withColumns(cells | {"time": time, "end": end})
        keys: list[Column | str] = [
            F.col("_customer").alias("customer"),
            F.col("_day").alias("day"),
            "time",
            "end",
            "_index",
        ]
        numbers = {offset + place: f"number_{offset + place}" for place in places}
        keys += [f"text_{place}" for place in numbers]
        # With about a row for each customer and day, a shuffle would cost more than it saves. `new_values` sums them.
        is_grouped = sum(file.rows for file in files) > pairs
        total = F.sum if is_grouped else lambda each: each
        sums = [total(F.lit(1).cast("long")).alias("rows")]
        for place, name in numbers.items():
            sums += [
                total(F.col(name)).alias(f"sum_{place}"),
                total(F.col(name).isNotNull().cast("long")).alias(f"count_{place}"),
            ]
        groups = rows.groupBy(*keys).agg(*sums) if is_grouped else rows.select(*keys, *sums)
        # All of a day's files are read together from the source, so the latest reading stands.
        modified = F.unix_timestamp().cast("double") if self.reader.is_own else number_by_index(written, "double")
        origin = {"file": number_by_index([name_key(file.uri) for file in files]), "modified": modified}
        return groups.withColumns(origin).drop("_index")

    def _of_newest_file(self, cells: dict[str, Column], rank: Column) -> dict[str, Column]:
        """Of those with a value for one customer and time. The source's rows all count, unless they share an id."""
        adds_up = self.reader.is_own and self.reader.table.time is not None
        if adds_up and not self.reader.source.id:
            return cells
        same, kept = Window.partitionBy("_customer", "_id" if adds_up else "_time"), {}
        for name, cell in cells.items():
            place = name.partition("_")[2]
            is_given = cells[f"number_{place}"].isNotNull() | cells[f"text_{place}"].isNotNull()
            is_newest = rank == F.max(F.when(is_given, rank)).over(same)
            kept[name] = F.when(is_newest | (F.lit(adds_up) & F.col("_id").isNull()), cell)
        return kept

    def _times(self) -> tuple[Column, Column]:
        if not self.is_timed or (self.is_averaged and self.customers.pipeline.bucket.total_seconds() == DAY):
            return F.lit(None).cast("timestamp"), F.lit(None).cast("timestamp")
        start = F.unix_seconds("_bucket") if self.is_averaged else F.floor(F.unix_seconds("_time") / GRAIN) * GRAIN
        length = 1 if self.is_averaged or self.reader.is_own else self.step
        return F.timestamp_seconds(start), F.timestamp_seconds(start + length)


def _number_and_text(value: Column, kind: str) -> dict[str, Column]:
    """A text is kept both ways, since only all of a column's values tell which it is."""
    if kind != "string":
        number = value.cast("double")
        return {"number": F.when(F.abs(number) < float("inf"), number), "text": F.lit(None).cast("string")}
    word = F.lower(F.trim(value))
    number = F.when(word.isin(*_YES), 1.0).when(word.isin(*_NO), 0.0)
    number = number.when(word.rlike(_NUMBER), F.translate(word, ",", ".").cast("double"))
    return {"number": number, "text": F.when(~word.isin("", *sorted(set(MISSING) - {"none"})), F.trim(value))}
