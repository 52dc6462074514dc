from datetime import date

import pytest

from offkilter.errors import OffkilterError
from tests.forecast.demand import Demand


@pytest.fixture
def load(tmp_path):
    return Demand(tmp_path).configure


@pytest.mark.parametrize(
    ("every", "horizon", "buckets", "end"),
    [
        ("15min", "20min", 2, date(2025, 9, 1)),
        ("1h", "36h", 36, date(2025, 9, 2)),
        ("1d", "36h", 2, date(2025, 9, 2)),
        ("1d", "8w", 56, date(2025, 10, 26)),
        ("1d", "12mo", 366, date(2026, 9, 1)),
        ("1w", "10d", 2, date(2025, 9, 14)),
        ("1mo", "31d", 1, date(2025, 9, 30)),
        ("1mo", "12mo", 12, date(2026, 8, 31)),
        ("1mo", "36mo", 36, date(2028, 8, 31)),
    ],
)
def test_a_horizon_is_whole_buckets(load, every, horizon, buckets, end):
    pipeline = load(every=every, horizon=horizon)
    assert (pipeline.horizon_buckets, pipeline.horizon_end(date(2025, 8, 31))) == (buckets, end)
    assert type(pipeline).model_validate_json(pipeline.model_dump_json()) == pipeline


def test_levels_are_percentages_in_any_order(load):
    assert load().levels == [80, 95] and load(levels=90).levels == [90]
    assert load(levels=["95%", 80, 95]).model_fingerprint() == load().model_fingerprint()
    assert load(levels=[50]).data_fingerprint() == load(horizon="9d").data_fingerprint()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": None}, "horizon: is required"),
        ({"horizon": 28}, "horizon: .*is not a length of time"),
        ({"horizon": "0d"}, "horizon: must be longer than 0"),
        ({"horizon": "400d"}, "horizon: may be up to 366d"),
        ({"horizon": "999mo"}, "horizon: may be up to 366d"),
        ({"horizon": "60d", "every": "5min"}, "horizon: is 17,280 buckets, and the limit is 10,000"),
        ({"levels": [0.8]}, "levels: 0.8 is not a percentage"),
        ({"levels": [100]}, "levels: 100 is not a percentage"),
        ({"levels": []}, "levels: needs from 1 to 9"),
        ({"dimensions": ["country"]}, "dimensions: is about incidents"),
        ({"metrics": {"n": {"sql": "count(*)", "min_effect": 3}}}, "metrics.n.min_effect: is about incidents"),
        ({"notify": [{"connection": "slack", "where": "surprise > 3"}]}, "notify.where: is about incidents"),
        ({"alerts": {}}, 'unknown key "alerts"'),
    ],
)
def test_what_can_not_work_is_refused(load, keys, message):
    with pytest.raises(OffkilterError, match=message):
        load(**keys)
