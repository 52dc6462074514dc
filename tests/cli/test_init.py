import re
import runpy
import sys
import types
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from offkilter.cli import build_app
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.sources.files.schema import sampling
from tests.sources.reading import parquet, workbook

START = datetime(2025, 3, 3)  # a Monday
HOURS = [START + timedelta(hours=hour) for hour in range(24 * 14)]


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, *flags):
        (tmp_path / "My data").mkdir(exist_ok=True)
        for name, content in files.items():
            (tmp_path / "My data" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        run.said = CliRunner().invoke(build_app(), ["init", "My data", *flags], catch_exceptions=False).output
        run.said = run.said.replace("\n# ", " ")
        return load_pipeline(tmp_path / "My-data.yaml")

    return run


def metrics(pipeline):
    return {name: metric.sql for name, metric in pipeline.metrics.items()}


def test_orders(init, tmp_path, monkeypatch):
    days = [START + timedelta(days=day, minutes=day * 7) for day in range(70) if day % 7 != 6]
    rows = [(n, f"c{n % 9}", "retail", at, 1 + n % 3, 2.5, ["tea", "milk"][n % 2]) for n, at in enumerate(days * 3)]
    pipeline = init({"a.csv": table("InvoiceNo,CustomerID,Customer type,Date,Qty,Unit price (£),yes: no", rows)})
    assert (pipeline.source.customer, pipeline.source.time) == ("CustomerID", "Date")
    assert metrics(pipeline) == {"rows": "count(*)", "amount": "sum(Qty * `Unit price (£)`)"}
    assert (pipeline.dimensions, pipeline.every, pipeline.calendar.closed) == (["yes: no"], timedelta(days=1), ["sun"])
    assert "path: My data\n" in (tmp_path / "My-data.yaml").read_text()
    monkeypatch.setitem(sys.modules, "offkilter_airflow", types.SimpleNamespace(build_dag=load_pipeline))
    assert runpy.run_path(str(tmp_path / "My-data_dag.py"))["dag"] == pipeline


def test_meter_readings(init):
    rows = [(meter, f"{at:%d.%m.%Y,%H:%M}", 500 + n * n // 90) for meter in "ab" for n, at in enumerate(HOURS)]
    pipeline = init({"a.csv": table("Meter,Datum,Zeit,Meter reading", rows)}, "--timezone", "Europe/Berlin")
    source = pipeline.source
    assert (source.customer, source.time, source.timezone) == ("Meter", ("Datum", "Zeit"), "Europe/Berlin")
    assert (source.cumulative.columns, metrics(pipeline)) == (["Meter reading"], {"use": "sum(`Meter reading`)"})


def test_a_counter_that_restarts_each_day(init):
    rows = [(meter, at, at.hour**2 * at.day) for meter in "ab" for at in HOURS]
    assert init({"a.csv": table("device,time,kwh_today", rows)}).source.cumulative.columns == ["kwh_today"]


def test_a_file_for_each_series(init):
    content = parquet({"ts": [int(at.timestamp()) for at in HOURS], "value": [n % 7 / 3 for n in range(len(HOURS))]})
    pipeline = init({"a.parquet": content, "b.parquet": content})
    assert (pipeline.source.customer, pipeline.source.time, metrics(pipeline)) == (
        "_file",
        "ts",
        {"value": "avg(value)"},
    )


def test_a_wide_table(init):
    header = "day," + ",".join(f"{hour:02}:00" for hour in range(24))
    pipeline = init({"a.csv": table(header, [(at.date(), *[3, 1] * 12) for at in HOURS[::24]])})
    assert (pipeline.source.customer, pipeline.source.cumulative, metrics(pipeline)) == (
        None,
        None,
        {"use": "sum(value)"},
    )


def test_units_are_not_added_to_each_other(init):
    rows = [(at, unit, n % 5) for n, at in enumerate(HOURS) for unit in ("kWh", "m3")]
    pipeline = init({"a.csv": table("at,unit,volume", rows)}, "--customer", "none")
    assert metrics(pipeline)["volume_m3"] == "sum(volume) FILTER (WHERE unit = 'm3')"


def test_an_amount_that_one_file_lacks(init):
    rows = [("a", START.date(), amount, amount) for amount in (1.5, 9, 4)]
    files = {"a.csv": table("card,day,original amount", [row[:3] for row in rows])}
    pipeline = init(files | {"b.csv": table("card,day,original amount,billing amount", rows)})
    assert pipeline.source.columns == {"amount": "coalesce(`billing amount`, `original amount`)"}


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        ("account,at\na,03/04/2025\n", "Set --time-format to", ["--time-format", "day first"]),
        ('account,at,amount\na,2025-03-14,"1,234"\n', "Set --decimal to", ["--decimal", "."]),
        ("x,y,at\n" + "a,b,2025-03-14\nc,d,2025-03-14\n" * 2, 'any of "x", "y"', ["--customer", "X"]),
        ("account,when\na,14032025\n", "Name one with --time", ["--time", "when", "--time-format", "%d%m%Y"]),
    ],
)
def test_it_asks_for_what_it_can_not_tell(init, tmp_path, content, message, flags):
    with pytest.raises(OffkilterError, match=message):
        init({"a.csv": content})
    assert [path.name for path in tmp_path.iterdir()] == ["My data"]
    assert init({}, *flags).name == "My-data"


@pytest.mark.parametrize("name", ["My-data.yaml", "My-data_dag.py"])
def test_it_overwrites_nothing(init, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(OffkilterError, match="exists already"):
        init({"a.csv": "account,at\na,2025-03-14\n"})
    assert (tmp_path / name).read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def shop_days(shops=6, days=70):
    dates = [(START + timedelta(days=day)).date() for day in range(days)]
    return [
        (shop, day, 100 + n * shop % 17, 10 + n % 5, n // 7 % 2, "ab"[shop % 2])
        for shop in range(shops)
        for n, day in enumerate(dates)
        if day.weekday() < 6 or shop == shops - 1
    ]


def test_a_forecast_has_covariates_and_holidays_that_work_once_uncommented(init, tmp_path):
    pipeline = init(
        {"a.csv": table('Store,Date,Sales,Visitors,"Promo, TV",Store type', shop_days())}, "--kind", "forecast"
    )
    assert (pipeline.kind, metrics(pipeline)) == ("forecast", {"sales": "sum(Sales)"})
    assert (pipeline.every.days, pipeline.horizon.days, pipeline.covariates, pipeline.calendar.holidays) == (
        1,
        28,
        [],
        None,
    )
    file = tmp_path / "My-data.yaml"
    assert "known ahead" in file.read_text()
    file.write_text(re.sub(r"^# (?=  |\w+:$)", "", file.read_text(), flags=re.MULTILINE))
    pipeline = load_pipeline(file)
    assert [(each.time, each.columns) for each in pipeline.covariates] == [
        ("Date", ["Promo, TV"]),
        (None, ["Store type"]),
    ]
    assert pipeline.calendar.holidays == "US"


def test_a_forecast_of_events_has_no_dimensions_and_only_what_a_day_shares_is_a_covariate(init, tmp_path):
    rows = [
        (
            f"c{n % 3}",
            at + timedelta(seconds=n * n % 3000),
            2.5 + n % 7,
            ["tea", "milk"][n % 2],
            ["dry", "wet"][at.day % 2],
        )
        for n, at in enumerate(HOURS)
    ]
    pipeline = init({"a.csv": table("customer,at,amount,product,weather", rows)}, "--kind", "forecast")
    assert (metrics(pipeline), pipeline.horizon.days) == ({"rows": "count(*)", "amount": "sum(amount)"}, 7)
    assert "time: at, columns: [weather]}" in (tmp_path / "My-data.yaml").read_text()


@pytest.mark.parametrize("kind", ["anomaly", "forecast"])
@pytest.mark.parametrize(
    ("period", "times"),
    [
        ("week", [START + timedelta(weeks=week, hours=9) for week in range(60)]),
        ("month", [datetime(2020 + month // 12, month % 12 + 1, 1) - timedelta(days=1) for month in range(36)]),
    ],
)
def test_one_row_a_week_or_a_month(init, kind, period, times):
    rows = [(account, at, 100 + n % 7) for account in "ab" for n, at in enumerate(times)]
    pipeline = init({"a.csv": table("account,day,amount", rows)}, "--kind", kind)
    assert (pipeline.period, pipeline.calendar.closed, metrics(pipeline)) == (period, [], {"amount": "sum(amount)"})
    assert kind == "anomaly" or pipeline.horizon_rows == {"week": 13, "month": 6}[period]


def test_the_first_customers_of_a_large_file_do_not_close_a_weekday_for_all(init, monkeypatch):
    monkeypatch.setattr(sampling, "_RUN", 4000)
    assert init({"a.csv": table("Store,Date,Sales,Visitors,Promo,Type", shop_days(40))}).calendar.closed == []


def test_a_kind_that_it_can_not_propose(init):
    with pytest.raises(OffkilterError, match='--kind: must be anomaly, forecast or supervised, not "weather"'):
        init({"a.csv": "account,at\na,2025-03-14\n"}, "--kind", "weather")


def counts(*means, times=HOURS):
    draws = np.random.default_rng(0).poisson(means, (len(times), len(means)))
    return [(at, *row) for at, row in zip(times, draws.tolist(), strict=True)]


@pytest.mark.parametrize(("opens", "hours", "change"), [(6, 24, "06:00"), (6, 17, None), (0, 24, None)])
@pytest.mark.parametrize("days_apart", [1, 2])
def test_the_hour_at_which_the_date_changes_is_found_in_daily_files(init, opens, hours, change, days_apart):
    def file(day):
        rows = [(shop, day, f"{(opens + hour) % 24}:00", 5 + hour) for shop in "abc" for hour in range(hours)]
        return table("shop,date,hour,visits", rows)

    assert (
        init({f"{at.date()}.csv": file(at.date()) for at in HOURS[:: 24 * days_apart]}).source.date_changes_at == change
    )


@pytest.mark.parametrize("kind", ["anomaly", "forecast"])
def test_a_column_for_each_customer(init, kind):
    rows = [
        (at.date(), f"{(at.hour + 6) % 24}:00", at.year, f"{at:%a}", a, b, c, d, "", a + b + c + d, rain)
        for at, a, b, c, d, rain in counts(30, 50, 40, 60, 2)
    ]
    header = "date,hour,year,name of day,1 Mill Lane,Row 5,Quay,Market St.,New Bridge,All sites,Rain (mm)"
    pipeline = init({"a.csv": table(header, rows)}, "--kind", kind)
    assert pipeline.source.wide.ignore == ["year", "name of day", "All sites", "Rain (mm)"]
    assert (pipeline.source.date_changes_at, metrics(pipeline)) == ("06:00", {"value": "sum(value)"})
    assert not pipeline.missing_is_zero("value")
    assert "Each of 5 columns is a customer" in init.said and 'Left out "All sites": a total' in init.said


@pytest.mark.parametrize(
    ("headings", "flags", "shape"),
    [
        ("north,south,east", [], "customers"),
        ("sales_north,sales_south,sales_east", [], "customers"),
        ("101,102", [], "customers"),
        ("store_1,store_2", [], "customers"),
        (",".join(map(str, range(1, 25))), [], "customers"),  # not hours, since the rows have clocks
        (",".join(map(str, range(40001, 40011))), [], "customers"),  # not a spreadsheet's dates
        ("temperature,humidity,sales", [], None),
        ("impressions,clicks,conversions", [], None),
        ("north,south", [], None),
        ("north,south", ["--wide", "customers"], "customers"),
        ("north,south,east", ["--wide", "no"], None),
        ("north,south,east", ["--customer", "none"], None),
    ],
)
def test_customers_or_measures(init, headings, flags, shape):
    wide = init({"a.csv": table(f"at,{headings}", counts(*[50] * len(headings.split(","))))}, *flags).source.wide
    assert (wide and wide.headings) == shape


def test_shops_by_number_in_a_workbook(init):
    source = init({"a.xlsx": workbook(sales=[["Sales"], ["at", 7, 8, 9], *counts(5, 90, 2000)])}).source
    assert source.wide.headings == "customers"


def test_small_and_large_customers_that_share_a_rhythm(init):
    rows = [(at, a * at.hour, b * at.hour, c * at.hour) for at, a, b, c in counts(10, 90, 300)]
    assert init({"a.csv": table("at,Mill Lane,Quay,Market", rows)}).source.wide.headings == "customers"


def test_unlike_columns_are_measures(init):
    assert init({"a.csv": table("at,foo,bar,baz", counts(2, 90, 5000))}).source.wide is None
    assert "pass --wide customers" in init.said


def test_like_columns_in_a_file_for_each_customer_are_measures(init):
    content = table("at,probe_a,probe_b,probe_c", counts(9, 9, 9))
    source = init({"a.csv": content, "b.csv": content}).source
    assert (source.customer, source.wide) == ("_file", None)


def test_temperatures_of_towns_are_averaged(init):
    rows = [(at, a - 9.5, b - 9.5, c - 9.5) for at, a, b, c in counts(9, 12, 14)]
    assert metrics(init({"a.csv": table("at,Oslo,Rome,Bern", rows)})) == {"value": "avg(value)"}


@pytest.mark.parametrize(
    ("file", "column", "function"),
    [
        ("a", "visitors", "sum"),
        ("a", "bikes", "sum"),
        ("a", "humidity", "avg"),
        ("a", "value", "avg"),
        ("request_count", "value", "sum"),
    ],
)
def test_counts_are_summed_and_a_missing_one_is_unknown(init, file, column, function):
    pipeline = init({f"{file}.csv": table(f"at,{column}", counts(50))})
    assert metrics(pipeline) == {column: f"{function}({column})"} and not pipeline.missing_is_zero(column)


@pytest.mark.parametrize(
    ("written", "flags", "zone", "holidays"),
    [
        ("", ["--timezone", "Pacific/Auckland"], "Pacific/Auckland", "NZ"),
        ("", [], "UTC", None),
        ("+05:45", [], "Asia/Kathmandu", "NP"),
        ("+01:00", [], "UTC", None),
        ("+01:00[Europe/Paris]", [], "Europe/Paris", "FR"),
        ("+05:45", ["--timezone", "UTC"], "UTC", None),
    ],
)
def test_holidays_are_those_of_the_zone(init, written, flags, zone, holidays):
    pipeline = init({"a.csv": table("at,value", [(f"{at}{written}", value) for at, value in counts(5)])}, *flags)
    assert (pipeline.source.timezone, pipeline.calendar.holidays) == (zone, holidays)
    assert "holidays:" in init.said


def test_the_zone_that_parquet_stores(init):
    times = pa.array([at.replace(tzinfo=ZoneInfo("Asia/Tokyo")) for at in HOURS])
    assert init({"a.parquet": parquet({"at": times, "value": [1.5] * len(HOURS)})}).calendar.holidays == "JP"


def test_it_names_every_column_that_it_leaves_out(init, tmp_path):
    extra = {f"x{n}\nkind: y": ["a"] * len(HOURS) for n in range(10)}
    columns = {"at": HOURS, "value": [n / 3 % 7 for n in range(len(HOURS))], "label": [0] * len(HOURS)}
    assert metrics(init({"a.parquet": parquet(columns | extra)})) == {"value": "avg(value)"}
    assert 'Left out "label": looks like labels' in init.said and all(f'"x{n}' in init.said for n in range(10))
    assert "and 2 more" in (tmp_path / "My-data.yaml").read_text().replace("\n# ", " ")


def spaced(minutes, jitter=0, kept=1.0, count=600):
    rng = np.random.default_rng(0)
    times = [START + timedelta(minutes=n * minutes, seconds=round(rng.uniform(-jitter, jitter))) for n in range(count)]
    return [at for at in times if rng.random() < kept]


@pytest.mark.parametrize(
    ("times", "column", "flags", "minutes"),
    [
        (spaced(1), "value", [], 5),
        (spaced(5, jitter=50), "value", [], 5),
        (spaced(15, kept=0.6), "value", [], 15),
        (spaced(7), "value", [], 10),
        (spaced(45), "value", [], 60),
        (spaced(1), "visitors", [], 5),
        (spaced(4), "visitors", [], 12),
        (spaced(5, jitter=50), "visitors", [], 60),
        (spaced(5), "value", ["--kind", "forecast"], 60),
    ],
)
def test_the_bucket_is_the_spacing_of_the_readings(init, times, column, flags, minutes):
    pipeline = init({"a.csv": table(f"at,{column}", counts(50, times=times))}, *flags)
    assert (pipeline.every, list(pipeline.metrics)) == (timedelta(minutes=minutes), [column])


def test_events_with_rounded_times_are_no_readings(init):
    minutes = np.sort(np.random.default_rng(0).integers(0, 3000, 2000)).tolist()
    pipeline = init({"a.csv": table("at,amount", [(START + timedelta(minutes=n), 2.5) for n in minutes])})
    assert (pipeline.every, list(pipeline.metrics)) == (timedelta(hours=1), ["rows", "amount"])


@pytest.mark.parametrize(("use", "minutes"), [(0.7, 60), (3, 30), (40, 15)])
def test_a_coarse_meter_gets_a_longer_bucket(init, use, minutes):
    times, steps = zip(*counts(use, times=spaced(15)), strict=True)
    totals = np.cumsum([1, *steps[1:-1], 1])
    assert init({"a.csv": table("at,reading", zip(times, totals, strict=True))}).every == timedelta(minutes=minutes)


def test_a_large_fleet_gets_a_longer_bucket_although_the_sample_has_only_some_of_it(init):
    times = spaced(5, count=40)
    columns = {"host": np.repeat(np.arange(3000), 40), "at": times * 3000, "value": np.arange(120_000) % 7 / 3}
    assert init({"a.parquet": parquet(columns)}).every == timedelta(minutes=15)
    assert "would cost a lot" in init.said


@pytest.mark.parametrize(("days", "warned"), [(14, True), (40, False)])
def test_it_says_if_the_data_is_too_short(init, days, warned):
    init({"a.csv": table("at,value", counts(5, times=spaced(60, count=24 * days)))})
    assert ("about 14 days" in init.said and "model.min_history" in init.said) == warned
