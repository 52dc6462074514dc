import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from offkilter import files as storage
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.sources.files.listing import list_files
from offkilter.sources.files.schema.inspection import inspect_files
from offkilter_spark.session import configure
from offkilter_spark.sources import meter_use
from offkilter_spark.sources.scan import read_source
from tests.pipelines import write_pipeline
from tests.sources.reading import inspected, parquet, workbook

HEADER = "account,at,amount\n"


def frame(spark, folder, files, source=None, positions=False, **keys):
    pipeline, files = inspected(folder, files, source, **keys)
    configure(spark, pipeline.source.timezone)
    return read_source(spark, pipeline, files, positions=positions)


def values(rows, *expressions):
    return sorted((tuple(row) for row in rows.selectExpr(*expressions).collect()), key=str)


def plan(rows):
    return rows._jdf.queryExecution().executedPlan().toString()


def test_files_of_several_formats_with_odd_names(spark, tmp_path):
    odd = ["a,b", "unit.price", "Net (£)", "x[0]"]
    files = {
        "a [1] {x}%:.csv.gz": gzip.compress(
            '"a,b",unit.price,Net (£),x[0]\n007,14/03/2025 10:00,"1,5",y\n,x,1,y\n'.encode()
        ),
        "b.parquet": parquet(dict(zip(odd, [[7], [datetime(2025, 3, 14, 10)], [2], [" "]], strict=True))),
        "c [2].parquet": parquet(dict(zip(odd, [[None], [date(2025, 3, 14)], [0.5], [True]], strict=True))),
    }
    source = {"customer": "a,b", "time": "unit.price", "timezone": "Asia/Kolkata", "where": "`Net (£)` >= 1"}
    rows = frame(spark, tmp_path, files, source, metrics={"m": "sum(`Net (£)`)"}, dimensions=["x[0]"])
    at = int(datetime(2025, 3, 14, 4, 30, tzinfo=UTC).timestamp())
    assert values(rows, "_index", "_file", "_customer", "bigint(_time)", "`Net (£)`", "`x[0]`", "_kept", "_row") == [
        (0, "a [1] {x}%:", "007", at, 1.5, "y", True, None),
        (0, "a [1] {x}%:", None, None, 1.0, "y", False, ",x,1,y"),
        (1, "b", "7", at, 2.0, None, True, None),
        (2, "c [2]", None, at - 36_000, 0.5, "true", False, None),
    ]


@pytest.mark.parametrize(("zone", "skipped"), [("America/Chicago", "03:30"), ("UTC", "02:30")])
def test_parquet_of_every_type(spark, tmp_path, zone, skipped):
    wall = [datetime(2025, 3, 9, 2, 30), datetime(2025, 11, 2, 1, 30), None, datetime(2262, 1, 1)]
    others = {
        "amount": [1.5, float("nan"), 2.0, float("inf")],
        "price": pa.array([Decimal("1.10")] * 4),
        "small": pa.array([1, 2, 3, 255], pa.uint8()),
        "flag": [True, False, None, True],
        "tags": [["a"], [], None, ["b"]],
        "kind": pa.array([" x", "", None, "y"]).dictionary_encode(),
    }
    files = {
        "region=eu/day=2025-03-14/ns.parquet": parquet(
            {"account": [17850.0, 1.5, None, 123456789.0], "at": pa.array(wall, pa.timestamp("ns"))} | others
        ),
        "region=__HIVE_DEFAULT_PARTITION__/day=2025-03-15/ms.parquet": parquet(
            {"account": [1, 2, 3, 4], "at": pa.array(wall, pa.timestamp("ms"))} | others
        ),
        "region=007/day=2025-03-16/int96.parquet": parquet(
            {"Account": list("abcd"), "at": pa.array(wall, pa.timestamp("ns", "UTC")), "amount": [1, 2, 3, 4]},
            use_deprecated_int96_timestamps=True,
            store_schema=False,
        ),
    }
    rows = frame(spark, tmp_path, files, {"timezone": zone}, True, kind="supervised", label="flag")
    shown = "_customer", "region", "string(_time)", "amount", "price", "small", "flag", "tags", "kind"
    found = values(rows, *shown)
    assert ("17850", "eu", f"2025-03-09 {skipped}:00", 1.5, 1.1, 1, True, ["a"], "x") in found
    assert ("2", None, "2025-11-02 01:30:00", None, 1.1, 2, False, [], None) in found
    assert values(rows.where("_customer = 'a'"), "region", "bigint(_time)", "amount") == [("007", 1741487400, 1)]
    assert values(rows.where("_rejected IS NOT NULL"), "_position") == [(3,)] * 3 + [(4,)] * 3


