import pyarrow.compute as pc
import pytest

import offkilter
from examples.demand import make_data
from offkilter.config import load_pipeline
from offkilter.presentation.effects import effects
from tests.review.reading import html_of, text_of
from tests.supervised.cases import Project


def test_the_example_foresees_promotions_and_thanksgiving_and_serves_its_new_shop(tmp_path, spark):
    project = Project(tmp_path, spark)
    project.copy_example("demand", shops=5)
    assert "4 scored, 1 learning" in project.run()
    truth = make_data.demand(5, 800).to_pandas()
    forecasts = project.read("forecasts").assign(date=lambda rows: rows.time.dt.date)
    rows = forecasts.merge(truth, left_on=["customer", "date"], right_on=["shop", "date"])
    assert len(rows) == 5 * 28
    assert (rows.expected - rows.units).abs().sum() < 0.6 * (rows.naive - rows.units).abs().sum()
    causes = offkilter.read(project.file, "contributions").filter(pc.field("customer") != "S05")
    shares = {each.cause: each.share for each in effects(causes)}
    assert shares["promotion"] == pytest.approx(make_data.PROMOTION - 1, abs=0.06)
    assert min(share for cause, share in shares.items() if "Thanksgiving" in cause) < -0.4
    pipeline = load_pipeline(project.file)
    assert "promotion, +" in text_of(html_of(pipeline, "forecast"))
    assert "The pooled model made its forecast" in text_of(html_of(pipeline, "customer", "S05"))
