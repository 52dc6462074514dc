"""A value on which the pipeline file's SQL fails costs its own row."""

import pytest

from tests.spark.sources.test_scan import frame, plan, values

ROWS = "account,at,amount,code,status\n" + "".join(
    f"a,2025-03-14 0{hour}:00,{amount},{code},{status}\n"
    for hour, (amount, code, status) in enumerate([(1, "n7", "paid"), (2, "nx", "open"), (4, "n3", "paid")])
)
NUMBER = "int(substring(code, 2))"


@pytest.mark.parametrize(
    ("key", "source", "metric", "total"),
    [
        ("source.columns.n", {"columns": {"n": f"{NUMBER} + {NUMBER} -- twice"}}, "sum(n)", 20),
        ("source.columns.n", {"columns": {"n": "6 / (amount - 2)"}}, "sum(n)", -3),
        ("source.columns.n", {"columns": {"amount": "amount * 10", "n": NUMBER}}, "sum(amount * n)", 190),
        ("source.columns.n", {"columns": {"n": NUMBER}, "where": "n > 5"}, "sum(amount)", 1),
        ("source.columns.n", {"columns": {"n": NUMBER}, "customer": "n"}, "sum(amount)", 5),
        ("source.where", {"where": f"{NUMBER} > 5"}, "sum(amount)", 1),
        ("metrics.m", {}, f"sum({NUMBER})", 10),
        ("metrics.m", {}, f"median({NUMBER}) + max(amount)", 9),
        ("metrics.m", {}, f"sum(amount) FILTER (WHERE {NUMBER} > 5)", 1),
        ("metrics.m", {"columns": {"n": "substring(code, 2)"}}, "sum(n)", 10),
    ],
)
def test_only_that_row_is_rejected(spark, tmp_path, key, source, metric, total):
    rows = frame(spark, tmp_path, {"a.csv": ROWS}, source, metrics={"m": metric})
    ((reason, text),) = values(rows.where("_rejected IS NOT NULL"), "_rejected", "_row")
    assert reason.startswith(f"{key}: its SQL failed on a value")
    assert {"nx", "2.0"} & set(text.split(","))
    assert values(rows.where("_kept"), metric) == [(total,)]


@pytest.mark.parametrize(
    ("source", "metric"),
    [
        ({"where": "status = 'paid'", "columns": {"n": NUMBER}}, "sum(n)"),
        ({"where": "status = 'paid'", "columns": {"n": NUMBER}, "customer": "n"}, "sum(n + 0)"),
        ({}, f"sum({NUMBER}) FILTER (WHERE status = 'paid')"),
        ({}, f"sum(if(status = 'paid', {NUMBER}, 0))"),
    ],
)
def test_a_value_that_is_never_used_is_no_fault(spark, tmp_path, source, metric):
    rows = frame(spark, tmp_path, {"a.csv": ROWS}, source, metrics={"m": metric})
    assert values(rows, "count(_rejected)") == [(0,)]
    assert values(rows.where("_kept"), metric) == [(10,)]


def test_a_meter_keeps_its_use(spark, tmp_path):
    content = "account,at,amount\n" + "".join(f"a,2025-03-14 0{h}:00,{n}\n" for h, n in enumerate([10, 12, 12, 16]))
    source = {"cumulative": "amount", "columns": {"pace": "8 / amount"}}
    rows = frame(spark, tmp_path, {"a.csv": content}, source, metrics={"m": "avg(pace)"}).where("_kept")
    assert values(rows, "amount", "pace") == [(0, None), (2, 4), (4, 2)]


def test_the_plan_grows_in_step_with_the_columns(spark, tmp_path):
    def size(count):
        columns = {f"n{index}": f"{NUMBER} + {index}" for index in range(count)}
        rows = frame(spark, tmp_path, {"a.csv": ROWS}, {"columns": columns}).where("_kept")
        return plan(rows).count("substring")

    assert size(8) <= 4 * size(2)
