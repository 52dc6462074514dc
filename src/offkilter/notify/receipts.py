"""What a destination has been told. Only hashes of it are kept, so receipts name no customer and no address."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from offkilter import files
from offkilter.hashing import digest
from offkilter.store import Store

News = tuple[object, ...]  # such as ("incident", its id)
_REMEMBERED = timedelta(days=90)


@dataclass(frozen=True)
class Receipts:
    uri: str
    heard: dict[str, date]  # when each piece of news last came up
    owed: list[date]  # scored days whose digest has not arrived

    @classmethod
    def load(cls, store: Store, destination: tuple[str, ...], subject: str) -> Receipts:
        uri = store.uri(f"receipts/{digest(destination)}-{subject}.json")
        try:
            stored = json.loads(files.read(uri))
            heard = {key: date.fromisoformat(day) for key, day in stored["heard"].items()}
            return cls(uri, heard, [date.fromisoformat(day) for day in stored["owed"]])
        except (FileNotFoundError, ValueError, KeyError):  # after damage, news is better sent twice than never
            return cls(uri, {}, [])

    def has(self, *news: object) -> bool:
        return digest(news) in self.heard

    def save(self, *, owed: list[date], heard: Iterable[News] = ()) -> Receipts:
        today = datetime.now(UTC).date()
        kept = {key: day for key, day in self.heard.items() if today - day <= _REMEMBERED}
        kept |= {digest(news): today for news in heard}
        files.write(self.uri, json.dumps({"heard": kept, "owed": owed}, default=str).encode())
        return Receipts(self.uri, kept, owed)
