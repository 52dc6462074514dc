"""What is understood of users' SQL without Spark."""

import random
import subprocess
import sys

import duckdb
import pytest

from offkilter import OffkilterError
from offkilter.config import load_pipeline
from offkilter.series.config import Metric
from offkilter.sql.columns import can_not_raise, gives_date, mentions
from offkilter.sql.queries import also_selecting, as_subquery, with_duckdb_quotes
from tests.pipelines import write_pipeline

METRICS = {
    "COUNT(*)": ("count", "add"),
    "count(*) FILTER (WHERE a > 0)": ("count", "add"),
    "count_if(a > 0) -- (paid": ("count", "add"),
    "cast(count(a) AS int) + count(b)": ("count", "add"),
    "count(DISTINCT a)": ("count", None),
    "sum(a) FILTER (WHERE b > 0)": ("sum", "add"),
    "sum(a) / 100": ("sum", "add"),
    "-0.5 * (sum(a)) / (60 * 60)": ("sum", "add"),
    "count(*) / 60": ("sum", "add"),
    "coalesce(sum(a), 0)": ("sum", "add"),
    "0 - sum(a)::double": ("sum", "add"),
    "count(a) - count(b)": ("sum", "add"),
    "coalesce(sum(a), 0) - ifnull(sum(b), 0)": ("sum", "add"),
    "sum(a) - sum(b)": ("sum", None),
    "round(sum(a) / 100, 2)": ("sum", None),
    "cast(sum(a) AS decimal(12, 2))": ("sum", None),
    "abs(sum(a))": ("sum", None),
    "greatest(sum(a), 0)": ("sum", None),
    "CASE WHEN count(*) > 0 THEN sum(a) ELSE 0 END": ("sum", None),
    "sum(DISTINCT a)": ("sum", None),
    "avg(c) * 100": ("average", "mean"),
    "avg(a) FILTER (WHERE b > 0)": ("average", None),
    "round(avg(abs(a)))": ("average", None),
    "round(max(a))": ("gauge", "max"),
    "-2 * max(a)": ("gauge", "min"),
    "coalesce(min(a), 0)": ("gauge", None),
    "max(a) - min(a)": ("gauge", None),
    "median(a)": ("gauge", None),
    "sum(a) / count(b)": ("gauge", None),
    "sum(a) * sum(b)": ("gauge", None),
    "100 / sum(a)": ("gauge", None),
    "sum(a) + 5": ("gauge", None),
}


@pytest.mark.parametrize("sql", METRICS)
def test_a_metric_knows_what_it_is(tmp_path, sql):
    pipeline = load_pipeline(write_pipeline(tmp_path, metrics={"m": sql}))
    assert (pipeline.metrics["m"].shape, pipeline.metrics["m"].aggregate.merge) == METRICS[sql]
    assert pipeline.missing_is_zero("m") == (METRICS[sql][0] in {"count", "sum"})


