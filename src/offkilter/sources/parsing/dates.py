"""One date or one clock, as people write it."""

import re
import unicodedata
from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from offkilter.config.time_format import DAY_FIRST, MONTH_FIRST, YEAR_FIRST

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
# A row's time lies between these days (2 January 1900 and 2200). Beyond them are placeholders and typing errors.
FIRST_DAY, LAST_DAY = -25_566, 84_006
_EPOCH = date(1970, 1, 1).toordinal()
_LAST_SHORT_YEAR = 68  # as in POSIX: 69 is 1969

# English, German, French, Spanish, Italian, Dutch and Portuguese, without accents. Any unmistakable start will do.
_MONTHS = (
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz maerz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_WEEKDAY = re.compile(r"^(?:mo|tu|we|th|fr|sa|su|di|mi|do|so)[a-z]*\.?,?\s+(?=.*\d.*\W\d)")
_NUMERIC = re.compile(r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_CLOCK = re.compile(
    r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?(?:\s*uhr)?"
    r"\s*(?P<name>[a-z]{1,5})?\s*(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
    r"(?:\s*(?:\[[\w/+-]+\]|\([\w ]+\)|(?<=\d )[a-z]{3,5}))?",
    re.IGNORECASE,
)
RANGE = re.compile(r"(\d{1,2}[:.]\d\d(?::\d\d)?)\s*[-–]\s*(\d{1,2}[:.]\d\d(?::\d\d)?)")
# Hours from UTC. CST, IST and BST mean several things, so they are only known as the source zone's own.
_ZONE_NAMES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONE_NAMES |= {"mez": 1, "mesz": 2, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


@lru_cache(maxsize=65536)
def day_number(text: str, order: str | None) -> int | None:
    """Days since 1970. With no `order`, a date that could be two days is None, like one that is unreadable."""
    readings = day_readings(text)
    if None in readings:
        return readings[None]
    if order:
        return readings.get(order)
    days = {day for each, day in readings.items() if each != YEAR_FIRST}
    return days.pop() if len(days) == 1 else None


@lru_cache(maxsize=65536)
def day_readings(text: str) -> dict[str | None, int]:
    """The day for each order in which the text is a date. The key None says that order does not come into it."""
    plain = "".join(mark for mark in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(mark))
    plain = _WEEKDAY.sub("", re.sub(r"[年月]", "-", plain).removesuffix("日")).strip(" ,")
    if match := _NUMERIC.fullmatch(plain):
        first, _, second, third = match.groups()
        found: dict[str | None, int | None] = {None: _day(first, second, third)}
        if len(first) <= 2:
            found = {DAY_FIRST: _day(third, second, first), MONTH_FIRST: _day(third, first, second)}
            found[YEAR_FIRST] = _day(first, second, third) if len(third) <= 2 else None
    elif re.fullmatch(r"(19|20)\d{6}", plain):
        found = {None: _day(plain[:4], plain[4:6], plain[6:])}
    else:
        found = {None: _with_month_name(plain)}
    return {order: day for order, day in found.items() if day is not None}


def _with_month_name(plain: str) -> int | None:
    parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th|er)\b|\b(de|of)\b", " ", plain))
    numbers, words = [part for part in parts if part.isdecimal()], [part for part in parts if not part.isdecimal()]
    if len(numbers) != 2 or len(words) != 1 or len(words[0]) < 3:
        return None
    months = [str(month) for month, names in enumerate(_MONTHS, 1) if f" {words[0]}" in f" {names}"]
    day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    return _day(year, months[0], day) if len(months) == 1 else None


def _day(year: str, month: str, day: str) -> int | None:
    if len(year) not in {2, 4} or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) <= _LAST_SHORT_YEAR else 1900
    try:
        return date(century + int(year), int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


@lru_cache(maxsize=131072)
def clock_time(text: str, style: str | None, zone: str) -> tuple[int, int | None] | None:
    """Microseconds since midnight, and the offset from UTC in microseconds if the text has one."""
    if style == "range" and (span := RANGE.fullmatch(text)):
        text = span[1]
    elif style == "fraction" and re.fullmatch(r"0([.,]\d+)?", text):
        return round(float(text.replace(",", ".")) * 86_400) * SECOND, None
    elif style in {"hhmm", "hhmmss"} and text.isdecimal():
        text = ":".join(re.findall("..", text.zfill(len(style))))
    else:
        text = re.sub(r"^(\d\d)(\d\d)(\d\d)?(?!\d)", lambda packed: ":".join(filter(None, packed.groups())), text)
    match = _CLOCK.fullmatch(text)
    if not match or not (match["minute"] or match["half"] or style == "hour"):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if match["half"].lower() == "p" else 0)
    micros = (hour * 3600 + minute * 60 + second) * SECOND + int((match["fraction"] or "0")[:6].ljust(6, "0"))
    if minute > 59 or second > 60 or micros > (2 * DAY if style == "overnight" else DAY):
        return None
    if match["sign"]:
        minutes = int(match["hours"]) * 60 + int(match["minutes"] or 0)
        return (micros, int(f"{match['sign']}{minutes}") * MINUTE) if minutes <= 14 * 60 else None
    if match["name"]:
        offset = _zone_names(zone).get(match["name"].lower())
        return None if offset is None else (micros, offset)
    return micros, None


@lru_cache
def _zone_names(zone: str) -> dict[str, int]:
    seasons = [datetime(2024, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    own = {str(moment.tzname()).lower(): moment.utcoffset() for moment in seasons}
    known = {name: hours * HOUR for name, hours in _ZONE_NAMES.items()}
    return known | {name: int(offset.total_seconds()) * SECOND for name, offset in own.items() if offset is not None}
