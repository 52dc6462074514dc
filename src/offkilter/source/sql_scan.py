"""Finds the columns in a Spark SQL expression, and what it does with each, without Spark."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from offkilter.errors import OffkilterError

# number: calculated with. text: given to a string function. compared: with a string. counted: or tested for null.
# passed: handed on unchanged, by itself or through coalesce. any: something else, so the values decide.
Use = Literal["number", "text", "compared", "counted", "passed", "any"]

_TOKEN = re.compile(
    r"""\s+|--[^\n]*|/\*.*?\*/|(?P<string>[rR](?:'[^']*'|"[^"]*")|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    r"|(?P<quoted>`(?:``|[^`])*`)|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?i:bd|[lsydf])?(?!\w))"
    r"|(?P<word>\w+)|(?P<mark><=>|<>|!=|==|<=|>=|\|\||->|=>|::|.)",
    re.DOTALL,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESERVED = _words("and or not in is null true false case when then else as distinct like ilike rlike between")
# Words that SQL uses bare, and that are still a column if a file has one of that name.
_KEYWORDS = _words(
    "all any some asc desc by both leading trailing from for placing collate current row rows range unbounded preceding"
    " following div end escape exists filter first last nulls ignore respect group within interval to order over"
    " partition regexp unknown where at zone time local date timestamp timestamp_ltz timestamp_ntz x user current_date"
    " current_time current_timestamp current_user session_user year years yr yrs y yearofweek quarter qtr month months"
    " mon mons week weeks w day days d dayofweek dow dayofweek_iso dow_iso doy dayofyear hour hours h hr hrs minute"
    " minutes m min mins second seconds s sec secs millisecond milliseconds microsecond microseconds"
)
_COALESCE = _words("coalesce nvl ifnull")
_OF_NUMBERS = _words(
    "sum try_sum avg try_avg mean median std stddev stddev_pop stddev_samp variance var_pop var_samp skewness kurtosis"
    " percentile percentile_approx approx_percentile abs round bround floor ceil ceiling sqrt exp ln log log10 log2"
    " log1p pow power sign signum mod pmod try_divide timestamp_seconds timestamp_millis timestamp_micros from_unixtime"
)
_OF_TEXT = _words(
    "substr substring substring_index left right lower upper lcase ucase initcap trim ltrim rtrim btrim replace"
    " translate regexp_extract regexp_extract_all regexp_replace regexp_like regexp_substr split split_part length len"
    " char_length lpad rpad instr locate contains startswith endswith concat concat_ws md5 sha1 sha2 hash xxhash64"
    " string get_json_object from_json parse_url to_number try_to_number"
)
_OF_PATTERNS = _words("to_date to_timestamp try_to_timestamp unix_timestamp to_unix_timestamp")
_COUNTS = _words("count approx_count_distinct isnull isnotnull")
_ARITHMETIC, _EQUALITY = _words("+ - * / % div"), _words("= == != <> <=>")
_COMPARISON = _EQUALITY | _words("< > <= >=")


@dataclass(frozen=True)
class Mention:
    name: str
    use: Use
    certain: bool  # False for a word that may be SQL's own
    member: str | None  # `b` in `a.b`
    # Inside coalesce: the columns that stand in for each other, and whether something else stands in for all.
    stand_ins: tuple[str, ...] = ()
    has_default: bool = False


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str  # in lower case, unless it is a string or in backticks
    name: str = ""


@dataclass
class _Call:
    function: str
    start: int
    end: int = 0
    commas: list[int] = field(default_factory=list)


_EDGE = _Token("mark", "")


def mentions(key: str, sql: str) -> list[Mention]:
    tokens = _tokens(key, sql)
    calls = _enclosing_calls(key, tokens)
    local, subquery = _lambda_variables(tokens), any(token.text == "select" for token in tokens)
    columns = [index for index in range(len(tokens)) if _is_column(tokens, index) and tokens[index].text not in local]
    found = []
    for index in columns:
        token, call = tokens[index], calls[index]
        certain = not subquery and (token.kind == "quoted" or token.text not in _KEYWORDS)
        member = _at(tokens, index + 2).name if _at(tokens, index + 1).text == "." else None
        # The innermost coalesce around it, however deep: coalesce(round(a), b).
        while call and call.function not in _COALESCE:
            call = calls[call.start]
        together = [each for each in columns if call and call.start < each < call.end]
        has_default = call is not None and not any(each > max(call.commas, default=0) for each in together)
        stand_ins = tuple(tokens[each].name for each in together)
        found.append(Mention(token.name, _use(tokens, calls, index, index), certain, member, stand_ins, has_default))
    return found


def is_plain_name(name: str) -> bool:
    """Whether a column of this name needs no backticks."""
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)) and name.lower() not in _RESERVED | _KEYWORDS


