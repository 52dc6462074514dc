"""What a run asks of a source that is a table."""

from collections.abc import Sequence
from datetime import date, timedelta

from offkilter.config.source import FILE
from offkilter.errors import NoFiles, OffkilterError
from offkilter.hashing import digest
from offkilter.sources.files.connector import FileConnector
from offkilter.sources.files.listing import MAX_FILES
from offkilter.sources.meters.use import context_days
from offkilter.sources.names import fold
from offkilter.sources.needs import needs_of
from offkilter.sources.tables.config import QUERY
from offkilter.sources.tables.extraction import Wanted, last_extracted_day
from offkilter.sources.tables.finding import is_table, open_table
from offkilter.sources.tables.versions import OpenTable, open_tables
from offkilter.store.manifest import SourceFile

_SAMPLED_ROWS = 500_000  # of a database


class TableConnector(FileConnector):
    is_table = True

    def recognises(self) -> bool:
        return is_table(self.pipeline.source)

    def list_files(self, known: Sequence[SourceFile] = (), empty: list[str] | None = None) -> list[SourceFile]:
        source, needs = self.pipeline.source, needs_of(self.pipeline)
        if source.customer == FILE:
            raise OffkilterError(f"source.customer: {source.address} is a table, so name a column, not {FILE}.")
        named = tuple(sorted({fold(need.name) for need in needs.columns}))
        # Rows with one id must be equal in every column.
        columns = None if needs.everything or source.wide or source.id or not named else named
        return self._files(open_table(source, Wanted(columns, self._first_day(known))), columns)

    def sample_files(self) -> list[SourceFile]:
        opened = open_table(self.pipeline.source, Wanted(rows=_SAMPLED_ROWS))
        return [file.model_copy(update={"truncated": opened.is_cut}) for file in self._files(opened, None)]

    def _files(self, opened: OpenTable, columns: tuple[str, ...] | None) -> list[SourceFile]:
        source = self.pipeline.source
        if not opened.files:
            raise NoFiles(f"source: {source.address} has no rows.")
        if len(opened.files) > MAX_FILES:
            raise OffkilterError(f"source: {source.address} has more than {MAX_FILES:,} data files. Compact it.")
        # When a column in use is renamed or replaced, the same files hold other values.
        in_use = (each for each in opened.table.schema if columns is None or fold(each.name) in columns)
        schema = [(each.name, str(each.type), sorted((each.metadata or {}).items())) for each in in_use]
        return [
            SourceFile(uri=uri, size=entry.size, version=digest([entry.version, schema]), modified=entry.modified)
            for uri, entry in sorted(opened.files.items())
        ]

    def _first_day(self, known: Sequence[SourceFile]) -> date | None:
        """Of the rows to ask a database for. None for all of them."""
        source = self.pipeline.source
        own = [file for file in known if file.uri.startswith(f"{source.address}/") and file.layout]
        if (lookback := getattr(source, "lookback", None)) is None or (last := last_extracted_day(own)) is None:
            return None
        first = min(last - timedelta(days=-(-lookback // timedelta(days=1))), self.reread_from or last)
        # A day more: in a customer's own zone, the first day may be there only in part.
        return self.pipeline.period_start(first) - timedelta(days=1 + context_days(self.pipeline, own))

    def inspect(self, files: list[SourceFile], damage: dict[str, str] | None = None) -> list[SourceFile]:
        with open_tables():
            found = super().inspect(files)
        return [file.model_copy(update={"layout": file.layout | {"source": "tables"}}) for file in found]

    def uris_at(self, address: str) -> set[str]:
        """A query that was edited is no other pipeline's."""
        folder = self.pipeline.source.address.rpartition("/")[0]
        return set() if address.startswith(QUERY) and address.startswith(f"{folder}/") else super().uris_at(address)
