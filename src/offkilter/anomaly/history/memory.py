"""What a customer's earlier incidents, and the verdicts on them, mean for a day."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import takewhile

from offkilter.anomaly.history.timeline import BatchIndex
from offkilter.buckets import Period, first_day_of, local_day, periods_apart, periods_between
from offkilter.hashing import digest
from offkilter.series.batch import Customer, Row

# A change that has lasted this long is the new normal. One that was confirmed as real is given longer to be put right.
_ADOPT_AFTER, _ADOPT_REAL_AFTER = {"day": 7, "week": 4, "month": 4}, {"day": 28, "week": 8, "month": 6}
_ADOPT_DAYS = 4  # on which it was reported, at least: two bursts a week apart are no new level


@dataclass(frozen=True)
class Episode:
    """One incident, over all its days."""

    rows: list[Row]
    verdict: str | None
    period: Period = "day"
    inherited: bool = False  # the verdict was given to its fleet incident

    @property
    def days(self) -> list[date]:
        return [row["day"] for row in self.rows]

    @property
    def sudden(self) -> bool:
        return self.rows[0]["kind"] != "drift"

    @property
    def new_level(self) -> list[date]:
        """The days whose level has become the new normal, if any."""
        if self.verdict in {"new_normal", "false_alarm"}:
            return self.days if self.verdict == "new_normal" else []
        # Lasting silence is a customer that has left, not a level.
        days = [row["day"] for row in takewhile(lambda row: row["kind"] != "silence", reversed(self.rows))][::-1]
        needed = (_ADOPT_REAL_AFTER if self.verdict == "real" else _ADOPT_AFTER)[self.period]
        return days if len(days) >= _ADOPT_DAYS and periods_apart(days[0], days[-1], self.period) + 1 >= needed else []

    @property
    def settled(self) -> bool:
        return bool(self.new_level) or self.verdict == "false_alarm"


@dataclass(frozen=True)
class IncidentMemory:
    episodes: list[Episode]
    muted: bool
    level_shifts: set[date]  # the first day of each new normal
    confirmed: set[date]  # the days of real incidents,
    ordinary: set[date]  # of false alarms,
    adopted: set[date]  # of new normals,
    unusual: set[date]  # and of all incidents but those two sorts

    @property
    def digest(self) -> str:
        """Changes when there is something new to learn from."""
        return digest([sorted(self.confirmed), sorted(self.ordinary), sorted(self.level_shifts)])

    @property
    def latest(self) -> Episode | None:
        """The incident that a day may go on with."""
        episode = max(self.episodes, key=lambda episode: episode.days[-1], default=None)
        return None if episode is None or episode.settled else episode


def recall(index: BatchIndex, customer: Customer, day: date) -> IncidentMemory:
    """As it stands on `day`, from the incidents of earlier days."""
    incidents, by_id = index.incidents[customer.id], defaultdict(list)
    for row in sorted((row for row in incidents if row["day"] < day), key=lambda row: (row["day"], row["id"])):
        by_id[row["id"]].append(row)
    own, of_fleets = ({each["incident"]: each for each in index.verdicts[who]} for who in (customer.id, None))
    period, episodes = index.batch.pipeline.period, []
    for key, rows in by_id.items():
        # An incident is settled only by the fleet's that it began in, not by one that it later ran into.
        theirs = of_fleets.get(rows[0]["parent"], {})
        given = own.get(key) or theirs
        episodes.append(Episode(rows, given.get("verdict"), period, bool(theirs) and given["at"] == theirs["at"]))
    muted, shifts = False, {days[0] for episode in episodes if (days := episode.new_level)}
    judged: dict[str, set[date]] = defaultdict(set)
    for episode in episodes:
        judged["new_normal"].update(episode.new_level)
        judged[episode.verdict or "open"].update(set(episode.days) - set(episode.new_level))
    # A verdict counts even where its incident is no longer published, as after a re-run.
    for verdict in index.verdicts[customer.id]:
        days = _days_of(verdict, customer.timezone, period)
        if verdict["verdict"] == "mute":
            muted |= (not days or days[0] < day) and first_day_of(day, period) <= (verdict["until"] or day)
        elif verdict["incident"] not in by_id and days and days[0] < day:
            judged[verdict["verdict"]].update(earlier for earlier in days if earlier < day)
            shifts.update(days[:1] if verdict["verdict"] == "new_normal" else [])
    unusual = judged["real"] | judged["open"] | judged["mute"]
    return IncidentMemory(episodes, muted, shifts, judged["real"], judged["false_alarm"], judged["new_normal"], unusual)


def _days_of(verdict: Row, zone: str, period: Period) -> list[date]:
    if verdict["start"] is None or verdict["end"] is None:
        return []
    first, last = (local_day(each, zone) for each in (verdict["start"], verdict["end"] - timedelta(seconds=1)))
    return periods_between(first, last, period)
