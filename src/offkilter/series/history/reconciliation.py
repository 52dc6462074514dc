"""One day that has rows from lost files, and new rows too: which stored buckets stay, and which rows are added.

The store keeps aggregates, not rows. So a bucket is either aggregated again from the files that are there, or it is
held: it keeps its stored value, to which new rows can be added, but from which none can be taken.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from statistics import median

from offkilter.buckets import day_end, day_start, last_bucket_end
from offkilter.series.history.spans import Export, Overlap, Span, grouped
from offkilter.series.history.succession import Relation, SpanPair, relation

Interval = tuple[datetime, datetime]  # both ends are included
_TICK, _HOUR = timedelta(microseconds=1), timedelta(hours=1)
_MOVED = timedelta(minutes=30)  # a correction may add a late row or two; a rolling window moves further
_MOST = 0.75  # of a customer's rows: an export that is cut by row number leaves some with fewer
_STRAGGLERS = 0.25  # of a day's rows: an export with fewer before that day really begins on it


@dataclass(frozen=True)
class DayContext:
    """What is known beyond the day's own spans."""

    exports: Mapping[int, Export]  # by the key of each file
    overlaps: Mapping[tuple[int, int, str, date], Overlap]  # by export, lost file, customer and day
    shared_ids: Collection[tuple[int, int]]  # an export and a lost file that have a `source.id` in common
    lost_ranges: Mapping[int, Interval]  # by name: of all the lost rows around these days
    has_customer: Callable[[Export, str], bool]  # on any day
    zone_of: Callable[[str], str]
    every: timedelta
    is_mergeable: bool  # every metric of two sets of rows follows from that of each


@dataclass(frozen=True)
class Hold:
    """The stored buckets that start from `start` to `end` stay; or, with a `file`, its rows are added to them."""

    customer: str
    day: date
    start: datetime
    end: datetime
    file: int | None = None
    if_fuller: bool = False  # a rolling export is leaving the day: a bucket stays if it has more rows than are left


@dataclass
class Reconciled:
    spans: list[Span] = field(default_factory=list)  # in place of the lost and the new ones
    holds: list[Hold] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)  # the files that were left out, for some customers at least
    partial: set[str] = field(default_factory=set)  # the files that replace only some of a lost file's rows


@dataclass(frozen=True)
class _Succession:
    """How the exports that replace a lost file cover its day."""

    exports: tuple[Export, ...]
    first: datetime
    last: datetime
    is_eroding: bool


def reconcile(lost: Sequence[Span], new: Sequence[Span], context: DayContext) -> Reconciled:
    """`lost` are in `history`, but their files are gone or changed. `new` are not in it yet."""
    day, result = _ConflictDay(lost, new, context), Reconciled()
    for customer in day.lost_of.keys() | day.new_of.keys():
        _reconcile_customer(day, customer, result)
    return result


