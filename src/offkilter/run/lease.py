"""Leases: how retention knows which runs are still reading and writing."""

import json

from offkilter import files
from offkilter.run.plan import run_uri
from offkilter.store import Store

LEASE = "lease.json"


def take_lease(store: Store, run: str, base: int) -> None:
    """Protects the run's own files, and those of the manifest that it builds on."""
    files.write(run_uri(store, run, LEASE), json.dumps({"base": base}).encode())


def drop_lease(store: Store, run: str) -> None:
    files.delete([run_uri(store, run, LEASE)], below=store.root)


def leased_manifest(uri: str) -> int:
    """0 for a damaged lease, which still protects the run's own files."""
    try:
        return json.loads(files.read(uri))["base"]
    except (ValueError, KeyError):
        return 0
