"""Whether a day's event is an earlier incident going on, or like one. Another event must not take over its verdict."""

import json
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import timedelta

from offkilter.anomaly.config import AnomalyPipeline
from offkilter.anomaly.detectors import undirected_kinds
from offkilter.anomaly.detectors.interface import LONG, Detection
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.history.memory import Episode
from offkilter.series.batch import Row
from offkilter.series.forecasting.matrices import WEEK

_NEAR = timedelta(hours=1)  # by which two events may miss each other and still be one: their edges are estimates
_MAIN_SHARE = 0.5  # of a change, from which a driver is what the event is about
_PLAIN_FACTOR = 3  # a change this large in the number of events would not go unnoticed
# Of the mean of this many days, below which a day is too quiet to show that an incident has ended.
_QUIET_DAY, _MEAN_DAYS = 0.5, 4 * WEEK
_PATIENCE, _DRIFT_PATIENCE = 2, 3  # ordinary days that do not end what has lasted, and what built up slowly
_ALL_DAY = timedelta(hours=22)  # of any day, whatever the clocks do
_ALIKE = 1.5  # an event up to this many times the size of a false alarm is like it
_PLAIN_KINDS = {"spike", "drop", "drift"}  # which say only high or low, so a false alarm of one covers the others


def direction(row: Row) -> int:
    """1 for more than expected, -1 for less, and 0 for a kind that is neither."""
    return 0 if row["kind"] in undirected_kinds() else 1 if row["actual"] > row["expected"] else -1


def is_dead(row: Row) -> bool:
    """Silent all day."""
    return row["kind"] == "silence" and row["end"] - row["start"] > _ALL_DAY


def is_open(episode: Episode, customer: CustomerForecasts, drifting: bool) -> bool:
    """Unless it is settled, or the days since have shown that it is over."""
    timeline, last = customer.timeline, episode.rows[-1]
    last_row = timeline.grid.row(last["day"])
    if episode.settled or last["metric"] not in timeline.readings or last_row < max(timeline.today - WEEK, 0):
        return False
    if is_dead(last) and last_row == timeline.today - WEEK:
        return True  # it may have closed on that weekday
    since = [row for other in customer.history.memory.episodes for row in other.rows if row["day"] > last["day"]]
    if any(direction(row) * direction(last) < 0 for row in since):
        return False
    value = customer.value_of(last["metric"])
    volume = (value.band.floor * value.series.weights if value.series.count_like else value.series.weights).sum(axis=1)
    taken = timeline.grid.mask(row["day"] for row in since)  # another event may have hidden it on these days
    telling = ((volume > _QUIET_DAY * volume[-_MEAN_DAYS:-1].mean()) & ~taken)[last_row + 1 : -1].sum()
    patience = _DRIFT_PATIENCE if drifting or last["kind"] == "drift" else min(len(episode.rows) - 1, _PATIENCE)
    return telling <= patience


def supports(detection: Detection, episode: Episode) -> bool:
    """Whether weaker evidence is of the very thing that the incident was about."""
    last = episode.rows[-1]
    if detection.sign != direction(last) or (last["kind"] == "silence" and detection.gradual):
        return False
    if detection.metric is None or (not detection.sign and _drivers(last)):
        return any(value in _drivers(last) for value in detection.values[:1])
    as_long = 2 * detection.duration >= last["end"] - last["start"] >= LONG
    return detection.metric == last["metric"] and (len(episode.rows) > 1 or last["kind"] == "drift" or as_long)


@dataclass(frozen=True)
class StillOff:
    """All that is off today in the open incident's direction. The day's row tells only the plainest of it."""

    metrics: Set[str | None]
    values: Set[tuple[str, str | None]]  # each with its dimension


def continues(pipeline: AnomalyPipeline, row: Row, earlier: Sequence[Row], off: StillOff) -> bool:
    """`earlier` are the incident's days so far."""
    # A sensor that dies during a slump is news. An outage that began in yesterday's afternoon is not.
    if is_dead(row) and len(earlier) > 1 and not any(old["kind"] == "silence" for old in earlier):
        return False
    pause = row["start"] - earlier[-1]["end"]
    return any(
        _same_change(pipeline, row, old, off) and (pause < _NEAR or _same_hours(row, old, pause)) for old in earlier
    )


