"""Dates that were exported as midnight in another zone stay the dates that were written."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from offkilter.sources.files.connector import FileConnector
from offkilter.sources.files.listing import list_files
from offkilter.sources.files.schema.inspection import inspect_files
from offkilter.sources.files.side_tables import parse_dates
from offkilter.sources.layout import Layout
from tests.sources.reading import inspected, parquet, read, rows_of

CHICAGO = {"timezone": "America/Chicago"}
DAYS = [datetime(2025, 3, day, tzinfo=UTC) for day in (8, 9, 10)]
MIDNIGHTS = ["2025-03-08 06:00", "2025-03-09 06:00", "2025-03-10 05:00"]  # in Chicago, whose clocks change


def export(*times):
    return "account,at,amount\n" + "".join(f"a,{time},1\n" for time in times)


FORMS = {
    "z": lambda day: export(f"{day:%F}T00:00:00.000Z"),
    "utc": lambda day: export(f"{day:%F} 00:00:00 UTC"),
    "fixed offset": lambda day: export(f"{day:%F}T00:00:00+01:00"),
    "epoch": lambda day: export(int(day.timestamp()) * 1000),
    "parquet": lambda day: parquet({"account": ["a"], "at": [day], "amount": [1]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_dates_are_read_as_written(tmp_path, form):
    pipeline, files = inspected(tmp_path, {f"{day:%F}": FORMS[form](day) for day in DAYS}, CHICAGO)
    assert [row["at"] for row in rows_of(pipeline, files)] == MIDNIGHTS
    assert FileConnector(pipeline).dates_only(files)
    assert inspect_files(pipeline, files) == files


def test_midnight_among_other_hours_is_an_instant(tmp_path):
    pipeline, first = inspected(tmp_path, {"0": export("2025-03-08T00:00:00Z")}, CHICAGO)
    _, files = inspected(tmp_path, {"1": export("2025-03-08T01:00:00Z")}, CHICAGO)
    assert inspect_files(pipeline, [*first, list_files(pipeline.source.path)[1]]) == files
    assert [row["at"] for row in rows_of(pipeline, files)] == ["2025-03-08 00:00", "2025-03-08 01:00"]


def test_a_layout_that_does_not_tell_is_looked_at_again(tmp_path):
    pipeline, files = inspected(tmp_path, {f"{day:%F}": FORMS["z"](day) for day in DAYS}, CHICAGO)
    older = Layout.of(files[0].layout).stored()
    older["tables"][0]["fields"]["at"] = {"at": 1, "seen": "time", "clock": True}
    assert inspect_files(pipeline, [files[0].model_copy(update={"layout": older}), *files[1:]]) == files


def test_a_date_beside_a_clock_or_in_a_side_table(tmp_path):
    rows = read(tmp_path, "account,d,c,amount\na,2025-03-08T00:00:00Z,10:30,1\n", CHICAGO | {"time": ["d", "c"]})
    assert rows[0]["d"] == "2025-03-08 16:30"
    side = pa.table({"end": ["2025-03-08T00:00:00Z", None]})
    assert parse_dates(side, "end", "", CHICAGO["timezone"]).to_pylist() == [date(2025, 3, 8), None]
