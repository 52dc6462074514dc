"""Delta, Iceberg and Hudi tables. Their folders keep files whose rows were replaced, so they can't be read as files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from offkilter import files
from offkilter.errors import OffkilterError

# The folder that marks each, and how the name of some file in it ends.
_MARKS = {"_delta_log": ("Delta", ""), ".hoodie": ("Hudi", ""), "metadata": ("Iceberg", "metadata.json")}
_LOOKED_AT = 1000  # files in such a folder: one request to S3


def is_table_mark(uri: str) -> bool:
    return any(_tables([uri]))


def refuse_tables(root: str, marks: Sequence[str], listed: Sequence[str]) -> None:
    """`marks` were found below `root`, the folder of the `listed` files."""
    stored = [uri for uri in listed if uri.endswith((".parquet", ".orc", ".avro"))]
    for folder, name in dict(_tables([*marks, *(_marks_above(root) if stored else ())])).items():
        if any(uri.startswith(f"{folder}/") for uri in stored):
            raise OffkilterError(
                f"source.path: {folder} is a table in the {name} format, which offkilter does not read. Its files"
                " also hold rows that were changed or deleted. Export the table to a folder of plain Parquet."
            )


def _tables(uris: Iterable[str]) -> Iterator[tuple[str, str]]:
    for uri in uris:
        for mark, (name, ending) in _MARKS.items():
            if f"/{mark}/" in uri and uri.removesuffix(".gz").endswith(ending):
                yield uri.rpartition(f"/{mark}/")[0], name


def _marks_above(folder: str) -> Iterator[str]:
    while folder not in {"", "s3:/"}:
        for mark in _MARKS:
            with suppress(OffkilterError):  # a user may be allowed to list only the source itself
                yield from (entry.uri for entry in islice(files.walk(f"{folder}/{mark}"), _LOOKED_AT))
        folder = folder.rpartition("/")[0]
