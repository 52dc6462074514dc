import gzip
import json
from datetime import datetime

import pytest

from offkilter.errors import OffkilterError
from offkilter.sources.files.connector import FileConnector
from offkilter.sources.files.formats import workbook as workbook_format
from offkilter.sources.files.listing import list_files
from offkilter.sources.files.schema import discovery
from offkilter.sources.files.schema.inspection import inspect_files
from offkilter.sources.layout import Layout
from offkilter.sources.meters.use import context_days
from tests.sources.reading import inspected, parquet, read, rows_of, workbook

HEADER = "account,at,amount\n"
ONE = {"a.csv": "account,at,amount,Net (£),unit.price,day\na,2025-03-14,1,2,3,4\n"}


def refusal(folder, files, source=None, **keys):
    with pytest.raises(OffkilterError) as caught:
        inspected(folder, files, source, **keys)
    return str(caught.value)


@pytest.mark.parametrize(
    ("source", "sql", "message"),
    [
        ({"customer": "acount"}, "count(*)", 'source.customer: no column "acount" in DATA. Did you mean "account"?'),
        ({"time": "zzz"}, "count(*)", 'source.time: no column "zzz" in DATA. Its columns are "account", "at",'),
        ({}, "sum(amont)", 'metrics.m: no column "amont" in DATA. Did you mean "amount"?'),
        ({}, "sum(coalesce(amont, 0))", 'metrics.m: no column "amont"'),
        ({}, "sum(unit.price)", "in backticks: `unit.price`"),
        ({"where": "amnt > 0"}, "count(*)", 'source.where: no column "amnt"'),
        ({"columns": {"a": "b + 1", "b": "amount"}}, "sum(a)", "listed before it"),
        ({}, "sum(amount", 'metrics.m: has a "(" that is never closed'),
        ({"where": "account = 'a"}, "count(*)", "source.where: a quote or a comment is never closed"),
        ({"customer": None}, "sum(account)", 'metrics.m: column "account" of DATA must hold numbers'),
        ({"time": "amount"}, "count(*)", 'source.time: column "amount" of DATA has values such as "1"'),
        ({"format": "parquet"}, "count(*)", "source.format: DATA is not parquet"),
    ],
)
def test_bad_input_names_its_key(tmp_path, source, sql, message):
    found = refusal(tmp_path, ONE, source, metrics={"m": sql})
    assert message.replace("DATA", str(tmp_path / "data/a.csv")) in found


@pytest.mark.parametrize(
    "sql",
    [
        "sum(CAST(amount AS decimal(10, 2))) FILTER (WHERE at > DATE '2025-01-01' - INTERVAL 2 DAYS)",
        "count_if(extract(DOW FROM at) IN (1, 7) AND account NOT LIKE 'x%' ESCAPE '!') -- weekends",
        "sum(aggregate(array(amount), 0D, (so_far, each) -> so_far + each)) + max(amount::double)",
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY `Net (£)` DESC NULLS LAST)",
        "max(timestampdiff(HOUR, at, current_timestamp)) * 1e3 + count(DISTINCT _file) + sum(day)",
    ],
)
def test_the_words_of_sql_are_not_columns(tmp_path, sql):
    assert "_rejected" not in read(tmp_path, ONE, metrics={"m": sql})[0]


@pytest.mark.parametrize(
    ("sql", "values", "kind"),
    [
        ("sum(x)", ["1", "2", "oops"], "number"),
        ("sum(CASE WHEN true THEN x END)", ["1", "2.5"], "number"),
        ("count(DISTINCT x)", ["123456789012345678", "123456789012345679"], "code"),
        ("count_if(x IS NOT NULL)", ["517", "NA"], "code"),
        ("count_if(x LIKE 'C%')", ["1", "2"], "text"),
        ("count_if(x = '007')", ["007", "7"], "text"),
        ("count_if(x)", ["TRUE", "false"], "boolean"),
        ("avg(hour(x))", ["14/03/2025 10:00"], "time"),
        ("count_if(x = '2025-03-14')", ["14/03/2025"], "time"),
        ("count(to_date(x, 'd/M/y'))", ["03/04/2025"], "text"),
    ],
)
def test_what_sql_does_with_a_column_decides_its_kind(tmp_path, sql, values, kind):
    content = "account,at,x\n" + "".join(f"a,2025-03-14,{value}\n" for value in values)
    assert inspected(tmp_path, {"a.csv": content}, metrics={"m": sql})[1][0].layout["kinds"]["x"] == kind


