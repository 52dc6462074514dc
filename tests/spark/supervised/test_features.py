"""Features from series and SQL, and the labels that go with them."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import find_peaks

from examples.meters.make_data import ZONE, readings
from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.run.planner import make_plan
from offkilter.store.parts import read_parts
from offkilter_spark.job import run_stage
from tests.pipelines import request_for
from tests.supervised.cases import events

METERS = {"customer": "meter", "time": "read_at", "timezone": ZONE}
SERIES = {"flow": ["num_peaks", "off_hours_max", "max"]}
ODD_IDS = ["000123", "123", "a/b", "O'Neil", "=1+1", "東京", "123456789012345678"]
DBPLYR = """<SQL>
SELECT `meter`, `type`, `max_flow`, `off_hours`
FROM (
  SELECT
    `q01`.*,
    MAX(`flow`) OVER (PARTITION BY `meter`) AS `max_flow`,
    MAX(CASE WHEN (`hour` < 8.0 OR `hour` > 17.0) THEN `flow` END) OVER (PARTITION BY `meter`) AS `off_hours`
  FROM (
    SELECT `water data`.*, HOUR(`read_at`) AS `hour`
    FROM `water data`
  ) `q01`
) `q02`;
"""


@pytest.fixture(scope="module")
def water():
    rows, types = (table.to_pandas() for table in readings(0, 40, 2))
    return rows.merge(types).replace({"meter": dict(zip(types.meter, ODD_IDS, strict=False))})


def built(project):
    """The `features` stage alone, with its private columns."""
    plan = make_plan(load_pipeline(project.file), request_for())
    output = run_stage(plan, "features", project.spark)
    rows = read_parts(plan.store, output.tables["features"]).to_pandas()
    return rows.sort_values(list(rows.columns[:1]), ignore_index=True), " ".join([*output.summary, *output.notices])


def by_hand(water):
    hour, meters = water.read_at.dt.tz_convert(ZONE).dt.hour, water.sort_values("read_at").groupby("meter")
    columns = {
        "flow_num_peaks": meters.flow.agg(lambda flow: len(find_peaks(flow)[0])),
        "flow_off_hours_max": water[(hour < 8) | (hour > 17)].groupby("meter").flow.max(),
        "flow_max": meters.flow.max(),
        "_label": meters.type.first(),
    }
    return pd.DataFrame(columns).rename_axis("customer").reset_index()


@pytest.mark.parametrize("saved", ["clean", "wall clock", "dirty", "csv", "through spark"])
def test_series_features_are_the_same_however_they_are_read(project, water, saved):
    rows = water.sample(frac=1, random_state=0) if saved != "clean" else water.sort_values("read_at")
    if saved == "wall clock":
        rows = rows.assign(read_at=rows.read_at.dt.tz_convert(ZONE).dt.tz_localize(None))
    if saved in {"dirty", "through spark"}:
        spoilt = rows[:3].assign(flow=[1e6, 1e6, np.inf], meter=[None, "a/b", "a/b"])
        spoilt.iloc[1, spoilt.columns.get_loc("read_at")] = pd.NaT
        rows = pd.concat([spoilt, rows.replace({"meter": {"123": " 123 "}})])
    for number, start in enumerate(range(0, len(rows), 3000)):
        project.save(rows[start : start + 3000], f"data/{number}.{'csv' if saved == 'csv' else 'parquet'}")
    project.write(
        METERS | {"where": "flow >= 0" if saved == "through spark" else None}, features={"series": SERIES}, label="type"
    )
    found, said = built(project)
    pd.testing.assert_frame_equal(found, by_hand(water), check_dtype=False)
    assert f"Read {len(rows):,} rows" in said
    assert ("Rejected 1 row " in said and "Left out 1 row " in said) == (len(rows) > len(water))


def test_too_many_unreadable_readings_fail_the_run(project, water):
    project.save(water.assign(read_at=water.read_at.where(water.index % 10 > 0)))
    project.write(METERS, features={"series": SERIES}, label="type")
    with pytest.raises(OffkilterError, match=r"768 of 7,680 rows are unreadable"):
        built(project)


def test_sql_from_dbplyr_is_reduced_and_joined_with_the_series(project, water):
    project.save(water)
    few = "SELECT meter, count(*) AS readings FROM `water data` WHERE meter = '000123' GROUP BY 1"
    project.write(METERS | {"view": "water data"}, features={"sql": [DBPLYR, few], "series": SERIES}, label="type")
    found, _ = built(project)
    pd.testing.assert_frame_equal(found[by_hand(water).columns], by_hand(water), check_dtype=False)
    assert found.max_flow.equals(found.flow_max) and found.off_hours.equals(found.flow_off_hours_max)
    assert found.set_index("customer").readings.dropna().to_dict() == {"000123": 192}


def test_sql_that_keeps_the_time_but_repeats_one_row_is_reduced(project, water):
    project.save(water)
    sql = "SELECT meter, read_at, max(flow) OVER (PARTITION BY meter) AS flow_max FROM source"
    project.write(METERS, features={"sql": sql}, label="type")
    pd.testing.assert_frame_equal(built(project)[0], by_hand(water)[["customer", "flow_max", "_label"]])


def test_a_plain_select_keeps_its_rows_keys_and_label(project):
    rows = events(50)
    project.save(rows.drop(columns="key"), "data/clicks.csv")
    project.write({"time": "at"}, features={"sql": "-- twice\nselect `Net (£)` * 2 AS time from source"}, label="y")
    found, _ = built(project)
    assert list(found.columns[:4]) == ["time", "file", "row", "time_"]
    assert found.row.tolist() == list(range(1, 51)) and found._label.astype(int).tolist() == rows.y.tolist()
    assert found.time_.tolist() == pytest.approx((rows["Net (£)"] * 2).tolist())


def test_tasks_without_any_label_write_the_same_columns(project, water):
    project.save(water)
    project.save(pd.DataFrame({"Meter ": ["000123"], "class": [1]}), "labels.csv")
    project.write(METERS, features={"series": SERIES}, label={"column": "class", "path": "labels.csv"})
    assert built(project)[0].set_index("customer")._label.dropna().to_dict() == {"000123": "1"}


def test_a_file_labels_single_rows_by_their_id(project):
    rows = events(50)
    project.save(rows[["key", "gappy"]])
    project.save(pd.concat([rows[:20], events(3, seed=1)])[["key", "y"]], "labels.csv")
    project.write({"id": "key"}, label={"column": "y", "path": "labels.csv"})
    found, said = built(project)
    assert found._label.fillna(-1).astype(int).tolist() == [*rows.y[:20], *[-1] * 30]
    assert "nothing in the source for 3 labels" in said


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"sql": "SELECT meter, flow FROM source"}, r'gives customer ".+" different rows.*"flow" is both'),
        ({"sql": "SELECT max(flow) AS top FROM source", "series": SERIES}, "must give each row's customer"),
        ({"sql": "SELECT meter, max(flwo) FROM source GROUP BY 1"}, r"features\.sql: .*`flwo`"),
        ({"sql": "SELECT meter, collect_list(flow) AS flows FROM source GROUP BY 1"}, '"flows" has the type array'),
        ({"sql": "DROP VIEW source"}, r"features\.sql: "),
        ({"exclude": ["flwo"]}, 'features.exclude: there is no column "flwo". Did you mean "flow"'),
        ({"series": {"flow": ["mine:fussy"]}}, r'mine:fussy failed for customer ".+" at line 1 of mine\.py'),
    ],
)
def test_faulty_features_name_their_cause(project, water, features, message):
    project.save(water)
    (project.folder / "mine.py").write_text("def fussy(values): return values[1000]")
    project.write(METERS, features=features, label="type")
    with pytest.raises(OffkilterError, match=message):
        built(project)


def test_one_customers_faults_bring_notices_and_leave_the_others_as_they_were(project, water):
    water = water[water.meter.isin(ODD_IDS)]
    spoilt = water.assign(
        type=water.type.where(water.index != 5, "farm"),
        read_at=water.read_at.where((water.meter != "a/b") | (water.index % 2 == 0)),
        flow=water.flow.where(water.meter != "123", 0),
        size=np.where(water.meter == "O'Neil", water.index, 1),
    )
    project.save(spoilt)
    (project.folder / "mine.py").write_text("def inverse(values): return 1 / float(values.sum())")
    sql = ["SELECT meter, size FROM source", "SELECT meter, 1 / sum(flow) AS inverse FROM source GROUP BY 1"]
    project.write(METERS, features={"sql": sql, "series": {"flow": ["max", "mine:inverse"]}}, label="type")
    found, said = built(project)
    found = found.set_index("customer")
    lacking = {name: found.index[found[name].isna()].tolist() for name in found}
    assert lacking == {
        "size": ["O'Neil"],
        "inverse": ["123"],
        "flow_max": [],
        "flow_inverse": ["123"],
        "_label": ["000123"],
    }
    assert len(found) == len(ODD_IDS) and found.inverse.tolist() == pytest.approx(found.flow_inverse, nan_ok=True)
    assert 'customer "000123" has conflicting labels' in said
    assert 'Customer "a/b" has 96 unreadable rows' in said
    assert 'mine:inverse failed for customer "123"' in said
    assert """gives customer "O'Neil" different rows""" in said


def test_a_derived_ratio_is_missing_where_its_divisor_is_zero(project):
    project.save(pd.DataFrame({"key": ["a", "b"], "spend": [6, 6], "visits": [0, 2], "y": [0, 1]}))
    project.write({"id": "key", "columns": {"ratio": "spend / visits"}}, label="y")
    assert built(project)[0].ratio.fillna(-1).tolist() == [-1, 3]


def test_a_bad_cell_in_a_column_that_nothing_uses_costs_no_reading(project, water):
    project.save(water.assign(battery=np.where(water.index % 500 == 0, "low", "3.5")), "data/rows.csv")
    project.write(METERS, features={"series": {"flow": ["count"]}}, label="type")
    assert built(project)[0].flow_count.sum() == len(water)


def test_a_file_delivered_twice_gives_the_same_series_as_it_gives_sql(project, water):
    project.save(water)
    project.save(water[water.meter == "123"], "data/again.csv")
    sql = "SELECT meter, count(flow) AS readings FROM source GROUP BY 1"
    project.write(METERS, features={"sql": sql, "series": {"flow": ["count"]}}, label="type")
    found, _ = built(project)
    assert len(found) == 40 and found.flow_count.tolist() == found.readings.tolist()


def test_a_value_that_sql_can_not_take_is_missing(project):
    project.save(pd.DataFrame({"key": ["a", "b"], "code": ["x", "4:5"], "visits": [0, 4], "y": [0, 1]}))
    sql = "SELECT 6 % visits AS rest, CAST(split(code, ':')[1] AS INT) AS tail, head FROM source"
    source = {"id": "key", "columns": {"head": "CAST(left(code, 1) AS INT)"}}
    project.write(source, features={"sql": sql}, label="y")
    assert built(project)[0][["rest", "tail", "head"]].fillna(-1).to_numpy().tolist() == [[-1, -1, -1], [2, 5, 4]]


def test_a_function_that_crashes_or_hangs_costs_only_that_customer(project, water):
    project.save(water.assign(flow=water.meter.map({"123": -1, "a/b": -2}).fillna(7)))
    (project.folder / "mine.py").write_text(
        "import os\n"
        "def crash(values): return os.kill(os.getpid(), 9) if values[0] == -1 else values[0]\n"
        "def hang(values):\n"
        "    while values[0] == -2: pass\n"
        "    return values[0]\n"
    )
    project.write(METERS, features={"series": {"flow": ["mine:crash", "mine:hang"]}, "timeout": "3s"}, label="type")
    found, said = built(project)
    found = found.set_index("customer")[["flow_crash", "flow_hang"]].fillna(0)
    assert found.loc[["123", "a/b"]].to_numpy().tolist() == [[0, -1], [-2, 0]]
    assert len(found) == 40 and (found.drop(["123", "a/b"]) == 7).all(axis=None)
    assert 'mine:crash crashed its process for customer "123"' in said
    assert 'mine:hang took longer than features.timeout (3s) for customer "a/b"' in said