def _same_change(pipeline: AnomalyPipeline, row: Row, old: Row, off: StillOff) -> bool:
    same_kind, shared = row["kind"] == old["kind"], set(_drivers(row)) & set(_drivers(old))
    undirected = not (direction(row) and direction(old))
    if undirected and not (_drivers(row) or _drivers(old)):
        return same_kind and row["metric"] == old["metric"]
    if (row["actual"] > row["expected"]) != (old["actual"] > old["expected"]):
        # What one value gains of the mix, another loses.
        return undirected and same_kind and not shared and _share_a_dimension(row, old)
    # The size of events is one thing, and their number another.
    sizes = [_is_of_size(pipeline, each) for each in (row, old)]
    if True in sizes and (False in sizes or row["metric"] != old["metric"]):
        return False
    if same_kind and not off.values.isdisjoint(_drivers(old)):
        return True
    if undirected:
        return bool(shared)
    if not shared and _share_a_dimension(row, old, least=_MAIN_SHARE):
        return False
    return row["metric"] == old["metric"] or old["metric"] in off.metrics


def _is_of_size(pipeline: AnomalyPipeline, row: Row) -> bool | None:
    """Whether the size of events changed, rather than their number. None if the row does not tell."""
    if row["kind"] in {"amount", "drift"}:
        return row["kind"] == "amount" or None
    metric = pipeline.metrics.get(row["metric"])
    if not (pipeline.row_counter and metric and metric.shape == "sum" and row["kind"] in {"spike", "drop"}):
        return False
    # Had their number been plainly off, the row would be of the metric that counts them.
    smaller, larger = sorted([abs(row["actual"]), abs(row["expected"])])
    return larger > _PLAIN_FACTOR * smaller or None


def _drivers(row: Row, least: float = 0) -> list[tuple[str, str | None]]:
    return [(each["dimension"], each["value"]) for each in json.loads(row["drivers"] or "[]") if each["share"] >= least]


def _share_a_dimension(row: Row, old: Row, least: float = 0) -> bool:
    return not dict(_drivers(row, least)).keys().isdisjoint(dict(_drivers(old, least)))


def _same_hours(row: Row, old: Row, pause: timedelta) -> bool:
    short = [each for each in (row, old) if each["end"] - each["start"] < LONG]
    kinds, later = {row["kind"], old["kind"]}, row["day"] - old["day"]
    if len(short) == 1 and short[0]["kind"] == "off_hours" and "spike" in kinds:
        # A burst at night is no part of a busy day. But a long window that opens or closes with it is that burst.
        shares_an_edge = any(abs(row[edge] - old[edge] - later) < _NEAR for edge in ("start", "end"))
        return shares_an_edge and row["metric"] == old["metric"]
    # A short event goes on only if the next nearly touches it, or comes at the same time of day.
    overlap = row["start"] <= old["end"] + later + _NEAR and row["end"] >= old["start"] + later - _NEAR
    return old not in short or pause < LONG or overlap


def dismissed(row: Row, episodes: list[Episode]) -> bool:
    """Whether one like it was judged a false alarm. What is harmless for a whole fleet is not so for one customer."""
    judged = (episode for episode in episodes if episode.verdict == "false_alarm" and not episode.inherited)
    return any(is_like(row, old) for episode in judged for old in episode.rows)


def is_like(new: Row, old: Row) -> bool:
    if new["metric"] != old["metric"] or direction(new) != direction(old):
        return False
    if not direction(new) and _drivers(new)[:1] != _drivers(old)[:1]:
        return False
    if new["kind"] != old["kind"] and not {new["kind"], old["kind"]} <= _PLAIN_KINDS:
        return False
    size, old_size = (abs(row["actual"] - row["expected"]) for row in (new, old))
    # A fall can not exceed the whole, so it is also measured by what is left: a quarter is unlike a half.
    left, old_left = (row["actual"] / row["expected"] if row["expected"] else 1 for row in (new, old))
    deeper = 0 < old_left < 1 and left < old_left**_ALIKE
    return (size <= _ALIKE * old_size and not deeper) or new["surprise"] <= old["surprise"]
