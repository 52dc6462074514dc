"""Taking covariates' days out of the store, for `withdraw` and `repair`."""

from collections.abc import Collection
from contextlib import suppress
from datetime import date

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.series.config import SeriesPipeline
from offkilter.series.covariates.planning import table_key, unreadable
from offkilter.series.covariates.reader import TableReader
from offkilter.series.covariates.tables import DATED, DESCRIBED, FIXED
from offkilter.series.covariates.versions import ALWAYS
from offkilter.sources.connector import connector_of
from offkilter.sources.origins import file_key
from offkilter.store.manifest import CovariateFiles, Manifest, without_days


def readers_by_key(pipeline: Pipeline) -> dict[str, TableReader]:
    readers = TableReader.all_of(pipeline) if isinstance(pipeline, SeriesPipeline) else []
    return {table_key(reader): reader for reader in readers}


def unsupplied_days(reader: TableReader | None, table: CovariateFiles) -> set[date]:
    """The days with values from files that are gone or have changed. Without a reader, no file can be read again."""
    present = set()
    with suppress(OffkilterError):
        present = set(map(file_key, connector_of(reader).list_files(table.files) if reader else ()))
    return set(table.gone).union(*(file.days for file in table.files if file_key(file) not in present))


def unsupplied_values(pipeline: Pipeline, manifest: Manifest, *, own: bool = True) -> set[date]:
    """`unsupplied_days` of every table. `own`: of those in the source's files too."""
    readers, days = readers_by_key(pipeline), set[date]()
    for table in manifest.covariates:
        reader = readers.get(table.key)
        if own or not (reader and reader.is_own):
            days |= unsupplied_days(reader, table)
    return days


def without_values(manifest: Manifest, days: Collection[date]) -> Manifest:
    """The next run reads the days again. ALWAYS stands for the fixed values."""
    dropped = set(days)

    def unread(table: CovariateFiles) -> CovariateFiles:
        files = [each if dropped.isdisjoint(each.days) else unreadable(each) for each in table.files]
        return table.model_copy(update={"files": tuple(files), "gone": tuple(sorted(set(table.gone) - dropped))})

    tables = {name: parts for name, parts in manifest.tables.items() if name != DESCRIBED}
    if DATED in tables:
        tables |= {DATED: without_days(tables[DATED], dropped)} | ({FIXED: ()} if ALWAYS in dropped else {})
    changed = {"tables": tables, "covariates": tuple(map(unread, manifest.covariates))}
    return manifest.model_copy(update=changed | {"sources": manifest.sources and manifest.sources.withdrawing(days)})
