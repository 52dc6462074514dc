import pytest

from offkilter.errors import OffkilterError
from offkilter.supervised.failures import FailureCount, check_failures


@pytest.mark.parametrize(
    ("failed", "tried", "limit", "ends"),
    [(1, 3, 0.05, False), (5, 100, 0.05, False), (2, 8, 0.05, True), (1, 99, 0, True)],
)
def test_one_failure_ends_no_run_unless_none_is_allowed(failed, tried, limit, ends):
    counts = [FailureCount(step="step", outcome="Skipped.", tried=tried, failed=failed, example="It broke.")]
    if ends:
        with pytest.raises(OffkilterError, match=r"It broke.*max_failed"):
            check_failures(counts, limit)
    else:
        assert check_failures(counts, limit) == [f"step: It broke. It affects {failed} of {tried} customers. Skipped."]
