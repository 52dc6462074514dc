from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.config.time_format import interpret
from offkilter.sources.parsing.times import clock_style, date_order, parse_timestamps, time_style, with_clocks


def utc(text, order=None, zone="UTC", time_format=None, style=None):
    moment = parse_timestamps(pa.array([text]), zone, order, style, time_format).instants(zone)[0].as_py()
    return moment and moment.replace(tzinfo=None).isoformat(" ")


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-14 22:30", "2025-03-14T22:30:00.000000000", "2025-03-14T22:30:00Z", "2025-03-15T04:00:00+05:30",
        "2025-03-14 17:30:00 -0500", "2025-03-14 22:30:00 UTC", "2025-03-14 23:30:00 CET", "2025/3/14 22:30",
        "14/03/2025 22:30", "3/14/25 10:30 PM", "3/14/2025, 10:30:00\u202fpm", "14.03.2025 22.30",
        "14.03.25, 22:30 Uhr", "14-Mar-2025 22:30:00", "14MAR2025:22:30:00", "Mar 14, 2025 at 10:30 PM",
        "Friday, March 14th, 2025 22:30", "Fri, 14 Mar 2025 22:30:00 GMT", "Fri Mar 14 22:30:00 2025",
        "14/Mar/2025:23:30:00 +0100", "14. März 2025 22:30", "14 de marzo de 2025 22:30", "14 mars 2025 22h30",
        "2025年3月14日 22:30", "20250314223000", "20250314T223000Z", "202503142230", "22:30 14/03/2025", "1741991400",
        "1741991400.0", "1741991400000", "1741991400000000", "1741991400000000000", "45730.9375",
        "2025-03-14T23:30:00+01:00[Europe/Paris]",
        "Fri Mar 14 2025 23:30:00 GMT+0100 (Central European Standard Time)",
    ],
)  # fmt: skip
def test_spellings(text):
    assert utc(text) == "2025-03-14 22:30:00"


@pytest.mark.parametrize(
    "text",
    ["03/04/2025", "2025-02-30", "2025-03-14 25:00", "14 Ju 2025", "12", "0", "2025-03-14 10:00 CST", "10:30", "x"],
)
def test_what_is_not_a_time(text):
    assert utc(text) is None


def test_the_ends_of_a_day():
    assert utc("14/03/2025 24:00") == utc("3/15/2025 12:00 AM") == utc("20250315") == "2025-03-15 00:00:00"


def test_local_times():
    zone = "America/Chicago"
    assert utc("2025-01-14 10:00 CST", zone=zone) == utc("2025-01-14 10:00", zone=zone) == "2025-01-14 16:00:00"
    assert utc("2025-03-09 02:30", zone=zone) == "2025-03-09 08:30:00"  # skipped
    assert utc("2025-11-02 01:30", zone=zone) == "2025-11-02 06:30:00"  # repeated
    assert utc("1741991400", zone=zone) == "2025-03-14 22:30:00"


@pytest.mark.parametrize(
    ("texts", "order"),
    [
        (["03/04/2025", "04/04/2025"], "?"), (["03/04/2025", "13/04/2025"], "dmy"),
        (["03/04/2025", "04/13/2025"], "mdy"), (["03.04.2025"], "dmy"), (["13/04/2025", "04/13/2025"], "?"),
        (["2025-04-03"], None), (["25-03-14", "25-03-15"], "?"), (["13/04/25", "14/04/25"], "dmy"),
    ],
)  # fmt: skip
def test_what_a_column_proves(texts, order):
    assert date_order(pa.array(texts))[0] == order


@pytest.mark.parametrize(
    ("time_format", "text"),
    [
        ("day first", "03/04/2025 10:30"), ("%d/%m/%Y", "3/4/2025 10:30"), ("MM/dd/yyyy HH:mm", "04/03/2025 10:30"),
        ("DD-MM-YYYY hh:mm:ss", "03-04-2025 10:30:00"), ("yy/MM/dd", "25/04/03 10:30"),
        ("%d%m%Y %H%M", "03042025 1030"), ("%Y-%d-%m %H:%M", "2025-03-04 10:30"), ("day first", "2025-04-03 10:30"),
    ],
)  # fmt: skip
def test_time_format(time_format, text):
    assert utc(text, time_format=time_format) == "2025-04-03 10:30:00"


def test_a_time_format_that_is_none():
    with pytest.raises(ValueError, match="day first"):
        interpret("european")


def test_an_interval_is_not_an_offset():
    hours = pa.array([f"2025-03-14 {hour:02}:00-{hour + 1:02}:00" for hour in range(3, 7)])
    assert utc(hours[1].as_py(), style=time_style(hours)) == "2025-03-14 04:00:00"
    assert time_style(pa.array(["2025-03-14 04:00-05:00", "2025-03-14 05:00-05:00"])) is None
    assert [time_style(pa.array([f"2025-03-14 {span}"])) for span in ("10:00-10:15", "22:00-23:00")] == ["range"] * 2


@pytest.mark.parametrize(
    "clocks",
    [["6:00", "1:00"], ["600", "5"], ["6", "23"], ["60000", "1"], ["0.25", "0.5"], ["06:00 - 07:00"], ["6 AM"]],
)
def test_a_column_of_clocks(clocks):
    days = parse_timestamps(pa.array(["2025-03-14"] * len(clocks)), "UTC")
    first = with_clocks(days, pa.array(clocks), "UTC", clock_style(pa.array(clocks))).instants("UTC")[0].as_py()
    assert first == datetime(2025, 3, 14, 6, tzinfo=UTC)


@given(
    moment=st.datetimes(datetime(1990, 1, 2), datetime(2060, 1, 1)),
    zone=st.sampled_from(["Europe/London", "Asia/Kolkata", "Australia/Lord_Howe"]),
    pattern=st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f", "%b %d, %Y %I:%M:%S.%f %p"]),
)
def test_any_local_time_reads_back(moment, zone, pattern):
    expected = moment.replace(tzinfo=ZoneInfo(zone), fold=0).astimezone(UTC).replace(tzinfo=None)
    assert utc(moment.strftime(pattern), "dmy", zone) == expected.isoformat(" ")
