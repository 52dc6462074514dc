"""An output that is a folder of Parquet. A day has one file of a fixed name, so it is replaced in one step."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from offkilter import files
from offkilter.config.outputs import OutputKeys
from offkilter.connections import open_connection
from offkilter.errors import OffkilterError
from offkilter.outputs.catalog import Catalog
from offkilter.outputs.contents import Content, Piece
from offkilter.outputs.destination import BLANK, Stamp, Writer
from offkilter.sources.files.own_output import OUTPUT_FILE, OUTPUT_RECORD

_PIECE = re.compile(rf"/(?:day=([\d-]+)/)?{re.escape(OUTPUT_FILE)}")


@contextmanager
def open_folder(writer: Writer, keys: OutputKeys) -> Iterator["Folder"]:
    connection = open_connection(keys.connection) if keys.connection else None
    if connection and not connection.is_aws:
        raise OffkilterError(f'"{connection.name}" is no AWS connection. To write to a database, leave path out.')
    catalog = Catalog(connection, keys.schema, writer) if connection and keys.schema else None
    yield Folder(keys.address, writer, connection and connection.client("s3"), catalog)


@dataclass
class Folder:
    root: str
    writer: Writer
    client: Any  # for S3. The store may need other credentials.
    catalog: Catalog | None
    # By table and key: the stamp, and the version that the file then had. A file with another is written again.
    record: dict[str, dict[str, list[str]]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        with suppress(FileNotFoundError, ValueError, KeyError), files.through_s3_client(self.client):
            stored = json.loads(files.read(f"{self.root}/{OUTPUT_RECORD}"))
            self.writer.require_own(self.root, stored["store"])
            self.record = stored["tables"]

    def tables(self) -> set[str]:
        return set(self.record)

    @contextmanager
    def table(self, content: Content) -> Iterator["_FolderTable"]:
        if content.name not in self.record or self.writer.replace:  # first, so that no file is there without it
            self.record[content.name] = {}
            self._save()
        before = dict(self.record[content.name])
        try:
            yield (copy := _FolderTable(self, content.name))
        finally:
            if self.record[content.name] != before:
                self._save()
        if self.catalog:
            self.catalog.register(content, copy.folder)

    def empty(self, name: str) -> bool:
        copy = _FolderTable(self, name)
        for key in copy.stamps():
            copy.remove(key)
        del self.record[name]
        self._save()
        return True

    def check(self) -> str:
        with files.through_s3_client(self.client):
            files.write(probe := f"{self.root}/_doctor-{uuid.uuid4().hex}", b"")
            files.delete([probe], below=self.root)
        return "can be written" + (self.catalog.check() if self.catalog else "")

    def _save(self) -> None:
        content = json.dumps({"store": self.writer.store, "tables": self.record}).encode()
        with files.through_s3_client(self.client):
            files.write(f"{self.root}/{OUTPUT_RECORD}", content)


class _FolderTable:
    def __init__(self, output: Folder, name: str) -> None:
        self._output, self._record, self.folder = output, output.record[name], f"{output.root}/{name}"
        with files.through_s3_client(output.client):
            named = ((_PIECE.fullmatch(each.uri.removeprefix(self.folder)), each) for each in files.walk(self.folder))
            self._versions = {found[1] or "": entry.version for found, entry in named if found}

    def _uri(self, key: str) -> str:
        return f"{self.folder}/{f'day={key}/' if key else ''}{OUTPUT_FILE}"

    def stamps(self) -> dict[str, Stamp]:
        known = {key: Stamp(*each[:-1]) for key, each in self._record.items() if self._versions.get(key) == each[-1]}
        return {key: known.get(key, BLANK) for key in self._versions}

    def put(self, piece: Piece, stamp: Stamp, *, is_new: bool) -> None:
        if is_new:
            with files.through_s3_client(self._output.client):
                files.write(self._uri(piece.key), piece.parquet)
                written = files.stat(self._uri(piece.key))
            # Another size means that a second writer has been here since.
            self._versions[piece.key] = written.version if written and written.size == len(piece.parquet) else ""
        self._record[piece.key] = [*stamp, self._versions[piece.key]]

    def remove(self, key: str) -> None:
        with files.through_s3_client(self._output.client):
            files.delete([self._uri(key)], below=self._output.root)
        self._record.pop(key, None)
