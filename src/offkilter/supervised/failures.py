"""A few customers' faults bring a notice. Many are a fault of the pipeline, and end the run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from offkilter.errors import OffkilterError
from offkilter.store.manifest import Record


class FailureCount(Record):
    """One task's count for one step."""

    step: str
    outcome: str  # what becomes of those that failed
    tried: int
    failed: int
    example: str = ""  # a sentence on one of them
    unit: str = "customer"


def count_failures(step: str, outcome: str, tried: int, errors: Sequence[str]) -> FailureCount:
    return FailureCount(step=step, outcome=outcome, tried=tried, failed=len(errors), example=min(errors, default=""))


def check_failures(counts: Iterable[FailureCount], max_failed: float) -> list[str]:
    """A notice for each step that failed for some. One failure among several is allowed, unless the limit is 0."""
    by_step: dict[str, list[FailureCount]] = defaultdict(list)
    for each in counts:
        by_step[each.step].append(each)
    notices = []
    for step, tasks in sorted(by_step.items()):
        tried, failed = sum(each.tried for each in tasks), sum(each.failed for each in tasks)
        if not failed:
            continue
        example = min(each.example for each in tasks if each.failed)
        sentence = f"{step}: {example} It affects {failed:,} of {tried:,} {tasks[0].unit}s"
        if failed > max_failed * tried and (failed > 1 or tried == 1 or not max_failed):
            raise OffkilterError(f"{sentence}, more than model.max_failed ({max_failed * 100:g}%).")
        notices.append(f"{sentence}. {tasks[0].outcome}")
    return notices
