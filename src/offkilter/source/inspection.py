"""Works out how to read each file of a source. Needs no Java."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.files import arrow_path
from offkilter.pipeline.base import BasePipeline
from offkilter.store.manifest import SourceFile


def inspect_files(pipeline: BasePipeline, files: list[SourceFile]) -> list[SourceFile]:
    return [file if file.layout else file.model_copy(update={"layout": _layout(pipeline, file)}) for file in files]


def _layout(pipeline: BasePipeline, file: SourceFile) -> dict:
    system, path = arrow_path(file.uri)
    source = pipeline.source
    if ".parquet" in path:
        form, schema = "parquet", pq.read_schema(path, filesystem=system)
    elif source.format == "libsvm" or path.endswith((".libsvm", ".svm", ".train", ".test")):
        return {"format": "libsvm", "dates_only": False}
    else:
        form, schema = "csv", csv.open_csv(system.open_input_stream(path)).schema
    for key, name in [("customer", source.customer), *(("time", each) for each in source.time_columns)]:
        if name and name not in [*schema.names, *source.columns, "_file"]:
            raise OffkilterError(f'source.{key}: no column "{name}" in {file.uri}.{did_you_mean(name, schema.names)}')
    dates = source.time in schema.names and pa.types.is_date(schema.field(source.time).type)
    return {"format": form, "dates_only": dates}


def dates_only(pipeline: BasePipeline, files: list[SourceFile]) -> bool:
    return all(file.layout["dates_only"] for file in files)


def context_days(pipeline: BasePipeline) -> int:
    return 0
