from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from offkilter.sources.files import connector
from tests.sources.reading import inspected, parquet

TIMES = [datetime(2025, 3, day, 8) for day in (14, 16, 18)]
OTHERS = {"account": ["a"] * 3, "amount": [1] * 3}
CSV = "account,at,amount\n" + "".join(f"a,{time:%d/%m/%Y %H:%M},1\n" for time in TIMES)
FORMS = {
    "csv": CSV,
    "parquet": parquet(OTHERS | {"at": TIMES}, row_group_size=2),
    "nanoseconds": parquet(OTHERS | {"at": pa.array(TIMES, pa.timestamp("ns"))}),
    "dates": parquet(OTHERS | {"at": [date(2025, 3, day) for day in (14, 16, 18)]}),
}


def on_day(pipeline, files, day):
    start, end = (datetime(2025, 3, each, tzinfo=UTC) for each in (day, day + 1))
    return connector.FileConnector(pipeline).has_rows_between(files, start, end)


@pytest.mark.parametrize("form", FORMS)
def test_which_days_have_rows(tmp_path, form):
    found = inspected(tmp_path, {"a": FORMS[form]}, {"timezone": "Asia/Tokyo"})
    assert [on_day(*found, day) for day in range(12, 19)] == [False, True, False, True, False, True, False]


def test_it_does_not_guess(tmp_path, monkeypatch):
    assert on_day(*inspected(tmp_path, {"a": CSV}, {"columns": {"at": "at + INTERVAL 1 DAY"}}), 15) is None
    monkeypatch.setattr(connector, "_MAX_TIME_BYTES", 10)
    assert on_day(*inspected(tmp_path, {"a": CSV}), 15) is None
