"""Columns of times. A column has few distinct dates and clocks, so each is parsed once."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.config.time_format import DAY_FIRST, MONTH_FIRST, PROBE, YEAR_FIRST, interpret
from offkilter.sources.layout import AS_DATES, OPEN
from offkilter.sources.parsing import dates
from offkilter.sources.parsing.dates import DAY, SECOND
from offkilter.sources.parsing.numbers import try_cast
from offkilter.store.tables import INSTANT

_SPLIT = (
    r"^(?P<date>.+?)(?:(?:[\sT,:_]+|\s+(?:-|at|um)\s+)(?P<clock>\d{1,2}[:h]\d\d.*|\d{1,2}\s*[AaPp]\.?[Mm]\b.*)"
    r"|[\sT,]+(?P<dotted>\d{1,2}\.\d\d(?:\.\d\d)?)|[T_ ](?P<packed>\d{6}(?:[Z+.-].*)?))?$"
)
_REARRANGED = (
    (r"^(.*[A-Za-z].*) (\d+:\d\d:\d\d(?: [A-Z]{3,4}| [-+]\d{4})?) (\d{4})$", r"\1 \3 \2"),  # Fri Mar 14 10:30:00 2025
    (r"^(\d+:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?),? (.*\d.*)$", r"\2 \1"),  # 10:30 14/03/2025
    (r"^((?:19|20)\d{6})[T_ ]?(\d\d)(\d\d)(\d\d)?(Z?)$", r"\1 \2:\3:\4\5"),  # 20250314103000
    (r"^(20\d{6})(\d\d)$", r"\1 \2:00"),
    (r":(Z?)$", r"\1"),
)
_OFFSET_MIDNIGHT = r"([T ]00:00(?::00(?:\.0+)?)?) ?[-+]\d\d(?::?\d\d)?$"
_WESTERN_OFFSET = re.compile(r"(0?\d|1[0-2]):00|0?[2349]:30")
# A number is a time only if that puts it in a likely year, which also tells its unit.
_EPOCH_SECONDS = (631_152_000, 2_000_000_000)  # 1990 to 2033; from there on it could be yyyymmddhh
_SERIAL_DAYS = (32_874, 54_789)  # 1990 to 2050, as spreadsheets count
_SERIAL_1970 = 25_569
_QUARTER = 900 * SECOND  # clocks change on a quarter of an hour
_EPOCH = datetime(1970, 1, 1)
_SAFE = (-719_000 * DAY, 2_932_000 * DAY)  # inside the years that Python's datetime has


@dataclass(frozen=True)
class Timestamps:
    """Microseconds since 1970: of UTC where `absolute`, else of a wall clock."""

    micros: np.ndarray
    valid: np.ndarray
    absolute: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Timestamps":
        return Timestamps(self.micros[rows], self.valid[rows], self.absolute[rows])

    def wall(self, zone: str) -> np.ndarray:
        return np.where(self.absolute, to_wall(self.micros, zone), self.micros) if self.absolute.any() else self.micros

    def utc(self, zone: str) -> np.ndarray:
        return self.micros if self.absolute.all() else np.where(self.absolute, self.micros, to_utc(self.micros, zone))

    def instants(self, zone: str) -> pa.Array:
        return pa.array(self.utc(zone), INSTANT, mask=~self.valid)


def to_utc(wall: np.ndarray, zone: str, *, later: bool = False) -> np.ndarray:
    """As in Spark: a repeated time is its first pass, and a skipped one moves on by the length of the skip."""
    place = ZoneInfo(zone)
    return wall - _offsets(wall, zone, lambda moment: moment.replace(tzinfo=place, fold=int(later)))


def to_wall(utc: np.ndarray, zone: str) -> np.ndarray:
    place = ZoneInfo(zone)
    return utc + _offsets(utc, zone, lambda moment: place.fromutc(moment.replace(tzinfo=place)))


def _offsets(micros: np.ndarray, zone: str, placed: Callable[[datetime], datetime]) -> np.ndarray | int:
    if zone == "UTC" or not len(micros):
        return 0
    slots = pa.array(np.clip(micros, *_SAFE) // _QUARTER).dictionary_encode()
    moments = (placed(_EPOCH + timedelta(microseconds=slot * _QUARTER)) for slot in slots.dictionary.to_pylist())
    offsets = [(moment.utcoffset() or timedelta()) // timedelta(microseconds=1) for moment in moments]
    return np.array(offsets, np.int64)[slots.indices.to_numpy()]


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def parse_timestamps(
    values: pa.Array, zone: str, order: str | None = None, style: str | None = None, time_format: str | None = None
) -> Timestamps:
    """`values` are text, numbers, dates or timestamps. A `time_format` replaces `order`."""
    if style == AS_DATES:
        return _as_dates(values, zone, order, time_format)
    if pa.types.is_temporal(values.type):
        return _from_typed(values)
    values = values.cast(pa.string())
    order, pattern = _own_terms(time_format) if time_format else (order, None)
    if style is None and pattern is None and (typed := _iso(values)) is not None:
        return _from_typed(typed)
    encoded = values.fill_null("").dictionary_encode()
    distinct = encoded.dictionary
    found = _by_pattern(distinct, pattern) if pattern else _from_numbers(distinct)
    for rearrange in (False, True):
        if (rest := ~found.valid).any():
            texts = distinct.filter(rest)
            more = _from_text(_rearranged(texts) if rearrange else texts, zone, order, style)
            found.micros[rest], found.valid[rest], found.absolute[rest] = more.micros, more.valid, more.absolute
    return found[encoded.indices.to_numpy()]


def _as_dates(values: pa.Array, zone: str, order: str | None, time_format: str | None) -> Timestamps:
    """Midnight in UTC, or at the offset that is written after it, is that date in `zone` too."""
    found = parse_timestamps(values, zone, order, None, time_format)
    micros, midnight = found.micros, found.micros % DAY == 0
    if pa.types.is_string(values.type) and (offset := pc.match_substring_regex(values, _OFFSET_MIDNIGHT)).true_count:
        in_utc = pc.replace_substring_regex(values, _OFFSET_MIDNIGHT, r"\1+00:00")
        micros, midnight = parse_timestamps(in_utc, zone, order, None, time_format).micros, midnight | mask(offset)
    return Timestamps(micros, found.valid, found.absolute & ~midnight)


def are_midnights(values: pa.Array, zone: str, order: str | None = None, time_format: str | None = None) -> bool:
    """Whether nearly all of these distinct times are midnight in the zone that they are written in."""
    found = _as_dates(values, zone, order, time_format)
    return bool(found.valid.any() and np.mean((~found.absolute & (found.micros % DAY == 0))[found.valid]) >= 0.9)


def with_clocks(
    days: Timestamps, clocks: pa.Array, zone: str, style: str | None, date_changes_at: str | None = None
) -> Timestamps:
    """Each day at the time that a column of its own gives. A clock before `date_changes_at` is on the next day."""
    if pa.types.is_timestamp(clocks.type):
        clocks = clocks.cast(pa.time64("us"), safe=False)
    # A spreadsheet that keeps a clock in a date cell gives it a day in 1899.
    texts = pc.replace_substring_regex(clocks.cast(pa.string()).fill_null(""), r"^(1899|1900|1970)-\d\d-\d\d[ T]", "")
    clock = _from_clocks(texts, zone, style)
    midnights = days.wall(zone) // DAY * DAY
    found = Timestamps(midnights + clock.micros, days.valid & clock.valid, clock.absolute)
    if change := date_changes_at and dates.clock_time(date_changes_at, None, zone):
        return replace(found, micros=found.micros + DAY * (found.wall(zone) < midnights + change[0]))
    return found


def _from_typed(values: pa.Array) -> Timestamps:
    zone = getattr(values.type, "tz", None)
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        return _nothing(len(values))
    micros = values.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).fill_null(0)
    return Timestamps(micros.to_numpy(), mask(values.is_valid()), np.full(len(values), zone is not None))


def _nothing(count: int) -> Timestamps:
    return Timestamps(np.zeros(count, np.int64), np.zeros(count, bool), np.zeros(count, bool))


def _iso(values: pa.Array) -> pa.Array | None:
    kinds = (pa.timestamp("us"), INSTANT, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
    return next((typed for kind in kinds if (typed := try_cast(values, kind)) is not None), None)


def _from_numbers(texts: pa.Array) -> Timestamps:
    found = _nothing(len(texts))
    numeric = pc.match_substring_regex(texts, r"^\d+([.,]\d+)?([eE]\+?\d+)?$")
    numbers = pc.replace_substring(pc.if_else(numeric, texts, "0"), ",", ".").cast(pa.float64()).to_numpy()
    for per_second in (1, 1e3, 1e6, 1e9):
        fits = (numbers >= _EPOCH_SECONDS[0] * per_second) & (numbers < _EPOCH_SECONDS[1] * per_second)
        found.micros[fits] = np.rint(numbers[fits] * (SECOND / per_second))
        found.absolute[fits] = True
    serial = (numbers >= _SERIAL_DAYS[0]) & (numbers < _SERIAL_DAYS[1])
    found.micros[serial] = np.rint((numbers[serial] - _SERIAL_1970) * 86_400).astype(np.int64) * SECOND
    return Timestamps(found.micros, found.absolute | serial, found.absolute)


def _split(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    spaced = pc.replace_substring_regex(texts, r"[\x{a0}\x{202f}]", " ")
    day, *clocks = (part.fill_null("") for part in pc.extract_regex(spaced, _SPLIT).flatten())
    return day, pc.binary_join_element_wise(*clocks, "")


def _rearranged(texts: pa.Array) -> pa.Array:
    for pattern, replacement in _REARRANGED:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _from_text(texts: pa.Array, zone: str, order: str | None, style: str | None) -> Timestamps:
    day_texts, clock_texts = _split(texts)
    encoded = day_texts.dictionary_encode()
    numbers = [dates.day_number(text, order) for text in encoded.dictionary.to_pylist()]
    days = pa.array(numbers, pa.int64()).take(encoded.indices)
    clock = _from_clocks(pc.if_else(pc.equal(clock_texts, ""), "00:00", clock_texts), zone, style)
    valid = mask(days.is_valid()) & clock.valid
    return Timestamps(days.fill_null(0).to_numpy() * DAY + clock.micros, valid, clock.absolute)


def _from_clocks(texts: pa.Array, zone: str, style: str | None) -> Timestamps:
    encoded = texts.dictionary_encode()
    found = _nothing(len(encoded.dictionary))
    for index, text in enumerate(encoded.dictionary.to_pylist()):
        if clock := dates.clock_time(text, style, zone):
            found.micros[index] = clock[0] - (clock[1] or 0)
            found.valid[index], found.absolute[index] = True, clock[1] is not None
    return found[encoded.indices.to_numpy()]


@lru_cache
def _own_terms(time_format: str) -> tuple[str, str | None]:
    """The order, and the pattern only if it says more than that: strptime is slow, and strict."""
    order, pattern = interpret(time_format)
    if pattern is None:
        return order, None
    probe = pa.array([PROBE.replace(tzinfo=UTC).strftime(pattern)])
    ours = parse_timestamps(probe, "UTC", order)
    return order, None if ours.valid[0] and ours.micros[0] == _by_pattern(probe, pattern).micros[0] else pattern


def _by_pattern(texts: pa.Array, pattern: str) -> Timestamps:
    found = _nothing(len(texts))
    for index, text in enumerate(texts.to_pylist()):
        try:
            moment = datetime.strptime(text, pattern)
        except ValueError:
            continue
        since = moment - _EPOCH.replace(tzinfo=UTC if moment.tzinfo else None)
        found.micros[index] = since // timedelta(microseconds=1)
        found.valid[index], found.absolute[index] = True, moment.tzinfo is not None
    return found


def date_order(texts: pa.Array) -> tuple[str | None, str]:
    """The order that these dates prove, OPEN if it matters and they prove none, and a date that shows why."""
    if _iso(texts) is not None:
        return None, ""
    days = pa.concat_arrays([_split(each)[0] for each in (texts, _rearranged(texts))]).unique().to_pylist()
    readings = {text: found for text in days if (found := dates.day_readings(text)) and None not in found}
    proofs = Counter(
        DAY_FIRST if DAY_FIRST in found else MONTH_FIRST
        for found in readings.values()
        if (DAY_FIRST in found) != (MONTH_FIRST in found)
    )
    two_ways = [text for text, found in readings.items() if dates.day_number(text, None) is None]
    example = next(iter(two_ways or readings), "")
    if not proofs:
        # Nobody writes the month first with points.
        order = DAY_FIRST if readings and all("." in text for text in readings) else OPEN if two_ways else None
    else:
        (order, most), *others = proofs.most_common()
        if others and (others[0][1] > 1 or others[0][1] == most):  # one stray date is a typing error
            return OPEN, example
    return (OPEN if order and _closer_year_first(list(readings.values()), order) else order), example


def _closer_year_first(readings: list[dict[str | None, int]], order: str) -> bool:
    """25-03-14, 25-03-15: two days in a row, or one day in two years?"""
    if not all(order in found and YEAR_FIRST in found for found in readings):
        return False
    return bool(np.ptp([found[YEAR_FIRST] for found in readings]) < np.ptp([found[order] for found in readings]) / 10)


def time_style(texts: pa.Array) -> str | None:
    """Is "10:00-11:00" an hour's interval, or ten o'clock eleven hours west of UTC?"""
    ranged = texts.filter(pc.match_substring_regex(texts, r"[ ,]\d{1,2}:\d\d\s*[-–]\s*\d{1,2}:\d\d$"))
    spans = [dates.RANGE.fullmatch(text) for text in _split(ranged)[1].unique().to_pylist()]
    ends = {span[2] for span in spans if span}
    offsets = len(ends) <= 2 and all(map(_WESTERN_OFFSET.fullmatch, ends))  # a zone has two at most
    return None if offsets else "range"


def clock_style(texts: pa.Array) -> str | None:
    """How a column that holds only clocks writes them."""
    values = [text for text in texts.to_pylist() if re.search(r"\d", text)]
    if any(dates.RANGE.fullmatch(text) for text in values):
        return "range"
    digits = [text for text in values if text.isdecimal()]
    if any(re.fullmatch(r"0[.,](\d|\d{3,})", text) for text in values):
        return "fraction"
    if 2 * len(digits) <= len(values):
        return None
    longest = max(map(len, digits))
    return "hhmmss" if longest > 4 else "hhmm" if longest > 2 or max(map(int, digits)) > 24 else "hour"
