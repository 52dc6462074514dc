"""What kind of quantity an aggregate expression is, whatever scaling, rounding and defaults surround it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import add, mul, sub, truediv
from typing import Any, Literal

from sqlglot import exp

from offkilter.sql.columns import COALESCE, OF_NUMBERS
from offkilter.sql.parsing import bare, function_of, parsed

Shape = Literal["count", "sum", "average", "gauge"]
Merge = Literal["add", "min", "max", "mean"]  # each skips a null, and a mean is weighted by rows

_AGGREGATES: dict[str, tuple[Shape, Merge | None]] = {
    **dict.fromkeys(("count", "count_if"), ("count", "add")),
    **dict.fromkeys(("sum", "try_sum"), ("sum", "add")),
    **dict.fromkeys(("avg", "try_avg", "mean"), ("average", "mean")),
    "approx_count_distinct": ("count", None),
    "min": ("gauge", "min"),
    "max": ("gauge", "max"),
}
_OTHER_AGGREGATES = {"percentile", "percentile_approx", "approx_percentile", "std", "collect_set", "collect_list"}
_ROUNDING = {"round", "bround", "rint", "floor", "ceil", "ceiling", "int", "bigint", "decimal"}
_OPERATORS = {"try_add": exp.Add, "try_subtract": exp.Sub, "try_multiply": exp.Mul, "try_divide": exp.Div}
_OF_CONSTANTS: dict[str, Any] = {"add": add, "sub": sub, "mul": mul, "div": truediv, "pow": pow, "power": pow}
_REVERSED: dict[Merge | None, Merge | None] = {"min": "max", "max": "min"}


@dataclass(frozen=True)
class Aggregate:
    shape: Shape = "gauge"
    merge: Merge | None = None  # how its values over disjoint rows give exactly that over all of them
    size_sql: str | None = None  # what one row puts into a sum or an average
    counts_rows: bool = False
    nullable: bool = True

    @property
    def adds_up(self) -> bool:
        return self.shape in {"count", "sum"}


@lru_cache(maxsize=1024)
def aggregate_of(sql: str) -> Aggregate:
    return _aggregate(parsed(sql))


def divides(sql: str) -> bool:
    tree = parsed(sql)
    return any(isinstance(n, exp.Div | exp.IntDiv | exp.Mod) or function_of(n) in {"mod", "pmod"} for n in tree.walk())


def row_expressions(sql: str, derived: Collection[str] = ()) -> list[str]:
    """What its aggregates compute for each row, beyond taking a column. A `derived` one may need a cast to a number."""
    found, untyped = [], {name.lower() for name in derived}
    for call in (each for each in parsed(sql).find_all(exp.Anonymous) if _is_aggregate(function_of(each))):
        condition = call.parent.expression.this if isinstance(call.parent, exp.Filter) else None
        is_numeric = function_of(call) in OF_NUMBERS
        for each in call.expressions:
            for value in each.expressions if isinstance(each, exp.Distinct) else [each]:
                if isinstance(value, exp.Column | exp.Star | exp.Literal) and value.name.lower() not in untyped:
                    found += [condition.sql("spark", comments=False)] if condition else []
                else:  # positive() casts text as sum() does
                    cast = exp.Anonymous(this="positive", expressions=[value.copy()]) if is_numeric else value
                    found.append(_row_sql(cast, condition))
    return list(dict.fromkeys(found))


def _is_aggregate(function: str) -> bool:
    known = exp.FUNCTION_BY_NAME.get(function.upper(), exp.Func)
    return function in _AGGREGATES or function in _OTHER_AGGREGATES or issubclass(known, exp.AggFunc)


def _row_sql(value: exp.Expr, condition: exp.Expr | None) -> str:
    value = exp.Case(ifs=[exp.If(this=condition.copy(), true=value.copy())]) if condition else value
    return value.sql("spark", comments=False)


def _aggregate(node: exp.Expr) -> Aggregate:
    node = bare(node)
    function, arguments = function_of(node), node.expressions
    if isinstance(node, exp.Filter):
        return _call(node.this, node.expression.this)
    if function in _AGGREGATES:
        return _call(node, None)
    if isinstance(node, exp.Neg):
        return _scaled(_aggregate(node.this), -1)
    if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div | exp.IntDiv):
        return _arithmetic(type(node), node.left, node.right)
    if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.NUMERIC_TYPES):
        return _aggregate(node.this) if node.to.is_type("double", "float") else _rounded(_aggregate(node.this))
    if isinstance(node, exp.Case):
        return _one_of([*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default") or exp.Null()])
    if not isinstance(node, exp.Anonymous) or not arguments:
        return Aggregate()
    if function in _OPERATORS and len(arguments) == 2:
        return _arithmetic(_OPERATORS[function], *arguments)
    if function in {"size", "cardinality", "array_size"} and function_of(arguments[0]).startswith("collect_"):
        return Aggregate("count")
    if function in {"if", "greatest", "least"}:
        return _one_of(arguments[function == "if" :])
    return _wrapped(function, arguments)


def _wrapped(function: str, arguments: list[exp.Expr]) -> Aggregate:
    inner, zero = _aggregate(arguments[0]), all(_constant(each) == 0 for each in arguments[1:])
    if function in {"double", "float", "positive"}:
        return inner
    if function == "negative":
        return _scaled(inner, -1)
    if function in _ROUNDING:
        return _rounded(inner, to_tens=any((_constant(each) or 0) < 0 for each in arguments[1:]))
    if function == "abs":
        return inner if inner.shape == "count" else replace(inner, merge=None)
    if function in {*COALESCE, "zeroifnull"} and zero:
        return replace(inner, merge=inner.merge if inner.adds_up else None, nullable=False)
    if function in {"nullif", "nullifzero"} and zero:
        return replace(inner, merge=None, counts_rows=False, nullable=True)
    return _one_of(arguments) if function in COALESCE else Aggregate()


def _call(call: exp.Expr, condition: exp.Expr | None) -> Aggregate:
    if function_of(call) not in _AGGREGATES or not call.expressions:
        return Aggregate()
    (shape, merge), value = _AGGREGATES[function_of(call)], bare(call.expressions[0])
    if isinstance(value, exp.Distinct):
        return Aggregate(shape, merge if shape == "gauge" else None, nullable=shape != "count")
    if shape == "count":
        every_row = function_of(call) == "count" and not condition and isinstance(value, exp.Star | exp.Literal)
        return Aggregate(shape, merge, counts_rows=every_row, nullable=False)
    if shape == "average" and (condition or not isinstance(value, exp.Column)):
        merge = None  # the number of rows that it is over is not known
    return Aggregate(shape, merge, _row_sql(value, condition) if shape != "gauge" else None)


def _arithmetic(kind: type[exp.Expr], left: exp.Expr, right: exp.Expr) -> Aggregate:
    first, second, before, after = _aggregate(left), _aggregate(right), _constant(left), _constant(right)
    if kind is exp.Mul and (before or after):
        return _scaled(second, before) if before else _scaled(first, after or 1)
    if kind in {exp.Div, exp.IntDiv} and after:
        return _scaled(first, 1 / after) if kind is exp.Div else _rounded(_scaled(first, 1 / after))
    if kind not in {exp.Add, exp.Sub}:
        return Aggregate()
    if 0 in {before, after}:
        return first if after == 0 else _scaled(second, 1 if kind is exp.Add else -1)
    if not (first.adds_up and second.adds_up):
        return Aggregate()
    # If some rows leave one side null, their share of the other side is lost with it.
    nullable = first.nullable or second.nullable
    return Aggregate(
        "count" if kind is exp.Add and first.shape == second.shape == "count" else "sum",
        "add" if first.merge == second.merge == "add" and not nullable else None,
        nullable=nullable,
    )


def _scaled(inner: Aggregate, factor: float) -> Aggregate:
    if factor == 1:
        return inner
    return Aggregate(
        "sum" if inner.shape == "count" else inner.shape,  # it need no longer be whole, or positive
        _REVERSED.get(inner.merge, inner.merge) if factor < 0 else inner.merge,
        inner.size_sql and f"({inner.size_sql}) * {factor!r}D",
        nullable=inner.nullable,
    )


def _rounded(inner: Aggregate, *, to_tens: bool = False) -> Aggregate:
    """Rounding keeps an order, but rounded parts do not add up to the rounded whole."""
    exact = inner.merge in _REVERSED or (inner.shape == "count" and not to_tens)
    return inner if exact else replace(inner, merge=None, counts_rows=False)


def _one_of(options: list[exp.Expr]) -> Aggregate:
    shapes = {_aggregate(each).shape for each in options if not isinstance(each, exp.Null) and _constant(each) != 0}
    return Aggregate(shapes.pop() if len(shapes) == 1 else "sum" if shapes == {"count", "sum"} else "gauge")


def _constant(node: exp.Expr) -> float | None:
    node = bare(node)
    if isinstance(node, exp.Neg):
        return (value := _constant(node.this)) and -value
    try:
        if isinstance(node, exp.Literal):
            return float(node.name)
        if isinstance(node, exp.Cast):  # as in 100D
            return _constant(node.this)
        rule = _OF_CONSTANTS.get(function_of(node) or node.key)
        values = [_constant(each) for each in node.iter_expressions()] if rule else []
        return float(rule(*values)) if rule and None not in values else None
    except (ValueError, TypeError, ArithmeticError):
        return None