class _ConflictDay:
    def __init__(self, lost: Sequence[Span], new: Sequence[Span], context: DayContext) -> None:
        self.context = context
        self.lost_of, self.new_of = grouped(lost, lambda span: span.customer), grouped(new, lambda span: span.customer)
        self.lost_files = grouped(lost, lambda span: span.file)
        self._named = {name: export for export in map(self.export, new) for name in export.names}

    def export(self, span: Span) -> Export:
        return self.context.exports[span.file]

    def overlap(self, export: Export, lost: Span) -> Overlap:
        return self.context.overlaps.get((export.key, lost.file, lost.customer, lost.day), Overlap())

    def inside(self, exports: Sequence[Export], lost: Span) -> int:
        return sum(self.overlap(export, lost).rows for export in exports)

    @cached_property
    def relations(self) -> dict[int, list[tuple[Export, Relation]]]:
        """For each lost file, the exports that have its name or any of its customers."""
        volume = {
            customer: sum(span.rows for span in self.new_of.get(customer, ()))
            / max(sum(rows for _, _, rows, _ in {span.content for span in spans}), 1)
            for customer, spans in self.lost_of.items()
        }
        found = {}
        for file, spans in self.lost_files.items():
            namesake = self._named.get(spans[0].name)
            exports = {namesake.key: namesake} if namesake else {}
            pairs: dict[int, list[SpanPair]] = {}
            for lost in spans:
                for key, new in grouped(self.new_of.get(lost.customer, ()), lambda each: self.export(each).key).items():
                    exports[key] = self.export(new[0])
                    pairs.setdefault(key, []).append(SpanPair(lost, new, self.overlap(exports[key], lost)))
            found[file] = [
                (export, relation(spans, export, pairs.get(key, ()), volume, (key, file) in self.context.shared_ids))
                for key, export in exports.items()
            ]
        return found

    @cached_property
    def successions(self) -> dict[int, _Succession]:
        found = {}
        for file, related in self.relations.items():
            if exports := tuple(export for export, each in related if each is Relation.REPLACES):
                found[file] = self._succession(self.lost_files[file], exports)
        return found

    @cached_property
    def new_contents(self) -> Counter:
        """Of customers who had no rows before. A lost span that is among them has only changed its customer."""
        arrived = (spans for customer, spans in self.new_of.items() if customer not in self.lost_of)
        return Counter(span.content for spans in arrived for span in spans)

    def _succession(self, lost: Sequence[Span], exports: tuple[Export, ...]) -> _Succession:
        first, last = min(export.first for export in exports), max(export.last for export in exports)
        began, ended = self.context.lost_ranges[lost[0].name]
        day, earliest = lost[0].day, min(span.first for span in lost)
        earlier_rows = sum(rows for export in exports for each, rows in export.rows.items() if each < day)
        if began < first and earlier_rows < _STRAGGLERS * _rows(lost):
            shares = [self.inside(exports, span) / max(span.rows, 1) for span in lost if span.rows]
            has_shrunk, is_cut = median(shares or [1]) < 1, earliest < first
            if last > ended + _MOVED:
                is_eroding = has_shrunk or is_cut or min(shares, default=1) < _MOST
            else:  # it has not rolled on, so this may as well be a correction
                is_eroding = began < earliest and has_shrunk and is_cut
            if is_eroding:
                return _Succession(exports, first, last, is_eroding=True)
        if not any(export.is_damaged for export in exports):
            # A file's first and last rows only hint at the hours that it was exported for. Rows that lay in the same
            # hour, or that few customers had, are what a correction removed.
            hour = first.replace(minute=0, second=0, microsecond=0)
            if 2 * sum(span.first < hour for span in lost) < len(lost):
                first = min(first, earliest)
            hour = last.replace(minute=0, second=0, microsecond=0) + _HOUR
            if 2 * sum(span.last >= hour for span in lost) < len(lost):
                last = max(last, *(span.last for span in lost))
        return _Succession(exports, first, last, is_eroding=False)


@dataclass
class _Outcome:
    """What becomes of one customer's lost spans."""

    kept: list[Span] = field(default_factory=list)
    held: list[Interval] = field(default_factory=list)
    changed: list[Interval] = field(default_factory=list)  # where new rows may differ from those that they replace
    known: dict[int, list[Interval]] = field(default_factory=dict)  # by export: its rows here are in `history`
    partial: set[str] = field(default_factory=set)
    is_eroding: bool = False
    is_undecided: bool = False


