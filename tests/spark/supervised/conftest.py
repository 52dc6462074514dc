import pytest

from tests.supervised.cases import Project


@pytest.fixture
def project(tmp_path, spark):
    return Project(tmp_path, spark)
