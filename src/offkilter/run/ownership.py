"""A store belongs to one pipeline. A copy of its file that reads other data must not take the store over."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from offkilter.config import Pipeline, load_pipeline
from offkilter.errors import OffkilterError
from offkilter.sources.connector import connector_of
from offkilter.sources.origins import feed_key
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Owner, SourceFile


def rival_owner(pipeline: Pipeline, base: Manifest, files: Sequence[SourceFile]) -> Owner | None:
    """The store's owner, if its source is another one and is still there. Then the new rows must agree with history.

    A store without history has nothing to compare with, so there it is refused if the owner's file is still there.
    """
    owner = base.owner or _format_1_owner(base, files)
    if owner is None or owner.path == pipeline.source.address:
        return None
    theirs = connector_of(pipeline, files).uris_at(owner.path)
    if not theirs or not theirs.isdisjoint(file.uri for file in files):
        return None
    if base.sources is None and _still_claims(owner, pipeline):
        raise refusal(pipeline, owner)
    return owner if base.sources else None


def _format_1_owner(base: Manifest, files: Sequence[SourceFile]) -> Owner | None:
    """It recorded only the files that were read."""
    read = [file.uri for file in base.sources.files] if base.sources else []
    if not read or not set(map(feed_key, read)).isdisjoint(feed_key(file.uri) for file in files):
        return None
    steps = zip(*(uri.split("/") for uri in read), strict=False)
    return Owner(file="", path="/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, steps)))


def _still_claims(owner: Owner, pipeline: Pipeline) -> bool:
    with suppress(OffkilterError):
        other = load_pipeline(owner.file)
        return Store.of(other) == Store.of(pipeline) and other.source.address == owner.path
    return False


def refusal(pipeline: Pipeline, owner: Owner, cause: str = "") -> OffkilterError:
    theirs = f"{owner.file}, which reads {owner.path}" if owner.file else f"a pipeline that reads {owner.path}"
    return OffkilterError(
        f"{pipeline.file} reads {pipeline.source.address}, but the store {Store.of(pipeline).root} belongs to {theirs}."
        f"{cause} Nothing was changed. For a new pipeline, choose another name or store. If the source has moved, "
        "move the old files away."
    )
