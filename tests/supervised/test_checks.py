"""Faults that are refused before Spark starts."""

import pytest

from offkilter.config import load_pipeline
from offkilter.errors import OffkilterError
from offkilter.run.planner import make_plan
from tests.pipelines import request_for
from tests.supervised.cases import Project, events

SERIES = {"customer": "key", "time": "at"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label": None}, "label: is required"),
        ({"label": "sise"}, 'no column "sise". Did you mean "size"'),
        ({"features": {"series": {"size": ["max"]}}}, "needs source.customer and source.time"),
        ({"source": SERIES, "features": {"series": {"size": ["numpeaks"]}}}, 'Did you mean "num_peaks"'),
        ({"source": SERIES, "features": {"series": {"sise": ["max"]}}}, 'features.series.sise.*Did you mean "size"'),
        ({"source": SERIES, "features": {"series": {"size": ["absent:f"]}}}, "needs a file absent.py"),
        ({"source": SERIES, "features": {"series": {"size": ["broken:f"]}}}, "broken.py: line 1"),
        ({"source": SERIES, "features": {"series": {"size": ["max", "numpy:max"]}}}, 'called "size_max"'),
        ({"source": SERIES, "label": {"column": "y", "path": "absent.csv"}}, "label.path: there are no data files"),
        ({"source": SERIES, "label": {"column": "y", "path": "twice.csv"}}, 'customer "a" has conflicting labels'),
        ({"model": {"params": {"num_leafs": 3}}}, 'lightgbm has no parameter "num_leafs". Did you mean "num_leaf'),
        ({"model": {"type": "xgboost", "grid": {"num_leaves": [3]}}}, 'xgboost has no parameter "num_leaves"'),
        ({"model": {"params": {"n_jobs": 64}}}, 'sets "n_jobs" itself'),
        ({"model": {"grid": {"seed": list(range(1001))}}}, "1,001 combinations"),
        ({"model": {"params": {"seed": 1}, "grid": {"seed": [1]}}}, "both params and grid"),
        ({"validation": {"holdout": 0.2, "folds": 3}}, "only one of holdout, folds and path"),
    ],
)
def test_a_faulty_pipeline_makes_no_plan(tmp_path, keys, message):
    project = Project(tmp_path, None)
    project.save(events(20))
    (tmp_path / "broken.py").write_text("def f(:")
    (tmp_path / "twice.csv").write_text("key,y\na,1\nb,0\na,0\nb,1\n")
    project.write(**{"label": "y"} | keys)
    with pytest.raises(OffkilterError, match=message):
        make_plan(load_pipeline(project.file), request_for())


def test_score_only_needs_a_model(tmp_path):
    project = Project(tmp_path, None)
    project.save(events(20))
    project.write(label="y")
    with pytest.raises(OffkilterError, match="no model to score with"):
        make_plan(load_pipeline(project.file), request_for(score_only=True))


def test_modules_that_a_users_module_imports_are_shipped_too(tmp_path):
    (tmp_path / "lib").mkdir()
    files = {
        "mine.py": "import numpy\nfrom lib import near",
        "lib/__init__.py": "",
        "lib/near.py": "from . import far",
        "lib/far.py": "",
    }
    for name, code in (files | {"unused.py": ""}).items():
        (tmp_path / name).write_text(code)
    project = Project(tmp_path, None)
    project.write(SERIES, label="y", features={"series": {"size": ["mine:f"]}})
    assert set(load_pipeline(project.file).side_files()) == {str(tmp_path / name) for name in files}
