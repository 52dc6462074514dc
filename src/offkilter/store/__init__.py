"""A pipeline's store: numbered manifests over files that never change. docs/store.md has the layout."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from offkilter import files
from offkilter.errors import OffkilterError
from offkilter.pipeline import AnomalyPipeline, Pipeline
from offkilter.store.manifest import FORMAT, Manifest


@dataclass(frozen=True)
class Store:
    root: str

    @classmethod
    def of(cls, pipeline: Pipeline, *, backtest: bool = False) -> Store:
        live = f"{pipeline.store.rstrip('/')}/{pipeline.name}"
        return cls(f"{live}/backtest" if backtest else live)

    def uri(self, path: str) -> str:
        return f"{self.root}/{path}"

    def path(self, uri: str) -> str:
        return uri.removeprefix(f"{self.root}/")

    def manifest_uri(self, number: int) -> str:
        return self.uri(f"manifests/{number:08d}.json")

    def numbers(self) -> list[int]:
        names = (re.search(r"/(\d+)\.json$", entry.uri) for entry in files.walk(self.uri("manifests")))
        return sorted(int(name[1]) for name in names if name)

    def manifest(self, number: int) -> Manifest:
        if number == 0:
            return Manifest()
        uri = self.manifest_uri(number)
        try:
            stored = json.loads(files.read(uri))
            if stored["format"] > FORMAT:
                raise OffkilterError(
                    f"{self.root}: a newer offkilter wrote this store (format {stored['format']}; "
                    f"this one reads up to {FORMAT}). Upgrade offkilter."
                )
            return Manifest.model_validate(stored)
        except (ValueError, KeyError, TypeError):
            raise OffkilterError(f"{uri}: is damaged. Restore it, or delete it to go back one version.") from None

    def latest(self) -> Manifest:
        return self.manifest(max(self.numbers(), default=0))

    def commit(self, changed: Manifest, action: str) -> Manifest | None:
        """Store a changed copy of a manifest as its successor. None if another writer got there first."""
        stamp = {"number": changed.number + 1, "created": datetime.now(UTC), "format": FORMAT, "action": action}
        successor = changed.model_copy(update=stamp)
        # Retention frees old numbers, so that this one is absent does not prove that it is next.
        if max(self.numbers(), default=0) > changed.number:
            return None
        uri, content = self.manifest_uri(successor.number), successor.model_dump_json().encode()
        # A retried request whose first reply was lost finds its own manifest there.
        return successor if files.create(uri, content) or files.read(uri) == content else None


def settled(pipeline: Pipeline, manifest: Manifest) -> Pipeline:
    """The pipeline with the bucket that the data called for, where its file leaves that open."""
    if isinstance(pipeline, AnomalyPipeline) and pipeline.every is None and manifest.sources:
        return pipeline.model_copy(update={"every": manifest.sources.every})
    return pipeline