def test_parts_merge_into_the_value_of_the_whole():
    draw, database = random.Random(0), duckdb.connect()
    values = [None, None, -3.5, 0, 1.25, 7]
    rows = [(n // 6, draw.random() < 0.3, *draw.choices(values, k=2), draw.random()) for n in range(300)]
    database.execute("CREATE TABLE t (bucket int, part bool, a double, b double, c double)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    merged = {"add": "sum(v)", "min": "min(v)", "max": "max(v)", "mean": "sum(v * n) / sum(n)"}
    for sql in METRICS:
        if merge := Metric(sql=sql).aggregate.merge:
            parts = f"SELECT bucket, count(*) n, {sql}\n v FROM t GROUP BY bucket, part"
            found = database.sql(f"SELECT {merged[merge]} FROM ({parts}) GROUP BY bucket ORDER BY bucket").fetchall()
            whole = database.sql(f"SELECT {sql}\n FROM t GROUP BY bucket ORDER BY bucket").fetchall()
            assert [each for (each,) in found] == pytest.approx([each for (each,) in whole]), sql


@pytest.mark.parametrize(
    ("sql", "size", "counts_rows", "divides"),
    [
        ("(count(1))", None, True, False),
        ("count(*) FILTER (WHERE unit = 'km/h')", None, False, False),
        ("sum(`Net (£)`)", "`Net (£)`", False, False),
        ("round(sum(a) / 100)", "(a) * 0.01D", False, True),
        ("avg(a % 2) FILTER (WHERE b)", "CASE WHEN b THEN a % 2 END", False, True),
        ("sum(DISTINCT a)", None, False, False),
    ],
)
def test_what_a_row_gives_a_metric(sql, size, counts_rows, divides):
    metric = Metric(sql=sql)
    assert (metric.aggregate.size_sql, metric.aggregate.counts_rows, metric.divides) == (size, counts_rows, divides)


@pytest.mark.parametrize(
    ("sql", "uses"),
    [
        ("sum(a) FILTER (WHERE b = 'x (' AND c NOT IN (-1, 2))", {"a": "number", "b": "compared", "c": "number"}),
        ("datediff(day, a, b) + date_add(day, 1)", {"a": "any", "b": "any", "day": "any"}),
        ("extract(year FROM a + INTERVAL 1 day)", {"a": "any"}),
        ("aggregate(a, 0, (x, y) -> x + y.z * b)", {"a": "any", "b": "number"}),
        ("cast(a AS map<string, int>)['k'] /* b */", {"a": "any"}),
        ('substr(a, b) || c::string = "d"', {"a": "text", "b": "any", "c": "text"}),
        ("if(a IS NOT NULL, `b``c`, größe.x)", {"a": "counted", "b`c": "any", "größe": "any"}),
        ("nvl((a), 0)", {"a": "passed"}),
        ("max(a) FILTER (WHERE b LIKE ANY ('x%', 'y%'))", {"a": "number", "b": "text"}),
        ("count(DISTINCT a, b)", {"a": "counted", "b": "counted"}),
    ],
)
def test_columns_and_their_uses(sql, uses):
    assert {each.name: each.use for each in mentions("key", sql)} == uses


@pytest.mark.parametrize(
    "word", ["use", "load", "comment", "end", "from", "date", "interval", "values", "order", "left", "show", "any"]
)
def test_a_keyword_can_be_a_column(word):
    for sql in (f"sum({word})", f"{word} > 1", f"coalesce(1, {word}) * 2", f"CASE WHEN true THEN {word} ELSE 0 END"):
        assert [each.name for each in mentions("key", sql)] == [word]


@pytest.mark.parametrize("sql", ["sum(a", "a)", "'a", " ", "a; b", "a +", "(" * 5000 + "a" + ")" * 5000], ids=len)
def test_broken_sql_is_named_by_its_key(sql):
    with pytest.raises(OffkilterError, match=r"^source\.where: "):
        mentions("source.where", sql)


def test_dates_and_harmless_tests():
    assert all(map(gives_date, ["(a::date)", "coalesce(to_date(a), make_date(b, c, 1))"]))
    assert not any(map(gives_date, ["to_date(a) + make_interval(0, 0, 0, 0, b)", "to_timestamp(a)"]))
    assert can_not_raise("lower(a) IN ('x/y') AND b > DATE '2025-01-01'")
    assert not any(map(can_not_raise, ["a / b > 1", "a::int > 1", "int(a) > 1", "a[0]"]))


def test_a_query_is_changed_only_where_it_must_be():
    assert as_subquery("<SQL>\nSELECT ';' -- a;\nFROM t;; -- done") == "\nSELECT ';' -- a;\nFROM t"
    plain = "/* select */ SELECT 'union', a FROM t ORDER BY a"
    assert also_selecting(plain, ["k"]) == "/* select */ SELECT k,  'union', a FROM t ORDER BY a"
    for rest in ("ORDER BY a, 2", "ORDER BY ALL", "GROUP BY ALL", "GROUP BY a, 2", "EXCEPT SELECT a, b FROM u"):
        assert also_selecting(f"SELECT a, b FROM t {rest}", ["k"]) is None
    assert also_selecting("SELECT DISTINCT a FROM t", ["k"]) is None
    quoted = with_duckdb_quotes("""`a b` IN ("O'Neil", 'O\\'Neil', 'O''Neil') -- it's""")
    assert duckdb.sql(f"SELECT {quoted}\n FROM (SELECT 'O''Neil' AS \"a b\")").fetchall() == [(True,)]
    assert quoted.count("'O''Neil'") == 3


def test_loading_a_pipeline_does_not_import_the_parser(tmp_path):
    code = "import sys, offkilter.config as p; p.load_pipeline(sys.argv[1]); sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, write_pipeline(tmp_path)]).returncode == 0
