from tests.rehearsal.fixtures import emr, emr_service, hurried  # noqa: F401
