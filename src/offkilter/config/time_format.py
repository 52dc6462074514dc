"""`source.time_format`: "day first", "month first", or a pattern such as %d/%m/%Y or dd/MM/yyyy."""

import re
from datetime import datetime

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
_WORDS = {"dayfirst": DAY_FIRST, "monthfirst": MONTH_FIRST, "yearfirst": YEAR_FIRST}
_WORDS |= {order: order for order in _WORDS.values()}
_LETTERS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d", "d": "%d"}
_LETTERS |= {"hh": "%H", "h": "%H", "ss": "%S", "s": "%S", "a": "%p", "eee": "%a", "eeee": "%A", "t": "T"}
# Every part differs from every other, and the day could be a month.
PROBE = datetime(2013, 4, 7, 17, 28, 39)


def interpret(given: str) -> tuple[str, str | None]:
    """The order of day, month and year, and the pattern in strptime's terms if one was given."""
    if word := _WORDS.get(re.sub(r"[\s_-]", "", given.lower())):
        return word, None
    pattern = given if "%" in given else _from_letters(given)
    pattern = re.sub(r"%[-#]", "%", pattern).replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%e", "%d")
    try:
        aware = PROBE.astimezone() if re.search("%[zZ]", pattern) else PROBE
        if datetime.strptime(aware.strftime(pattern), pattern).year != PROBE.year:
            raise ValueError
    except (ValueError, re.error):
        raise ValueError(
            f'"{given}" is not a date pattern. Write day first, month first, or a pattern such as %d/%m/%Y %H:%M.'
        ) from None
    first = re.findall(r"%([dmbByY])", pattern)[0]
    return {"d": DAY_FIRST, "y": YEAR_FIRST, "Y": YEAR_FIRST}.get(first, MONTH_FIRST), pattern


def _from_letters(given: str) -> str:
    pattern = ""
    for match in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", given):
        run, after_hours = match[0], re.search(r"%[HI]\W?$", pattern)
        if match[1] is not None:
            pattern += match[1]
        elif after_hours and run.lower() in {"mm", "m"}:
            pattern += "%M"
        elif run[0] == "S" and "%S" in pattern:
            pattern += "%f"
        else:
            pattern += "%z" if run[0] in "XxZ" else _LETTERS.get(run.lower(), run)
    return pattern.replace("%H", "%I") if "%p" in pattern else pattern
