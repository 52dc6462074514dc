"""What a destination has been told. Only hashes of it are kept, so receipts name no customer and no address."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self

from offkilter import files
from offkilter.hashing import digest
from offkilter.store import Store

Topic = tuple[object, ...]  # such as ("incident", its id)
_REMEMBERED = timedelta(days=90)


@dataclass(frozen=True)
class Receipts:
    uri: str
    sent: dict[str, date]  # when each topic last came up. Stored as "heard".
    catch_up_days: Sequence[date]  # scored days whose digest has not arrived. Stored as "owed".

    @classmethod
    def load(cls, store: Store, destination: tuple[str, ...], subject: str) -> Self:
        uri = store.uri(f"receipts/{digest(destination)}-{subject}.json")
        try:
            stored = json.loads(files.read(uri))
            sent = {key: date.fromisoformat(day) for key, day in stored["heard"].items()}
            return cls(uri, sent, [date.fromisoformat(day) for day in stored["owed"]])
        except (FileNotFoundError, ValueError, KeyError):  # after damage, news is better sent twice than never
            return cls(uri, {}, [])

    def has(self, topic: Topic) -> bool:
        return digest(topic) in self.sent

    def save(self, topics: Iterable[Topic] = (), *, catch_up_days: Sequence[date] = ()) -> Self:
        today = datetime.now(UTC).date()
        kept = {key: day for key, day in self.sent.items() if today - day <= _REMEMBERED}
        kept |= {digest(topic): today for topic in topics}
        files.write(self.uri, json.dumps({"heard": kept, "owed": catch_up_days}, default=str).encode())
        return type(self)(self.uri, kept, catch_up_days)
