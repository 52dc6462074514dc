"""The columns in an expression, and what it does with each."""

from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from offkilter.sql.parsing import bare, function_of, parsed

# number: calculated with. text: given to a string function. compared: with a string. counted: or tested for null.
# passed: handed on unchanged, by itself or through coalesce. any: something else, so the values decide.
Use = Literal["number", "text", "compared", "counted", "passed", "any"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


COALESCE = _words("coalesce nvl ifnull")
# Calls that need no brackets. A column of that name comes first.
_BARE_CALLS = _words("user current_user session_user current_date current_time current_timestamp")
_UNIT_FIRST = _words("dateadd date_add datediff date_diff timediff timestampadd timestampdiff")  # given 3 arguments
OF_NUMBERS = _words(
    "sum try_sum avg try_avg mean median std stddev stddev_pop stddev_samp variance var_pop var_samp skewness kurtosis"
    " percentile percentile_approx approx_percentile abs round bround floor ceil ceiling sqrt exp ln log log10 log2"
    " log1p pow power sign signum mod pmod try_divide timestamp_seconds timestamp_millis timestamp_micros from_unixtime"
)
_OF_TEXT = _words(
    "substring substring_index left right lower upper lcase ucase initcap trim ltrim rtrim btrim replace"
    " translate regexp_extract regexp_extract_all regexp_replace regexp_like regexp_substr split split_part length len"
    " char_length lpad rpad instr locate contains startswith endswith concat concat_ws md5 sha1 sha2 hash xxhash64"
    " string get_json_object from_json parse_url to_number try_to_number"
)
_OF_PATTERNS = _words("to_date try_to_date to_timestamp try_to_timestamp unix_timestamp to_unix_timestamp")
_COUNTS = _words("count approx_count_distinct isnull isnotnull")
_TO_DATE = _words("date to_date try_to_date make_date try_make_date")
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg)
_EQUALITY = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)
_ORDER = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)


@dataclass(frozen=True)
class Mention:
    name: str
    use: Use
    certain: bool  # False for a word that may be SQL's own
    member: str | None  # `b` in `a.b`
    # Inside coalesce: the columns that stand in for each other, and whether something else stands in for all.
    stand_ins: tuple[str, ...] = ()
    has_default: bool = False


def mentions(key: str, sql: str) -> list[Mention]:
    tree, found = parsed(sql, key), []
    for column in _columns(tree):
        first, *members = column.parts
        is_name = bool(first.args.get("quoted")) or first.name.lower() not in _BARE_CALLS
        certain = is_name and not tree.find(exp.Select)
        # The innermost coalesce around it, however deep: coalesce(round(a), b).
        call = column.parent
        while call and function_of(call) not in COALESCE:
            call = call.parent
        stand_ins = tuple(each.parts[0].name for each in _columns(call)) if call else ()
        has_default = call is not None and not _columns(call.expressions[-1])
        member = members[0].name if members else None
        found.append(Mention(first.name, "any" if member else _use(column), certain, member, stand_ins, has_default))
    return found


def can_not_raise(sql: str) -> bool:
    """Whether the expression only tests values, and so is safe on any row."""
    tree = parsed(sql)
    harmless = {"", "case", "if", "lower", "upper", "trim", *COALESCE}
    # A constant such as DATE '2025-01-01' is a cast too.
    calls = (node for node in tree.walk() if not (isinstance(node, exp.Cast) and node.this.is_string))
    return not tree.find(exp.Div, exp.IntDiv, exp.Mod, exp.Bracket) and set(map(function_of, calls)) <= harmless


def gives_date(sql: str) -> bool:
    """Whether it is plain that the values have no clock."""
    return _is_date(parsed(sql))


def _is_date(node: exp.Expr) -> bool:
    node = bare(node)
    if function_of(node) in COALESCE:
        return all(map(_is_date, node.expressions))
    return node.to.is_type("date") if isinstance(node, exp.Cast) else function_of(node) in _TO_DATE


def _columns(tree: exp.Expr) -> list[exp.Column]:
    return [column for column in tree.find_all(exp.Column, bfs=False) if not _is_unit(column)]


def _is_unit(column: exp.Column) -> bool:
    call = column.parent
    return call is not None and function_of(call) in _UNIT_FIRST and len(call.expressions) == 3 and column.index == 0


def _use(value: exp.Expr) -> Use:
    user = value.parent
    if user is None:
        return "passed"
    if isinstance(user, exp.Paren | exp.Alias) or function_of(user) in COALESCE:
        return _use(user)
    if isinstance(user, exp.Distinct) and user.parent:
        user = user.parent
    others = [bare(each) for each in user.iter_expressions() if each is not value]
    if isinstance(user, _ARITHMETIC):
        return "any" if any(isinstance(each, exp.Interval) for each in others) else "number"
    if isinstance(user, exp.DPipe | exp.Like | exp.ILike | exp.RegexpLike):
        return "text"
    if isinstance(user, exp.Cast):
        return "text" if user.to.is_type(*exp.DataType.TEXT_TYPES) else "any"
    if isinstance(user, _EQUALITY + _ORDER) and any(each.is_number for each in others):
        return "number"
    if isinstance(user, _EQUALITY) and any(each.is_string for each in others):
        return "compared"
    if isinstance(user, exp.Is) and isinstance(user.expression, exp.Null):
        return "counted"
    return _use_in_call(value, user)


def _use_in_call(value: exp.Expr, call: exp.Expr) -> Use:
    function = function_of(call)
    is_subject = value.arg_key == "this" or value.index == 0
    if function in {"min", "max"}:  # a metric is a number, but max(at) - min(at) is a length of time
        whole = call.parent if isinstance(call.parent, exp.Filter) else call
        return "number" if whole.parent is None else "any"
    if function in OF_NUMBERS:
        return "number"
    if function in _OF_TEXT and (is_subject or function.startswith("concat")):
        return "text"
    if function in _OF_PATTERNS and len(call.expressions) > 1:
        return "text"
    return "counted" if function in _COUNTS else "any"