def test_each_row_knows_its_file(spark, tmp_path):
    columns = {"account": ["a"], "at": [datetime(2025, 3, 14, tzinfo=UTC)], "unused": ["x"]}
    files = {f"{index:02}.parquet": parquet(columns | {"amount": [index]}) for index in range(40)}
    rows = frame(spark, tmp_path, files, {"customer": "_file"})
    assert set(values(rows, "_customer", "_index", "amount")) == {(f"{n:02}", n, n) for n in range(40)}


def test_a_large_file_is_shared_between_tasks_and_keeps_its_row_numbers(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("offkilter_spark.sources.files._LARGEST_TASK", 50_000)
    content = "Title\n" + HEADER + "".join(f"a,2025-03-14,{number}\n" for number in range(1, 6001))
    rows = frame(spark, tmp_path, {"a.csv": content}, positions=True)
    counted = rows.withColumn("part", F.spark_partition_id())
    assert values(counted, "count(*)", "count_if(_position = amount)", "max(part)") == [(6000, 6000, 2)]


def test_rejected_and_excluded_rows_never_reach_the_users_sql(spark, tmp_path):
    content = "account,at,amount,n,state\na,2025-03-14,6,2,paid\nb,,1,0,open\nc,2025-03-14,1,0,open\nd,x,1,0,paid\n"
    source = {"columns": {"each": "amount / n"}, "where": "state = 'paid'"}
    rows = frame(spark, tmp_path, {"a.csv": content}, source)
    assert values(rows, "_customer", "each", "_kept", "isnull(_rejected)") == [
        ("a", 3, True, True),
        ("c", None, False, True),
        ("d", None, False, False),
    ]


def test_where_does_not_hide_a_value_that_it_could_not_read(spark, tmp_path):
    rows = frame(spark, tmp_path, {"a.csv": HEADER + "a,2025-03-14,1\nb,2025-03-14,x\n"}, {"where": "amount > 0"})
    assert values(rows, "_customer", "_rejected") == [("a", None), ("b", 'amount: "x" is not a number')]


def test_a_derived_customer_and_time(spark, tmp_path):
    content = "shop,till,y,m,d,amount\n007,1,2025,3,14,2\n007,2,,3,14,2\n"
    columns = {"account": "concat(shop, '/', till)", "at": "make_date(y, m, d)", "amount": "amount * 2"}
    rows = frame(spark, tmp_path, {"a.csv": content}, {"columns": columns})
    assert values(rows, "_customer", "string(_time)", "amount", "_rejected") == [
        ("007/1", "2025-03-14 00:00:00", 4, None),
        ("007/2", None, None, "at: no time"),
    ]


def test_a_subset_has_the_columns_and_conventions_of_the_whole(spark, tmp_path):
    files = {
        "a.csv": 'account,at,net,gross\na,13/04/2025,"1,5",\n',
        "b.csv": "account,at,gross\na,03/04/2025,2\n",
        "c.csv": " ",
    }
    pipeline, files = inspected(tmp_path, files, {"columns": {"amount": "coalesce(net, gross)"}, "customer": None})
    configure(spark, "UTC")
    assert values(read_source(spark, pipeline, files[1:]), "_customer", "month(at)", "amount") == [("orders", 4, 2)]
    assert values(read_source(spark, pipeline, files[2:]), "amount") == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"where": "amount >"}, "source.where: is not valid Spark SQL"),
        ({"where": "amount + 1"}, "source.where: must be true or false"),
        ({"columns": {"x": "no_such(amount)"}}, "source.columns.x: Cannot resolve routine `no_such`"),
        ({"columns": {"at": "amount * 2"}}, 'source.time: "at" gives double'),
    ],
)
def test_bad_sql_names_its_key(spark, tmp_path, capfd, source, message):
    with pytest.raises(OffkilterError) as caught:
        frame(spark, tmp_path, {"a.csv": HEADER + "a,2025-03-14,1\n"}, source)
    assert str(caught.value).startswith(message) and "\n" not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_meters(spark, tmp_path):
    rows = [
        f"{meter},2025-03-14 0{hour}:00,{1000 * hour * size},{unit}\n"
        for hour in range(3)
        for meter, size in [("a", 1), ("b", 2)]
        for unit in ("l", "kWh")
    ]
    files = {
        "a.csv": "account,at,amount,unit\n" + "".join(rows[:6]),
        "b.csv": "account,at,amount,unit\n" + "".join(rows[6:]),
    }
    source = {"cumulative": "amount", "where": "unit = 'l' AND m3 >= 0", "columns": {"m3": "amount / 1000"}}
    found = frame(spark, tmp_path, files, source).where("_kept")
    assert values(found, "_customer", "hour(at)", "m3") == [("a", 1, 1), ("a", 2, 1), ("b", 1, 2), ("b", 2, 2)]


