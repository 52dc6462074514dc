"""Erasing and repairing verdicts, which lie outside the manifests."""

import json
import uuid
from functools import partial

import pyarrow as pa

from offkilter import files
from offkilter.anomaly.incidents.verdicts import LABELS, LOG, UNDO, erase_verdicts, verdict_files, verdict_log
from offkilter.maintenance.upkeep import Remedy, Upkeep
from offkilter.plurals import counted
from offkilter.spellings import is_customer


class VerdictUpkeep(Upkeep):
    def has_loose_traces(self, customer: str) -> bool:
        return verdict_log(self.store).filter(is_customer(customer)).num_rows > 0

    def erase_loose_traces(self, customer: str) -> None:
        erase_verdicts(self.store, customer)

    def loose_damage(self) -> list[Remedy]:
        remedies = []
        for uri in sorted(verdict_files(self.store)):
            lines = files.read(uri).splitlines(keepends=True)
            if not lines or not _are_verdicts(lines):
                readable = [line for line in lines if _are_verdicts([line])]
                effect = f"keep its {counted(len(readable), 'readable verdict')}, and lose the rest"
                remedies.append(Remedy(uri, effect, True, mend=partial(self._replace, uri, readable)))
        return remedies

    def _replace(self, uri: str, lines: list[bytes]) -> None:
        if lines:  # under a new name, since readers count on a file never changing
            files.write(self.store.uri(f"verdicts/repaired-{uuid.uuid4().hex[:12]}.jsonl"), b"".join(lines))
        files.delete([uri], below=self.store.root)


def _are_verdicts(lines: list[bytes]) -> bool:
    try:
        rows = [json.loads(line.decode()) for line in lines]
        pa.table({name: pa.array([row.get(name) for row in rows], pa.string()) for name in LOG.names}).cast(LOG)
        return all(row["verdict"] in (*LABELS, UNDO) and row["incident"] and row["at"] for row in rows)
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