def can_not_raise(sql: str) -> bool:
    """Whether the expression only tests values, and so is safe on any row."""
    tokens = _tokens("", sql)
    called = {before.text for before, token in pairwise(tokens) if token.text == "("}
    risky = {name for name in called if name.isidentifier()} - _RESERVED - _COALESCE - _words("lower upper trim")
    return not risky and not any(token.text in {"/", "%", "div", "::", "["} for token in tokens)


def _tokens(key: str, sql: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(sql):
        kind, text = match.lastgroup, match[0]
        if kind == "mark" and text in "'\"`":
            raise OffkilterError(f"{key}: the {text} at character {match.start() + 1} is never closed in: {sql}")
        if kind == "quoted":
            tokens.append(_Token(kind, text, text[1:-1].replace("``", "`")))
        elif kind:
            tokens.append(_Token(kind, text if kind == "string" else text.lower(), text))
    if not tokens:
        raise OffkilterError(f"{key}: is empty. Write a Spark SQL expression.")
    return tokens


def _at(tokens: list[_Token], index: int) -> _Token:
    return tokens[index] if 0 <= index < len(tokens) else _EDGE


def _enclosing_calls(key: str, tokens: list[_Token]) -> list[_Call | None]:
    """For each token, the innermost brackets around it."""
    stack: list[_Call] = []
    around: list[_Call | None] = []
    for index, token in enumerate(tokens):
        if token.text == ")":
            if not stack:
                raise OffkilterError(f'{key}: has a ")" with no "(" before it.')
            stack.pop().end = index
        around.append(stack[-1] if stack else None)
        if token.text == "(":
            before = _at(tokens, index - 1)
            stack.append(_Call(before.text if before.kind == "word" and before.text not in _RESERVED else "", index))
        elif token.text == "," and stack:
            stack[-1].commas.append(index)
    if stack:
        raise OffkilterError(f'{key}: has a "(" that is never closed.')
    return around


def _lambda_variables(tokens: list[_Token]) -> set[str]:
    names = set()
    for arrow in (index for index, token in enumerate(tokens) if token.text == "->"):
        start = arrow - 1
        while _at(tokens, arrow - 1).text == ")" and tokens[start].text != "(":
            start -= 1
        names |= {token.text for token in tokens[max(start, 0) : arrow]}
    return names


def _is_column(tokens: list[_Token], index: int) -> bool:
    token, before, after = tokens[index], _at(tokens, index - 1), _at(tokens, index + 1)
    if token.kind not in {"word", "quoted"} or token.text in _RESERVED or before.text in {".", "::", "collate"}:
        return False
    # Everything from AS to the closing bracket is a type: cast(a AS map<string, int>).
    boundaries = (each.text for each in reversed(tokens[:index]) if each.text in {"as", "(", ")"})
    if next(boundaries, "") == "as":
        return False
    unit = token.text in _KEYWORDS and (before.kind in {"number", "string"} or after.kind == "string")
    return not unit and after.text not in {"(", "=>"}


def _use(tokens: list[_Token], calls: list[_Call | None], first: int, last: int) -> Use:
    """What is done with the value of the tokens from `first` to `last`."""
    before, after, call = _at(tokens, first - 1), _at(tokens, last + 1), calls[first]
    ahead = [token for token in tokens[last + 1 : last + 6] if token.text not in {"not", "(", "-"}] + [_EDGE] * 2
    if before.text in _ARITHMETIC or after.text in _ARITHMETIC:
        return "number"
    if "||" in {before.text, after.text} or ahead[0].text in {"like", "ilike", "rlike", "regexp"}:
        return "text"
    if after.text == "as" and _at(tokens, last + 2).text in {"string", "varchar"}:
        return "text"
    for operator, other in ((ahead[0], ahead[1]), (before, _at(tokens, first - 2))):
        if other.kind == "number" and operator.text in _COMPARISON | {"in", "between"}:
            return "number"
        if other.kind == "string" and operator.text in _EQUALITY | {"in"}:
            return "compared"
    if after.text == "is" and ahead[1].text == "null":
        return "counted"
    if before is _EDGE and after is _EDGE:
        return "passed"
    if call is None or before.text not in {"(", ",", "distinct"} or after.text not in {")", ","}:
        return "any"
    if call.function in _COALESCE or not call.function:
        return _use(tokens, calls, call.start - bool(call.function), call.end)
    if call.function in _OF_NUMBERS:
        return "number"
    subject = before.text == "(" or call.function.startswith("concat")
    if (call.function in _OF_TEXT and subject) or (call.function in _OF_PATTERNS and call.commas):
        return "text"
    return "counted" if call.function in _COUNTS else "any"
