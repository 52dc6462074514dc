"""Which model is current, from run to run."""

import pandas as pd
import pytest

from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.maintenance.rollback import roll_back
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
    assert "The current model stays. The new one is worse" in project.run()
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


def test_a_model_that_is_not_shown_to_be_as_good_needs_force(project):
    rows = events().drop(columns=["kind", "size"])
    rows["y"] = rows.y.map({0: "no", 1: "yes"})
    project.save(rows)
    project.write({"id": "key", "time": "at"}, label="y")
    project.run()
    first, predictions = project.store.latest().current, project.read("predictions")

    project.save(rows.assign(y=rows.y.where(rows.index != 7, "yse")))
    said = project.run()
    assert "The current model stays" in said and '"yse" (1). Are they misspelt?' in said

    project.save(rows.assign(y=rows.y.sample(frac=1, random_state=0).to_numpy()))
    assert "The current model stays" in project.run()

    project.save(rows.assign(**{"Net (£)": float("nan")}))
    with pytest.raises(OffkilterError, match=r'"Net \(£\)" has no usable value'):
        project.run()

    project.save(rows.drop(columns="Net (£)"))
    with pytest.raises(OffkilterError, match=r'The current model stays.*AUC.*needs the feature "Net \(£\)".*--force'):
        project.run()
    assert project.store.latest().current == first
    pd.testing.assert_frame_equal(project.read("predictions"), predictions)

    assert "as forced" in project.run(force=True)
    assert "Net (£)" not in set(project.read("importance").feature)
