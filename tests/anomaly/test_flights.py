"""The flights example, on the real data."""

import runpy
import shutil
from datetime import date
from pathlib import Path

from tests.pipelines import rows_of, run_day

EXAMPLE = Path(__file__).parents[2] / "examples" / "flights"


def test_the_blizzard_is_a_drop_for_the_large_carriers_and_an_ordinary_day_is_quiet(tmp_path, spark):
    file = shutil.copy(EXAMPLE / "flights.yaml", tmp_path)
    runpy.run_path(str(EXAMPLE / "fetch.py"))["fetch"](tmp_path / "data")
    run_day(Path(file), spark, "2013-02-09")
    drops = {row["customer"] for row in rows_of(file, "incidents", day=date(2013, 2, 9), kind="drop")}
    assert drops >= {"UA", "B6", "EV", "DL"}

    run_day(Path(file), spark, "2013-10-16")
    assert rows_of(file, "incidents", day=date(2013, 10, 16)) == []
    assert len(rows_of(file, "customers", day=date(2013, 10, 16))) == 16