def _reconcile_customer(day: _ConflictDay, customer: str, result: Reconciled) -> None:
    lost, new, context = day.lost_of.get(customer, []), day.new_of.get(customer, []), day.context
    zone, when, outcome = context.zone_of(customer), (lost or new)[0].day, _Outcome()
    whole_day = Hold(customer, when, day_start(when, zone), day_end(when, zone) - _TICK)

    def buckets(interval: Interval) -> Interval:
        return last_bucket_end(interval[0], zone, context.every), last_bucket_end(interval[1], zone, context.every)

    def meets_held(interval: Interval) -> bool:
        return bool(held) and any(_meet(buckets(interval), each) for each in held)

    own = {day.export(span).key for span in new}
    for span in lost:
        held_before = len(outcome.held), len(outcome.kept)
        _weigh(day, span, new, outcome)
        # Where a new version has replaced the whole span, it no longer matters what other files meant for it.
        if (len(outcome.held), len(outcome.kept)) != held_before:
            related = day.relations[span.file]
            outcome.is_undecided |= any(each is Relation.UNDECIDED and export.key in own for export, each in related)
    held = [buckets(interval) for interval in outcome.held]
    added = [(span, each) for span in new for each in _outside(span, outcome.known.get(day.export(span).key, []))]
    # Where files only meet in a bucket, a median there is unknown. Where they mingle, it would be for the whole day.
    mingled = any(_meet(interval, (span.first, span.last)) for _, interval in added for span in outcome.kept)
    if outcome.is_undecided or any(map(meets_held, outcome.changed)) or (mingled and not context.is_mergeable):
        result.spans += [*lost, *(replace(span, counted=False) for span in new)]
        result.holds.append(whole_day)
        result.undecided |= {day.export(span).uri for span in new} or {
            export.uri for span in lost if span.file in day.successions for export in day.successions[span.file].exports
        }
        return
    result.spans += [*outcome.kept, *(replace(span, counted=True) for span in new)]
    result.holds += [Hold(customer, when, *interval) for interval in held]
    result.holds += [Hold(customer, when, *interval, span.file) for span, interval in added if meets_held(interval)]
    result.partial |= outcome.partial
    result.holds += [replace(whole_day, if_fuller=True)] * outcome.is_eroding


def _weigh(day: _ConflictDay, lost: Span, new: Sequence[Span], outcome: _Outcome) -> None:
    own = {day.export(span).key for span in new}
    whole, succession = (lost.first, lost.last), day.successions.get(lost.file)
    if succession is None:
        outcome.kept.append(lost)
        outcome.held.append(whole)
        return
    exports = [export for export in succession.exports if export.key in own]
    for export in exports:
        outcome.known.setdefault(export.key, []).append(whole)
    if any((each.rows, each.digest) == (lost.rows, lost.digest) for each in (day.overlap(e, lost) for e in exports)):
        return
    if succession.is_eroding:
        outcome.is_eroding = True
        if not any(_is_within(lost, other) for other in day.lost_of[lost.customer]):
            outcome.kept.append(lost)
        if lost.first < succession.first or not exports:
            outcome.held.append((lost.first, min(lost.last, succession.first - _TICK) if exports else lost.last))
        return
    is_damaged = any(export.is_damaged for export in succession.exports)
    more_rejected = sum(span.rejected for span in new) > lost.rejected
    if exports and (is_damaged or more_rejected) and day.inside(exports, lost) < lost.rows:
        outcome.is_undecided = True
        return
    covered = exports or (not is_damaged and _is_dropped(day, lost, succession))
    rest = _outside(lost, [(succession.first, succession.last)]) if covered else [whole]
    if rest != [whole]:
        outcome.changed.append((max(lost.first, succession.first), min(lost.last, succession.last)))
    outcome.kept += [replace(lost, first=first, last=last) for first, last in rest]
    outcome.held += rest
    outcome.partial |= {export.uri for export in succession.exports if rest}


def _is_dropped(day: _ConflictDay, lost: Span, succession: _Succession) -> bool:
    """The successors have no row for this customer's day. Do they speak for it all the same?"""
    if day.new_contents[lost.content]:
        return True
    return any(day.context.has_customer(export, lost.customer) for export in succession.exports)


def _is_within(span: Span, other: Span) -> bool:
    """Each version of a rolling export holds less of its oldest day than the one before."""
    return other.name == span.name and other.first < span.first and span.last <= other.last


def _outside(span: Span, intervals: Sequence[Interval]) -> list[Interval]:
    """The parts of a span before the first of the intervals, and after the last."""
    if not intervals:
        return [(span.first, span.last)]
    start, end = min(first for first, _ in intervals), max(last for _, last in intervals)
    sides = [(span.first, min(span.last, start - _TICK)), (max(span.first, end + _TICK), span.last)]
    return [(first, last) for first, last in sides if first <= last]


def _meet(one: Interval, other: Interval) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def _rows(spans: Sequence[Span]) -> int:
    return sum(span.rows for span in spans)
