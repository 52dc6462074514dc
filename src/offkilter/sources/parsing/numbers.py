"""Numbers as people write them: 1.234,50 €, (12.00), 7-."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.sources.layout import OPEN

# What exports write for "no value". Where numbers or times are expected, these are blank and not unreadable.
MISSING = ("na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "nat", "<na>", "\\n", "-", "--", "–", "—", "?")
# What a calculation leaves where it has no result: infinity, or a spreadsheet's error such as #DIV/0! or #WERT!
_NO_RESULT = r"(?i)^(?:[-+]?(?:inf|infinity|∞|1\.#inf0*)|#[¡¿]?\pL[\pL/0]*[!?]|#NV|#ERROR|#{3,}|Err:\d{3})$"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|ZAR|SGD|HKD|KRW|AED|ILS"
_CURRENCY = rf"(?:(?:US|CA|AU|NZ|HK|[RCAS])?\p{{Sc}}|{_CODES}|[kK]r\.?|zł|Kč|Ft|Fr\.|Rs\.?)"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_GROUP = r"[ \x{a0}\x{202f}\x{2009}'’]"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards type ASCII
# Each rewrites a spelling towards an optional minus and then digits with their marks.
_REWRITES = (
    ("[−–]", "-"),
    (rf"^([-+(]?){_SPACE}*{_CURRENCY}{_SPACE}*([-+(.,\d].*)$", r"\1\2"),
    (rf"^(.*[\d)-]){_SPACE}*(?:{_CURRENCY}|%)([-)]?)$", r"\1\2"),
    (r"^(.*\d)[.,]--?$", r"\1"),
    (rf"^\({_SPACE}*([.,\d].*?){_SPACE}*\)$", r"-\1"),
    (rf"^([.,\d].*?){_SPACE}*-$", r"-\1"),
    (rf"^(?:\+|(-)){_SPACE}*([.,\d].*)$", r"\1\2"),
)


def without_missing(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(MISSING)), None, values)


def has_no_result(values: pa.Array) -> pa.Array:
    """Which texts stand for a calculation that failed."""
    return pc.match_substring_regex(values, _NO_RESULT).fill_null(False)


def parse_numbers(values: pa.Array, decimal: str | None) -> tuple[pa.Array, pa.Array]:
    """The numbers, and which values are unreadable. With no `decimal`, one that could be two numbers is."""
    if decimal == "." and (plain := try_cast(values, pa.float64())) is not None:
        return finite(plain)
    encoded = values.dictionary_encode()
    distinct = without_missing(encoded.dictionary)
    bare = _bare(distinct)
    if decimal:
        numbers = _with_mark(bare, decimal)
    else:
        by_point, by_comma = _with_mark(bare, "."), _with_mark(bare, ",")
        numbers = pc.if_else(pc.not_equal(by_point, by_comma).fill_null(False), None, pc.coalesce(by_point, by_comma))
    numbers, _ = finite(numbers)
    unreadable = pc.and_(distinct.is_valid(), numbers.is_null())
    return numbers.take(encoded.indices), unreadable.take(encoded.indices).fill_null(False)


def finite(numbers: pa.Array) -> tuple[pa.Array, pa.Array]:
    """NaN is blank, and infinity is unreadable."""
    return pc.if_else(pc.is_finite(numbers), numbers, None), pc.is_inf(numbers).fill_null(False)


def read_either_way(values: pa.Array) -> tuple[pa.Array, str | None]:
    """Which values are numbers, and the decimal mark that they prove: OPEN if it matters and none does."""
    plain = try_cast(values, pa.float64())
    if plain is not None and not pc.any(pc.match_substring_regex(values, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")).as_py():
        return pc.is_finite(plain), "." if pc.any(pc.match_substring(values, ".")).as_py() else None
    bare = _bare(values)
    by_point, by_comma = _with_mark(bare, "."), _with_mark(bare, ",")
    points = pc.and_(by_point.is_valid(), by_comma.is_null()).true_count
    commas = pc.and_(by_comma.is_valid(), by_point.is_null()).true_count
    readable = pc.or_(by_point.is_valid(), by_comma.is_valid())
    if points != commas:
        return readable, "." if points > commas else ","
    return readable, OPEN if points or pc.any(pc.not_equal(by_point, by_comma)).as_py() else None


def two_way_example(values: pa.Array) -> str:
    """A value such as 1,234 that depends on the decimal mark: one with a comma if there is any, and "" if none."""
    marked = values.filter(pc.match_substring_regex(values, r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}\D*$"))
    with_comma = marked.filter(pc.match_substring(marked, ","))
    return (with_comma or marked)[0].as_py() if marked else ""


def try_cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless Arrow can read every value."""
    try:
        values[:64].cast(kind)  # a cast that fails is slow
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None


def _bare(values: pa.Array) -> pa.Array:
    if pc.match_substring_regex(values, r"[\x{ff10}-\x{ff19}]").true_count:
        values = pa.array([each and each.translate(_FULL_WIDTH) for each in values.to_pylist()], values.type)
    decorated = pc.invert(pc.match_substring_regex(values, r"^-?[\d.,]+$|^\D*$")).fill_null(False)
    if not decorated.true_count:
        return values
    rewritten = values.filter(decorated)
    for pattern, replacement in _REWRITES:
        rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
    return pc.replace_with_mask(values, decorated, rewritten)


def _with_mark(bare: pa.Array, decimal: str) -> pa.Array:
    point, thousands = re.escape(decimal), re.escape("," if decimal == "." else ".")
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|[1-9]\d{{0,2}}(?:{_GROUP}\d{{3}})+{indian})"
    fits = pc.match_substring_regex(bare, rf"^-?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$")
    digits = pc.replace_substring_regex(pc.if_else(fits, bare, None), f"{thousands}|{_GROUP}", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
