import pytest

from tests.series.history.source import Source


@pytest.fixture
def source(tmp_path, spark):
    found = Source(tmp_path, spark)
    found.configure()
    return found
