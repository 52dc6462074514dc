"""Small changes to users' SQL. They follow its tokens, so all the rest stays exactly as it was written."""

from contextlib import suppress

from sqlglot import TokenType, exp, parse_one, tokenize
from sqlglot.errors import SqlglotError


def as_subquery(sql: str) -> str:
    """Without the <SQL> that dbplyr's show_query prints before it, or a semicolon after it."""
    sql = sql.lstrip().removeprefix("<SQL>")
    with suppress(SqlglotError):  # Spark will say what is wrong
        tokens = tokenize(sql, "spark")
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            sql = sql[: tokens.pop().start]
    return sql


def also_selecting(sql: str, columns: list[str]) -> str | None:
    """With these columns first. None unless it is a plain SELECT whose rows they would leave as they are."""
    try:
        tree, first = parse_one(sql, read="spark"), tokenize(sql, "spark")[0]
    except SqlglotError:
        return None
    if not isinstance(tree, exp.Select) or first.token_type != TokenType.SELECT or tree.args.get("distinct"):
        return None
    group, order = tree.args.get("group"), tree.args.get("order")
    keys = [*(group.expressions if group else ()), *(each.this for each in (order.expressions if order else ()))]
    if (group and group.args.get("all")) or any(key.is_number or key.name.upper() == "ALL" for key in keys):
        return None
    return f"{sql[: first.end + 1]} {', '.join(columns)}, {sql[first.end + 1 :]}"


def with_duckdb_quotes(sql: str) -> str:
    """In Spark, backticks are for a column, and either other kind of quote is for a text."""
    with suppress(SqlglotError):  # DuckDB will say what is wrong
        for token in reversed(tokenize(sql, "spark")):
            if token.token_type in {TokenType.STRING, TokenType.IDENTIFIER}:
                mark = "'" if token.token_type == TokenType.STRING else '"'
                sql = sql[: token.start] + mark + token.text.replace(mark, 2 * mark) + mark + sql[token.end + 1 :]
    return sql
