"""Which rows of two exports are copies of each other: those that agree over a customer's whole shared span."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from offkilter.plurals import counted
from offkilter.sources.origins import export_key, feed_key, is_part
from offkilter.store.manifest import SourceFile

Pair = tuple[int, int]  # two exports, by rank. The first has the rows that stay.
_REGULAR_FILES = 3  # a feed of this many files is no accident
_MIN_AGREEING = 3  # part files are expected to hold look-alikes, so one instant needs this many who agree
_NAMED = 3  # pairs in the notices of one run


@dataclass(frozen=True)
class Comparison:
    """One customer's rows in two exports, over the span that both cover. Times are in microseconds."""

    customer: str
    pair: Pair
    start: int
    end: int
    rows: int  # of the export that has more there
    alike: int
    lasts: bool  # rows are alike at more than one instant
    agrees: bool  # all are alike, but for an instant at which an export begins or ends with only some of them
    more_at_start: bool  # the second export has more there
    more_at_end: bool


@dataclass
class Copies:
    dropped: list[tuple[str, int, int, int]] = field(default_factory=list)  # customer, export key, start and end
    notices: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)


class Exports:
    """Files in the order in which their rows prevail: those that were read before, then the largest."""

    def __init__(self, files: Sequence[SourceFile], read_before: Collection[str]) -> None:
        groups = defaultdict(list)
        for file in files:
            groups[export_key(file.uri)].append(file)
        self._read_before, self._feeds = read_before, Counter(feed_key(group[0].uri) for group in groups.values())
        self.groups = sorted(groups.values(), key=self._precedence)

    def _precedence(self, group: list[SourceFile]) -> tuple:
        uri = group[0].uri
        return uri not in self._read_before, -sum(file.size for file in group), len(uri), uri

    def files(self, ranks: Collection[int]) -> tuple[list[SourceFile], list[int]]:
        """Their files, and the rank of each."""
        found = [(file, rank) for rank in sorted(ranks) for file in self.groups[rank]]
        return [file for file, _ in found], [rank for _, rank in found]

    def uri(self, rank: int) -> str:
        return self.groups[rank][0].uri

    def may_overlap(self, *, timeless: bool) -> set[int]:
        """As far as is known without reading them. Without times, only whole exports can be copies."""
        if timeless:
            sizes = [sum(file.size for file in group) for group in self.groups]
            times_seen = Counter(sizes)
            return {rank for rank, size in enumerate(sizes) if times_seen[size] > 1}
        ranges = []
        for rank, group in enumerate(self.groups):
            firsts = [file.first.timestamp() if file.first else float("-inf") for file in group]
            lasts = [file.last.timestamp() if file.last else float("inf") for file in group]
            ranges.append((min(firsts), max(lasts), rank))
        found, (reached, by) = set(), (float("-inf"), -1)
        for first, last, rank in sorted(ranges):
            found |= {rank, by} if by >= 0 and first <= reached else set()
            reached, by = max((reached, by), (last, rank))
        return found

    def is_new(self, pair: Pair) -> bool:
        return any(self.uri(rank) not in self._read_before for rank in pair)

    def regular_feeds(self, pair: Pair) -> int:
        """1 where both belong to the same regular feed, 2 where each has its own, else 0."""
        feeds = {feed_key(self.uri(rank)) for rank in pair}
        return len(feeds) if all(self._feeds[feed] >= _REGULAR_FILES for feed in feeds) else 0


def to_compare_in_full(exports: Exports, comparisons: Sequence[Comparison]) -> set[int]:
    """Of comparisons on the columns in use. Two regular feeds have some look-alikes every day."""
    return {
        rank
        for pair, found in _by_pair(comparisons).items()
        if exports.regular_feeds(pair) < 2 or _copied(exports, found) or _mostly_alike(found)
        for rank in pair
    }


def decide(exports: Exports, in_use: Sequence[Comparison], in_full: Sequence[Comparison]) -> Copies:
    """Comparisons on the columns in use, and on all."""
    result, used, full = Copies(), _by_pair(in_use), _by_pair(in_full)
    copied_rows, doubts = {}, []
    for pair in sorted({*used, *full}):
        found = full.get(pair, ())
        copied = _copied(exports, found)
        result.dropped += [each for comparison in copied for each in _dropped(exports, comparison)]
        if not exports.is_new(pair):
            continue
        if copied:
            copied_rows[pair] = sum(each.alike for each in copied)
        resolved = {each.customer for each in copied}
        rest = [each for each in found if each.customer not in resolved]
        rest_in_use = [each for each in used.get(pair, ()) if each.customer not in resolved]
        is_suspect = any(each.alike for each in rest) or _mostly_alike(rest_in_use)
        if _mostly_alike(rest) or (is_suspect and exports.regular_feeds(pair) < 2):
            customer = max(rest + rest_in_use, key=lambda each: each.alike).customer
            doubts.append(
                f"{exports.uri(pair[1])} and {exports.uri(pair[0])} have rows that look alike, but also differ in the "
                f'hours that they share, so both are counted for customers such as "{customer}". '
                "If a column identifies each row, name it as source.id."
            )
    # Exports that overlap every day are no news.
    routine = {pair for pair in copied_rows if exports.regular_feeds(pair) == 1 and not _is_twin(exports, pair)}
    if routine:
        total = sum(copied_rows[pair] for pair in routine)
        result.summary.append(f"Counted {counted(total, 'row')} once, where exports overlap.")
    repeats = [
        f"{exports.uri(second)} repeats {counted(rows, 'row')} of {exports.uri(first)}. They are counted once."
        for (first, second), rows in copied_rows.items()
        if (first, second) not in routine
    ]
    result.notices = _first_few(repeats) + _first_few(doubts)
    return result


def _by_pair(comparisons: Sequence[Comparison]) -> dict[Pair, list[Comparison]]:
    groups = defaultdict(list)
    for each in comparisons:
        groups[each.pair].append(each)
    return groups


def _copied(exports: Exports, found: Sequence[Comparison]) -> list[Comparison]:
    """Agreement at one instant can be chance, unless most of the customers who share a span agree as well."""
    agreeing = [each for each in found if each.agrees and (each.lasts or each.alike == each.rows)]
    needed = _MIN_AGREEING if found and all(is_part(exports.uri(rank)) for rank in found[0].pair) else 1
    is_the_rule = 2 * len(agreeing) > len(found) and len(agreeing) >= needed
    return agreeing if is_the_rule else [each for each in agreeing if each.lasts]


def _mostly_alike(found: Sequence[Comparison]) -> bool:
    return 2 * sum(each.alike for each in found) > sum(each.rows for each in found)


def _is_twin(exports: Exports, pair: Pair) -> bool:
    first, second = (exports.groups[rank][0] for rank in pair)
    return (first.first, first.last, first.size) == (second.first, second.last, second.size)


def _dropped(exports: Exports, each: Comparison) -> list[tuple[str, int, int, int]]:
    first, second = (export_key(exports.uri(rank)) for rank in each.pair)
    ends = {each.start} if each.more_at_start else set()
    ends |= {each.end} if each.more_at_end else set()
    inner = (each.customer, second, each.start + each.more_at_start, each.end - each.more_at_end)
    return [inner, *((each.customer, first, end, end) for end in ends)]


def _first_few(notices: list[str]) -> list[str]:
    more = [f"The same goes for {counted(len(notices) - _NAMED, 'more pair')} of files."] * (len(notices) > _NAMED)
    return notices[:_NAMED] + more
