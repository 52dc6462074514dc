"""What a customer's earlier incidents, and the verdicts on them, mean for a day."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from offkilter.anomaly.batch import Batch, Customer
from offkilter.buckets import days_between, local_day
from offkilter.hashing import digest

Row = dict[str, Any]

# A change that has lasted this long is the new normal. One that was confirmed as real is given longer to be put right.
_ADOPT_AFTER, _ADOPT_REAL_AFTER = timedelta(days=7), timedelta(days=28)
_ADOPT_DAYS = 4  # on which it was reported, at least
_ALIKE = 1.5  # an event up to this many times the size of a false alarm is like it


def direction(incident: Row) -> int:
    """1 for more than expected, -1 for less, and 0 for a change of mix."""
    if incident["kind"] == "mix":
        return 0
    return 1 if incident["actual"] > incident["expected"] else -1


@dataclass(frozen=True)
class Episode:
    """One incident, over all its days."""

    rows: list[Row]
    verdict: str | None

    @property
    def days(self) -> list[date]:
        return [row["day"] for row in self.rows]

    @property
    def adopted(self) -> bool:
        if self.verdict == "new_normal":
            return True
        # Lasting silence is a customer that has left, not a level.
        if self.verdict == "false_alarm" or len(self.rows) < _ADOPT_DAYS or self.rows[-1]["kind"] == "silence":
            return False
        lasted = self.rows[-1]["day"] - self.rows[0]["day"] + timedelta(days=1)
        return lasted >= (_ADOPT_REAL_AFTER if self.verdict == "real" else _ADOPT_AFTER)


class Memory:
    def __init__(self, customer: Customer, incidents: list[Row], verdicts: list[Row], day: date) -> None:
        """As it stands on `day`, from the incidents of earlier days."""
        by_id = defaultdict(list)
        for row in sorted((row for row in incidents if row["day"] < day), key=lambda row: (row["day"], row["id"])):
            by_id[row["id"]].append(row)
        given = {verdict["incident"]: verdict["verdict"] for verdict in verdicts}
        self.episodes = [
            Episode(
                rows, given.get(key) or next((given[row["parent"]] for row in rows if row["parent"] in given), None)
            )
            for key, rows in by_id.items()
        ]
        self.muted = False
        # A verdict counts even where its incident is no longer published, as after a re-run.
        judged: dict[str, set[date]] = defaultdict(set)
        self.changes = {episode.days[0] for episode in self.episodes if episode.adopted}
        for verdict in verdicts:
            if verdict["customer"] != customer.id:
                continue
            days = _days_of(verdict, customer.timezone)
            if verdict["verdict"] == "mute":
                self.muted |= (not days or days[0] < day) and day <= (verdict["until"] or day)
            elif verdict["incident"] not in by_id and days and days[0] < day:
                judged[verdict["verdict"]].update(earlier for earlier in days if earlier < day)
                self.changes.update(days[:1] if verdict["verdict"] == "new_normal" else [])
        for episode in self.episodes:
            judged["new_normal" if episode.adopted else episode.verdict or "open"].update(episode.days)
        self.confirmed = judged["real"]
        self.ordinary, self.adopted = judged["false_alarm"], judged["new_normal"]
        self.shared = {row["day"] for rows in by_id.values() for row in rows if row["parent"]}
        self.sequels = {day for episode in self.episodes for day in episode.days[1:]}
        self.unusual = judged["real"] | judged["open"] | judged["mute"]

    @property
    def lessons(self) -> str:
        """Changes when there is something new to learn from."""
        return digest([sorted(self.confirmed), sorted(self.ordinary), sorted(self.changes)])

    @property
    def latest(self) -> Episode | None:
        """The incident that a day may go on with."""
        episode = max(self.episodes, key=lambda episode: episode.days[-1], default=None)
        return episode if episode and not episode.adopted and episode.verdict != "false_alarm" else None

    def dismissed(self, incident: Row) -> bool:
        """Whether one like it was judged a false alarm."""
        rows = (row for episode in self.episodes if episode.verdict == "false_alarm" for row in episode.rows)
        return any(_alike(incident, row) for row in rows)


def _days_of(verdict: Row, zone: str) -> list[date]:
    if verdict["start"] is None or verdict["end"] is None:
        return []
    return days_between(local_day(verdict["start"], zone), local_day(verdict["end"] - timedelta(seconds=1), zone))


def _alike(new: Row, old: Row) -> bool:
    def cause(row: Row) -> list[tuple[str, str]]:
        return [(driver["dimension"], driver["value"]) for driver in json.loads(row["drivers"] or "[]")[:1]]

    def size(row: Row) -> float:
        return abs(row["actual"] - row["expected"])

    if new["metric"] != old["metric"] or direction(new) != direction(old):
        return False
    if new["kind"] == "mix" and cause(new) != cause(old):
        return False
    if new["kind"] != old["kind"] and {new["kind"], old["kind"]} & {"silence", "off_hours", "amount"}:
        return False
    return size(new) <= _ALIKE * size(old) or new["surprise"] <= old["surprise"]


class IncidentHistory:
    """A batch's incidents and verdicts, by customer. Scoring adds each day's incidents as it goes."""

    def __init__(self, batch: Batch) -> None:
        self.incidents: dict[str, list[Row]] = defaultdict(list)
        self._verdicts: dict[str | None, list[Row]] = defaultdict(list)
        for row in batch.incidents.to_pylist():
            self.incidents[row["customer"]].append(row)
        for row in batch.verdicts.to_pylist():
            self._verdicts[row["customer"]].append(row)

    def memory(self, customer: Customer, day: date) -> Memory:
        return Memory(customer, self.incidents[customer.id], self._verdicts[customer.id] + self._verdicts[None], day)
