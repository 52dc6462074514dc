"""The short cut through Parquet, against the ordinary reader."""

import pandas as pd
import pyarrow as pa
import pytest

from offkilter.config import load_pipeline
from offkilter.run.planner import make_plan
from offkilter.sources.layout import Layout
from offkilter.sources.needs import RowParser
from offkilter.supervised.features.series import readings
from offkilter.supervised.features.series.clean_parquet import read_clean
from offkilter.supervised.features.series.extraction import series_features
from tests.pipelines import request_for
from tests.supervised.cases import Project


@pytest.mark.parametrize(
    ("meters", "is_clean"), [(["a", "b"], True), ([7.0, 8.0], True), (["a", " a"], False), (["a", None], False)]
)
def test_it_gives_what_the_ordinary_reader_does_or_declines(tmp_path, monkeypatch, meters, is_clean):
    monkeypatch.setattr(readings, "PACK_ROWS", 20)  # several batches, of which some span files
    project = Project(tmp_path, None)
    for day in range(1, 4):
        times = pd.date_range(f"2025-03-0{day}", periods=8, freq="h")
        project.save(pd.DataFrame({"meter": meters * 4, "at": times, "flow": range(8), "y": 1}), f"data/{day}.parquet")
    source = {"customer": "meter", "time": "at", "timezone": "Asia/Tokyo"}
    project.write(source, label="y", features={"series": {"flow": ["sum", "peak_hour", "trend"]}})
    plan = make_plan(load_pipeline(project.file), request_for())
    parser, pieces = (
        RowParser.of(plan.pipeline, Layout.of(plan.files[0].layout).kinds),
        readings.plan_pieces(plan.files, 1),
    )
    assert (read_clean(pieces[0].piece, parser, ["meter"], ["flow"]) is not None) == is_clean

    def features():
        tables = readings.SeriesReader(parser, ("flow",), None, None).read(pieces)
        return series_features(plan.pipeline, pa.concat_tables(rows for name, rows in tables if name == "series"), {})[
            0
        ]

    found = features()
    assert sum(found["flow_sum"].to_pylist()) == (36 if None in meters else 84)
    monkeypatch.setattr(readings, "read_clean", lambda *_: None)
    assert found == features()
