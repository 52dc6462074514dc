"""Whether an export is a new version of a lost file, or has further rows for the same day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import median

from offkilter.series.history.spans import Export, Overlap, Span

_MOST = 0.75  # a correction changes a few rows of a few customers, and leaves this much as it was
_FEW = 0.25
_THINNED = 0.4  # of its rows are left when a correction removes duplicates. Fewer are late rows or single fixes.
_TELLING_ROWS = 10  # a count that is near the lost one by more than chance


class Relation(Enum):
    REPLACES = auto()
    ADDS = auto()
    UNDECIDED = auto()


@dataclass(frozen=True)
class SpanPair:
    """One customer's day in the lost file, and in the export."""

    lost: Span
    new: Sequence[Span]
    overlap: Overlap


def relation(
    lost: Sequence[Span], export: Export, pairs: Sequence[SpanPair], volume: Mapping[str, float], shares_ids: bool
) -> Relation:
    """`lost` is the file's whole day. `volume` is each customer's new rows on that day, over its lost ones."""
    if lost[0].name in export.names:
        return Relation.REPLACES
    if not pairs:
        return Relation.ADDS
    unchanged = [(pair.overlap.rows, pair.overlap.digest) == (pair.lost.rows, pair.lost.digest) for pair in pairs]
    if _share(unchanged) >= _MOST and (2 * len(pairs) > len(lost) or _has_many_rows(pairs)):
        return Relation.REPLACES
    found = _by_times_and_volume(lost, export, pairs, volume)
    return Relation.UNDECIDED if shares_ids and found is Relation.ADDS else found


def _by_times_and_volume(
    lost: Sequence[Span], export: Export, pairs: Sequence[SpanPair], volume: Mapping[str, float]
) -> Relation:
    first, last = min(span.first for span in lost), max(span.last for span in lost)
    new = [span for pair in pairs for span in pair.new]
    if all(span.last < first or span.first > last for span in new):
        return Relation.ADDS
    same_events = _share(_ends_found(export, pairs)) >= _MOST
    if export.is_known_feed and lost[0].feed not in {export.feed, 0}:
        same_times = same_events or first == last
        return Relation.UNDECIDED if same_times else Relation.ADDS
    if same_events and not _is_thin(export, pairs):
        return Relation.REPLACES
    inside = sum(pair.overlap.rows for pair in pairs)
    at_the_edge = inside < _FEW * sum(pair.lost.rows for pair in pairs)
    if at_the_edge and not same_events and _is_mostly_elsewhere(export, lost, inside, new):
        return Relation.ADDS  # late rows that came with another day's
    covers = min(last, export.last) - max(first, export.first) >= (last - first) / 2
    as_many = median(volume[pair.lost.customer] for pair in pairs) >= _MOST
    if covers and as_many and (2 * len(pairs) > len(lost) or _has_many_rows(pairs)):
        return Relation.REPLACES
    return Relation.UNDECIDED


def _ends_found(export: Export, pairs: Sequence[SpanPair]) -> list[bool]:
    """A new version of the same events has a row at each lost span's first and last instant, where it reaches them."""
    ends = (
        end
        for pair in pairs
        if pair.lost.first < pair.lost.last
        for end in ((pair.lost.first, pair.overlap.has_first), (pair.lost.last, pair.overlap.has_last))
    )
    return [found for instant, found in ends if export.first <= instant <= export.last]


def _is_thin(export: Export, pairs: Sequence[SpanPair]) -> bool:
    """Whether it has far fewer rows than the lost file had in the same hours. A short window can not tell."""
    densities = []
    for pair in pairs:
        span = pair.lost
        if span.first < span.last and span.rows:
            covered = (min(span.last, export.last) - max(span.first, export.first)) / (span.last - span.first)
            densities += [pair.overlap.rows / (covered * span.rows)] if covered >= _FEW else []
    return bool(densities) and median(densities) < _THINNED


def _is_mostly_elsewhere(export: Export, lost: Sequence[Span], inside: int, new: Sequence[Span]) -> bool:
    last = max(span.last for span in lost)
    among = inside if any(span.last > last for span in new) else export.rows[lost[0].day]
    return among < _FEW * sum(export.rows.values())


def _has_many_rows(pairs: Sequence[SpanPair]) -> bool:
    return median(pair.lost.rows for pair in pairs) >= _TELLING_ROWS


def _share(facts: Sequence[bool]) -> float:
    return sum(facts) / len(facts) if facts else 0
