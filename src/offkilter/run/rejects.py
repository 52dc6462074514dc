"""Accounting for the rows that a run could not use."""

from collections.abc import Sequence

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.plurals import counted
from offkilter.sources.origins import is_table_file, naming_tables
from offkilter.store.manifest import SourceFile


def account_rows(
    pipeline: Pipeline, files: Sequence[SourceFile], examples: Sequence[str], *, is_strict: bool = True
) -> list[str]:
    """Sentences on the files just read. If it `is_strict`, raises where too many of their rows were unreadable.

    `examples` are some of the reasons, each with its file.
    """
    if is_strict and (excess := too_many_rejected(pipeline, files, examples)):
        raise OffkilterError(*excess)
    where = pipeline.source.address if files and is_table_file(files[0].uri) else counted(len(files), "file")
    sentences = [f"Read {counted(sum(file.rows for file in files), 'row')} from {where}."]
    if no_customer := sum(file.no_customer for file in files):
        sentences.append(f"Left out {counted(no_customer, 'row')} without a customer.")
    if rejected := sum(file.rejected for file in files):
        sentences.append(f"Rejected {counted(rejected, 'row')} without a time or otherwise unreadable.{_one(examples)}")
    return sentences


def too_many_rejected(pipeline: Pipeline, files: Sequence[SourceFile], examples: Sequence[str]) -> list[str]:
    rows, rejected = sum(file.rows for file in files), sum(file.rejected for file in files)
    if rejected <= pipeline.source.max_rejected * rows:
        return []
    worst = max(files, key=lambda file: file.rejected)
    where = "" if is_table_file(worst.uri) else f" {worst.uri} has {worst.rejected:,} of them."
    return [
        f"{rejected:,} of {rows:,} rows are unreadable ({rejected / rows:.1%}), more than source.max_rejected "
        f"({pipeline.source.max_rejected * 100:g}%).{where}{_one(examples)}"
    ]


def _one(examples: Sequence[str]) -> str:
    return f" For example, {naming_tables(examples[0]).rstrip('.')}." if examples else ""