def test_supervised_reads_every_column(tmp_path):
    rows = "".join(f"{n},{n}.5,0{n},{n % 2}{'+' * (n > 6)},2025-03-14,{n % 2}\n" for n in range(10))
    files = {"a.csv": ",size,zip,children,Seen At,y\n" + rows, "b.csv": "SIZE,seen_at,y,new\n?,14/03/2025,1,x\n"}
    pipeline, files = inspected(tmp_path, files, {"customer": None, "time": None}, kind="supervised", label="y")
    kinds = {"size": "number", "zip": "code", "children": "code", "Seen At": "time", "y": "number", "new": "text"}
    assert files[0].layout["kinds"] == kinds
    assert list(rows_of(pipeline, files)[-1].values()) == [None, None, None, "2025-03-14 00:00", 1, "x"]


def test_a_column_that_one_file_lacks(tmp_path):
    files = {"a.csv": "account,at,gross\na,2025-03-14,1\n", "b.csv": "account,at,gross,net\na,2025-03-15,3,2\n"}
    message = refusal(tmp_path, files, metrics={"m": "sum(net)"})
    assert "a.csv" in message and "coalesce(`net`" in message
    rows = read(tmp_path, files, {"columns": {"amount": "coalesce(net, gross)"}})
    assert [(row["net"], row["gross"]) for row in rows] == [(None, 1), (2, 3)]
    files["c.csv"] = "account,at\na,2025-03-16\n"
    assert "c.csv" in refusal(tmp_path, files, {"columns": {"amount": "coalesce(net, gross)"}})


def test_a_column_named_like_a_word_of_sql_is_missed_too(tmp_path):
    assert "b.csv" in refusal(tmp_path, ONE | {"b.csv": HEADER + "a,2025-03-14,1\n"}, metrics={"m": "sum(day)"})


def test_two_columns_of_one_name(tmp_path):
    assert '2 columns are called "amount"' in refusal(
        tmp_path, {"a.csv": "account,at,amount,amount\na,2025-03-14,1,2\n"}
    )


def test_ambiguous_dates(tmp_path):
    files = {"a.csv": HEADER + "a,03/04/2025,1\n"}
    message = refusal(tmp_path, files)
    assert message.startswith('source.time_format: column "at"') and "03/04/2025" in message
    assert read(tmp_path, files, {"time_format": "month first"})[0]["at"] == "2025-03-04 00:00"
    assert read(tmp_path, {"b.csv": HEADER + "a,13/04/2025,1\n"})[0]["at"] == "2025-04-03 00:00"
    assert "a.csv" in refusal(tmp_path, {"c.csv": HEADER + "a,04/14/2025,1\n"})  # the other files disagree


def test_ambiguous_numbers(tmp_path):
    files = {"a.csv": "account;at;amount\na;2025-03-14;1,234\n"}
    message = refusal(tmp_path, files)
    assert message.startswith('source.decimal: column "amount"') and "1,234" in message
    assert read(tmp_path, files, {"decimal": "."})[0]["amount"] == 1234
    assert read(tmp_path, {"b.csv": "account;at;amount\na;2025-03-14;0,5\n"})[0]["amount"] == 1.234


def test_a_point_before_three_digits_is_doubted_only_among_semicolons(tmp_path):
    assert read(tmp_path, HEADER + "a,2025-03-14,1.234\n")[0]["amount"] == 1.234
    assert "source.decimal" in refusal(tmp_path, {"a.csv": "account;at;amount\na;2025-03-14;1.234\n"})
    assert read(tmp_path, "account;at;amount;rate\na;2025-03-14;1.234;0,5\n")[0]["amount"] == 1234


def test_points_among_bare_hundreds_may_mark_thousands(tmp_path):
    body = "".join(f"a,2025-03-14,{amount}\n" for amount in ("950", "870", "990", "1.230", "1.045"))
    assert "source.decimal" in refusal(tmp_path, {"a.csv": HEADER + body})
    assert read(tmp_path, HEADER + body, {"decimal": ","})[3]["amount"] == 1230


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_proof_far_into_a_large_file(tmp_path, pack):
    content = HEADER + "".join(f"a,{day:02}/04/2025,1\n" * 30_000 for day in range(1, 16))
    _, files = inspected(tmp_path, {"a": pack(content.encode())})
    assert Layout.of(files[0].layout).tables[0].fields["at"].convention == "dmy"


