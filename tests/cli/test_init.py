import runpy
import sys
import types
from datetime import datetime, timedelta

import pytest
from typer.testing import CliRunner

from offkilter.cli import build_app
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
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
