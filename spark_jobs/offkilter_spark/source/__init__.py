"""The source's rows as one typed DataFrame."""

from pathlib import PurePosixPath

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from offkilter.pipeline.base import BasePipeline
from offkilter.store.manifest import SourceFile
from offkilter_spark.source.sql import checked_sql, column, quoted

__all__ = ["checked_sql", "column", "quoted", "read_source"]


def read_source(spark: SparkSession, pipeline: BasePipeline, files: list[SourceFile]) -> DataFrame:
    source, uris, form = pipeline.source, [file.uri for file in files], files[0].layout["format"]
    texts = {source.customer, source.id, *(name for names in pipeline.text_columns().values() for name in names)}
    if form == "parquet":
        rows = spark.read.parquet(*uris)
    elif form == "libsvm":
        rows = spark.read.text(uris)
    else:
        schema = spark.read.csv(uris[:3], header=True, inferSchema=True, escape='"').schema
        types = [f"{quoted(f.name)} {'string' if f.name in texts else f.dataType.simpleString()}" for f in schema]
        rows = spark.read.csv(uris, header=True, schema=",".join(types), escape='"')
    tails = F.lit([uri.rsplit("/", 1)[-1] for uri in uris])
    rows = rows.withColumn("_index", (F.array_position(tails, F.col("_metadata.file_name")) - 1).cast("int"))
    rows = rows.withColumn("_file", F.lit([PurePosixPath(uri).name.split(".")[0] for uri in uris])[F.col("_index")])
    if form == "libsvm":
        pairs = "regexp_extract_all(value, '(\\\\d+):(\\\\S+)', {})"
        rows = rows.selectExpr(
            "double(split(value, ' ')[0]) label",
            f"cast({pairs.format(1)} as array<int>) indices",
            f"cast({pairs.format(2)} as array<double>) `values`",
            "_index",
            "_file",
        )
    rows = rows.withColumns({name: column(name).cast("string") for name in rows.columns if name in texts})
    for name, sql in source.columns.items():
        rows = checked_sql(f"source.columns.{name}", lambda: rows.withColumn(name, F.expr(sql)))  # noqa: B023
    customer = F.nullif(column(source.customer).cast("string"), F.lit("")) if source.customer else F.lit(pipeline.name)
    time = (column(source.time_columns[0]) if source.time else F.lit(None)).cast("timestamp")
    rejected = F.when(time.isNull() & F.lit(bool(source.time)), "no time")
    kept = F.coalesce(F.expr(source.where or "true"), F.lit(False))
    added = {"_customer": customer, "_time": time, "_rejected": rejected, "_row": F.when(rejected.isNotNull(), "")}
    return checked_sql("source.where", lambda: rows.withColumns(added | {"_kept": kept}))
