"""Copies of the published tables, for other tools. Each write makes them equal to the store, whatever came before."""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from offkilter import files
from offkilter.config import Pipeline
from offkilter.config.outputs import OutputKeys
from offkilter.errors import OffkilterError, Unreachable
from offkilter.outputs.contents import Content, contents, require_known_tables
from offkilter.outputs.database import open_database
from offkilter.outputs.destination import Destination, Stamp, Writer
from offkilter.outputs.folder import open_folder
from offkilter.plurals import counted
from offkilter.store import Store

_ID = "id"


def write_outputs(pipeline: Pipeline, *, replace: bool = False) -> list[str]:
    """A sentence on each. One that fails does not keep the others from being written."""
    store, sentences, errors = Store.of(pipeline), [], []
    if not store.latest().number:
        return []
    if not _store_id(store):
        files.create(store.uri(_ID), uuid.uuid4().hex.encode())
    for keys in pipeline.outputs:
        try:
            with _opened(Writer(pipeline.name, _store_id(store), replace), keys) as destination:
                sentences.append(_catch_up(store, keys, destination))
        except OffkilterError as error:
            errors.append(error)
    if errors:
        said = "\n".join([*map(str, errors), "Once that is mended, the next run or `offkilter outputs` catches up."])
        raise (Unreachable if any(isinstance(each, Unreachable) for each in errors) else OffkilterError)(said)
    return sentences


def _store_id(store: Store) -> str:
    """Not its address, which differs between a container and its host, and changes when it moves."""
    with suppress(FileNotFoundError):
        return files.read(store.uri(_ID)).decode()
    return ""


def check_output(pipeline: Pipeline, keys: OutputKeys) -> str:
    require_known_tables(keys.tables, pipeline.kind, Store.of(pipeline).latest())
    with _opened(Writer(pipeline.name, _store_id(Store.of(pipeline)), replace=False), keys) as destination:
        return f"{keys.address} {destination.check()}"


@contextmanager
def _opened(writer: Writer, keys: OutputKeys) -> Iterator[Destination]:
    opening: AbstractContextManager[Destination] = (open_folder if keys.path else open_database)(writer, keys)
    try:
        with opening as destination:
            yield destination
    except (OffkilterError, OSError) as error:
        cause = f"{keys.address}: {error.strerror}." if isinstance(error, OSError) and error.strerror else error
        raise (Unreachable if isinstance(error, ConnectionError) else OffkilterError)(f"outputs: {cause}") from None


def _catch_up(store: Store, keys: OutputKeys, destination: Destination) -> str:
    """Goes round again if the store has moved on, or a customer who was forgotten meanwhile would be back."""
    written, emptied, manifest, done = 0, "", store.latest(), None
    require_known_tables(keys.tables, manifest.kind, manifest)
    while manifest.number != done:
        try:
            wanted = contents(store, manifest, keys.tables)
            written += sum(_write(destination, each) for each in wanted)
            for name in sorted(destination.tables() - {each.name for each in wanted}):
                emptied += f" Emptied {name}, which is no longer among its tables." * destination.empty(name)
        except FileNotFoundError:
            if store.latest().number == manifest.number:
                raise
        done, manifest = manifest.number, store.latest()
    said = f"Wrote {counted(written, 'row')} to {keys.address}." if written else f"{keys.address} is up to date."
    return said + emptied


def _write(destination: Destination, content: Content) -> int:
    written = 0
    with destination.table(content) as copy:
        stamps = copy.stamps()
        for key in stamps.keys() - content.sources.keys():
            copy.remove(key)
        due = [key for key, source in content.sources.items() if key not in stamps or stamps[key].source != source]
        for piece in content.pieces(due):
            # The store compacts its files, which changes no row.
            is_new = piece.key not in stamps or stamps[piece.key].digest != piece.digest
            copy.put(piece, Stamp(content.sources[piece.key], piece.digest), is_new=is_new)
            written += piece.rows.num_rows * is_new
    return written
