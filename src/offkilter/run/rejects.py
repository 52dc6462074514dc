"""Accounting for the rows that a run could not use."""

from collections.abc import Sequence

from offkilter.errors import OffkilterError
from offkilter.pipeline import Pipeline
from offkilter.plurals import counted
from offkilter.store.manifest import SourceFile


def account_rows(pipeline: Pipeline, files: Sequence[SourceFile], examples: Sequence[str]) -> list[str]:
    """Sentences on the files just read. Raises if too many of their rows were unreadable.

    `examples` are some of the reasons, each with its file.
    """
    rows, rejected = sum(file.rows for file in files), sum(file.rejected for file in files)
    no_customer = sum(file.no_customer for file in files)
    example = f" For example, {examples[0].rstrip('.')}." if examples else ""
    if rejected > pipeline.source.max_rejected * rows:
        worst = max(files, key=lambda file: file.rejected)
        raise OffkilterError(
            f"{rejected:,} of {rows:,} rows are unreadable ({rejected / rows:.1%}), more than source.max_rejected "
            f"({pipeline.source.max_rejected * 100:g}%). {worst.uri} has {worst.rejected:,} of them.{example}"
        )
    sentences = [f"Read {counted(rows, 'row')} from {counted(len(files), 'file')}."]
    if no_customer:
        sentences.append(f"Left out {counted(no_customer, 'row')} without a customer.")
    if rejected:
        sentences.append(f"Rejected {counted(rejected, 'row')} without a time or otherwise unreadable.{example}")
    return sentences