def test_a_meter_is_never_cut_between_batches(monkeypatch):
    monkeypatch.setattr(meter_use, "_BATCH_ROWS", 2)
    times = pa.array([hour * 3600 for hour in range(5)] * 3, pa.timestamp("s", "UTC")).cast(pa.timestamp("us", "UTC"))
    table = pa.table({"x": [1.0, 2, 3, 4, 5] * 3, "_customer": sorted("abc" * 5), "_time": times, "_kept": [True] * 15})
    batches = meter_use._convert(["x"], meter_use.MeterRule("UTC", None, None, 1), iter(table.to_batches(2)))
    assert pa.Table.from_batches(batches)["x"].to_pylist() == [None, 1, 1, 1, 1] * 3


def test_files_on_s3(spark, tmp_path, aws, moto_endpoint, monkeypatch):
    storage.write(f"{aws}/in/a.parquet", parquet({"account": ["a"], "at": [date(2025, 3, 14)], "amount": [1]}))
    storage.write(f"{aws}/in/b.xlsx", workbook(s=[["account", "at", "amount"], ["b", date(2025, 3, 14), 2]]))
    storage.write(f"{aws}/in/c.csv", (HEADER + "c,2025-03-14 00:00:00.000000,1\n" * 150_000).encode())
    pipeline = load_pipeline(write_pipeline(tmp_path, {"path": f"{aws}/in"}, metrics={"m": "sum(amount)"}))
    monkeypatch.setitem(spark.sparkContext.environment, "AWS_ENDPOINT_URL", moto_endpoint)
    rows = read_source(spark, pipeline, inspect_files(pipeline, list_files(pipeline.source.path)))
    assert values(rows.groupBy("_customer").sum("amount"), "*") == [("a", 1), ("b", 2), ("c", 150_000)]


def test_a_meter_that_is_read_by_hand(spark, tmp_path):
    content = "at;amount\n14.03.25 11:39;381,5\n18.03.25 08:00;389,5\n16.09.26 21:37;522,94\n"
    rows = frame(spark, tmp_path, {"a.csv": content}, {"cumulative": "amount", "customer": None}, every="1d")
    totals = "count_if(NOT _copy)", "round(sum(amount), 6)", "max(amount)", "count(DISTINCT date(_time))"
    assert values(rows, *totals) == [(3, 141.44, 2, 552)]


def test_parquet_dates_at_midnight_in_utc_stay_their_dates(spark, tmp_path):
    days = [datetime(2025, 3, day, tzinfo=UTC) for day in (9, 10)]
    files = {"a.parquet": parquet({"account": ["a", "a"], "at": days, "amount": [1, 2]})}
    rows = frame(spark, tmp_path, files, {"timezone": "America/Chicago"})
    assert values(rows, "string(_time)") == [("2025-03-09 00:00:00",), ("2025-03-10 00:00:00",)]
