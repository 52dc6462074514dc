"""Which model is current, from run to run."""

import pandas as pd
import pytest

from offkilter.pipeline import load_pipeline
from offkilter.store.rollback import roll_back
from tests.supervised.cases import events

FEATURES = {"exclude": ["kind", "size"]}


def test_a_worse_model_does_not_become_current(project):
    project.save(events())
    project.write({"id": "key", "time": "at"}, label="y", features=FEATURES)
    project.run()
    first, predictions = project.store.latest().current, project.read("predictions")
    assert "neither the data nor the pipeline file has changed" in project.run()
    stump = {"params": {"n_estimators": 1, "num_leaves": 2}}
    project.write({"id": "key", "time": "at"}, label="y", features=FEATURES, model=stump)
    assert "worse than the current one, which stays" in project.run(force=True)
    assert project.store.latest().current == first
    pd.testing.assert_frame_equal(project.read("predictions"), predictions)

    project.write({"id": "key", "time": "at"}, label="y", features=FEATURES, model=stump | {"tolerance": 0.5})
    assert "is the current model now" in project.run()
    roll_back(load_pipeline(project.file))
    assert "held until a forced retrain" in project.run()
    pd.testing.assert_frame_equal(project.read("predictions"), predictions)
    project.run(force=True)
    assert project.store.latest().current != first and not project.store.latest().held


@pytest.mark.parametrize("validation", [{"holdout": 0.1}, {"folds": 3}], ids=["holdout", "folds"])
def test_a_model_gains_nothing_from_rows_that_it_has_memorised(project, validation):
    rows = events().drop(columns=["key", "at"])
    project.save(rows)
    memorising = {"params": {"n_estimators": 150, "learning_rate": 1, "min_child_samples": 1, "reg_lambda": 0.01}}
    project.write(label="y", features=FEATURES, model=memorising, validation=validation)
    project.run()
    (project.folder / "data/rows.parquet").unlink()
    project.save(rows.sample(frac=1, random_state=0), "data/renamed.parquet")
    project.write(label="y", features=FEATURES, validation={"holdout": 0.4})
    assert "no worse than the one before" in project.run()


def test_a_model_that_lacks_its_features_is_replaced(project):
    project.save(events())
    project.write({"id": "key", "time": "at"}, label="y", features=FEATURES)
    project.run()
    project.write({"id": "key", "time": "at"}, label="y", features={"exclude": ["kind", "size", "Net (£)"]})
    assert 'could not be compared with it: it needs the feature "Net (£)"' in project.run()
    assert "Net (£)" not in set(project.read("importance").feature)
    assert "which is after 2025-03-01" in project.run("2025-03-01")
