"""Copies of the published tables, for other tools. Each write makes them equal to the store, whatever came before."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from offkilter.config import Pipeline
from offkilter.config.outputs import OutputKeys
from offkilter.errors import OffkilterError, Unreachable
from offkilter.outputs.contents import Content, contents, require_known_tables
from offkilter.outputs.database import open_database
from offkilter.outputs.destination import Destination, Stamp
from offkilter.outputs.folder import open_folder
from offkilter.plurals import counted
from offkilter.store import Store


def write_outputs(pipeline: Pipeline) -> list[str]:
    """A sentence on each. One that fails does not keep the others from being written."""
    store, sentences, errors = Store.of(pipeline), [], []
    for keys in pipeline.outputs if store.latest().number else ():
        try:
            with _opened(pipeline, keys) as destination:
                sentences.append(f"Wrote {counted(_catch_up(store, keys, destination), 'row')} to {keys.address}.")
        except OffkilterError as error:
            errors.append(error)
    if errors:
        said = " ".join([*map(str, errors), "Nothing is lost: the next run catches up, as does `offkilter outputs`."])
        raise (Unreachable if any(isinstance(each, Unreachable) for each in errors) else OffkilterError)(said)
    return sentences


def check_output(pipeline: Pipeline, keys: OutputKeys) -> str:
    require_known_tables(keys.tables, pipeline.kind, Store.of(pipeline).latest())
    with _opened(pipeline, keys) as destination:
        return f"{keys.address} {destination.check()}"


@contextmanager
def _opened(pipeline: Pipeline, keys: OutputKeys) -> Iterator[Destination]:
    opening: AbstractContextManager[Destination] = (open_folder if keys.path else open_database)(pipeline.name, keys)
    try:
        with opening as destination:
            yield destination
    except (OffkilterError, OSError) as error:
        cause = f"{keys.address}: {error.strerror}." if isinstance(error, OSError) and error.strerror else error
        raise (Unreachable if isinstance(error, ConnectionError) else OffkilterError)(f"outputs: {cause}") from None


def _catch_up(store: Store, keys: OutputKeys, destination: Destination) -> int:
    """Goes round again if the store has moved on, or a customer who was forgotten meanwhile would be back."""
    written, manifest, done = 0, store.latest(), None
    require_known_tables(keys.tables, manifest.kind, manifest)
    while manifest.number != done:
        try:
            wanted = contents(store, manifest, keys.tables)
            written += sum(_write(destination, each) for each in wanted)
            for name in destination.tables() - {each.name for each in wanted}:
                destination.empty(name)
        except FileNotFoundError:
            if store.latest().number == manifest.number:
                raise
        done, manifest = manifest.number, store.latest()
    return written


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
