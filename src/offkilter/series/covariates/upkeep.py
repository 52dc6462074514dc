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


def unsupplied_values(pipeline: Pipeline, manifest: Manifest, *, own: bool = True) -> set[date]:
    """The days with values from files that are gone or have changed. `own`: those from the source's files too."""
    readers = TableReader.all_of(pipeline) if isinstance(pipeline, SeriesPipeline) else []
    by_key, days = {table_key(reader): reader for reader in readers}, set[date]()
    for table in manifest.covariates:
        reader, present = by_key.get(table.key), set()
        if reader and reader.is_own and not own:
            continue
        with suppress(OffkilterError):
            present = set(map(file_key, connector_of(reader).list_files(table.files) if reader else ()))
        days.update(table.gone, *(file.days for file in table.files if file_key(file) not in present))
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