def test_files_that_came_one_by_one_get_the_layouts_of_a_rebuild(tmp_path):
    days = ["a,13/04/2025,\n", "a,01/05/2025,1\n", 'a,02/05/2025,"1,5"\n', "a,03/05/2025,1.234\n", ""]
    known = {}
    for day, row in enumerate(days):
        pipeline, rebuilt = inspected(tmp_path, {f"{day}.csv": HEADER + row})
        daily = inspect_files(pipeline, [known.get(file.uri, file) for file in list_files(pipeline.source.path)])
        assert daily == rebuilt
        known = {file.uri: file.model_copy(update={"layout": json.loads(json.dumps(file.layout))}) for file in daily}
    assert [row["amount"] for row in rows_of(pipeline, daily)] == [None, 1, 1.5, 1234]
    assert "2025" not in json.dumps([file.layout for file in daily])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER + "a,14/03/2025,1\n", True),
        (HEADER + "a,2025-03-14 00:00:00,1\n", True),
        (HEADER + "a,2025-03-14 00:00,1\na,2025-03-14 01:00,1\n", False),
        (parquet({"account": ["a"], "at": [datetime(2025, 3, 14, 1)], "amount": [1]}), False),
    ],
)
def test_dates_only(tmp_path, content, expected):
    pipeline, files = inspected(tmp_path, {"a": content}, {"timezone": "Asia/Tokyo"})
    assert FileConnector(pipeline).dates_only(files) is expected


@pytest.mark.parametrize(("second", "days"), [("14 01:00", 2), ("15 00:00", 6), ("21 09:00", 1462)])
def test_context_follows_how_often_meters_are_read(tmp_path, second, days):
    files = {"a.csv": f"{HEADER}a,2025-03-14 00:00,1\na,2025-03-{second},2\n"}
    assert context_days(*inspected(tmp_path, files)) == 0
    assert context_days(*inspected(tmp_path, files, {"cumulative": "amount"})) == days


def test_a_file_for_each_reading_of_the_meters(tmp_path):
    files = {f"{month}.csv": f"{HEADER}a,2025-0{month}-28,{month}\nb,2025-0{month}-28,{month}\n" for month in (1, 2, 3)}
    assert context_days(*inspected(tmp_path, files, {"cumulative": "amount"})) == 1462


def test_several_sheets_that_fit(tmp_path):
    header = ["account", "at", "amount"]
    files = {"a.xlsx": workbook(March=[header, [7, "2025-03-14", 1.234]], April=[header, [7, "2025-04-14", "2,5"]])}
    assert 'source.sheet: the sheets "March", "April"' in refusal(tmp_path, files)
    assert [(row["account"], row["amount"]) for row in read(tmp_path, files, {"sheet": "*"})] == [
        ("7", 1.234),
        ("7", 2.5),
    ]
    assert len(read(tmp_path, files, {"sheet": "april"})) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress((HEADER + "a,2025-03-14,1\n" * 200_000).encode())[:-6], "is damaged or cut short"),
        (parquet({"a": [1]})[:-9], "is damaged or cut short"),
        (workbook(a=[[1]])[:-30], "is damaged or cut short"),
        (bytes(range(1, 128)) * 9, "is not CSV, Parquet"),
        (bytes(range(1, 256)) * 9, "If it is not data, move it"),
        ('[{"a": 1}, ', "is not valid JSON"),
        (" \n", "has only empty files"),
    ],
    ids=["gzip", "parquet", "xlsx", "binary", "no text", "json", "empty"],
)
def test_a_file_that_can_not_be_read(tmp_path, content, message):
    assert message in refusal(tmp_path, {"a": content})


def test_limits_on_size(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_UNSPLIT", 10)
    monkeypatch.setattr(workbook_format, "MAX_BYTES", 10)
    assert read(tmp_path, ONE)
    assert "one task must read all of it" in refusal(tmp_path, {"a.csv": gzip.compress(ONE["a.csv"].encode())})
    assert "a workbook may have up to" in refusal(tmp_path, {"a.csv": workbook(a=[[1]])})
