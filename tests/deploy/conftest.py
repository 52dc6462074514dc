from tests.rehearsal.fixtures import emr, emr_service, fast_polling  # noqa: F401
