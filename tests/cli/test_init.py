import re
import runpy
import sys
import types
from datetime import datetime, timedelta

import pytest
from typer.testing import CliRunner

from offkilter.cli import build_app
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.sources.files.schema import sampling
from tests.sources.reading import parquet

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
        CliRunner().invoke(build_app(), ["init", "My data", *flags], catch_exceptions=False)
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
    with pytest.raises(OffkilterError, match='--kind: must be anomaly or forecast, not "supervised"'):
        init({"a.csv": "account,at\na,2025-03-14\n"}, "--kind", "supervised")
