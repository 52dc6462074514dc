"""What `notify` sends: one message a run to each destination, and never the same news twice."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from offkilter.buckets import local_day
from offkilter.config import Pipeline
from offkilter.config.notify import Route
from offkilter.errors import OffkilterError
from offkilter.notify.message import Message
from offkilter.notify.receipts import News, Receipts
from offkilter.notify.routing import wanted_ids
from offkilter.review.incidents import incidents_on, top_level
from offkilter.review.results import Results
from offkilter.run.report import RunReport
from offkilter.store import Store

Deliver = Callable[[Route, Message], None]
_STILL_NEWS = timedelta(days=7)


class DeliveryError(Exception):
    """A message did not arrive. Another try may work. The text holds no secret."""


def send_digests(pipeline: Pipeline, run: str, report: RunReport, deliver: Deliver) -> int:
    """Tell each destination what it has not heard yet, and count the messages. One that fails holds up no other."""
    results, sent = Results.latest(pipeline), []
    _for_each_destination(pipeline.notify, lambda to: sent.append(_send_digest(run, report, results, to, deliver)))
    return sum(sent)


def _send_digest(run: str, report: RunReport, results: Results, routes: list[Route], deliver: Deliver) -> bool:
    pipeline, receipts = results.pipeline, Receipts.load(results.store, routes[0].destination, "digests")
    # Late data can raise an incident on a day that was scored before. Long afterwards, that is no longer news.
    repaired = [day for day in report.repaired if (results.last_day or day) - day < _STILL_NEWS]
    days = sorted({*report.days, *repaired, *receipts.owed})
    # Noted first, so that if this delivery never succeeds the next run's digest makes up for it.
    receipts = receipts.save(owed=days)
    incidents = incidents_on(results, days)
    wanted = wanted_ids(incidents, routes)
    # Whoever wants a member of a fleet incident hears of the fleet incident.
    wanted |= {incident.parent for incident in incidents if incident.id in wanted and incident.parent}
    current = [incident for incident in top_level(incidents) if incident.id in wanted]
    new = [each for each in current if not receipts.has("incident", each.id) and not each.verdict]
    day = max(report.days, default=report.day)
    notices = [text for text in report.notices if not receipts.has("notice", day, text)]
    notices = notices if any(route.problems for route in routes) else []
    occasion: News
    if pipeline.kind == "anomaly":
        occasion, is_news = ("day", day), bool(report.days) and any(route.all_clear for route in routes)
    else:
        occasion, is_news = ("run", run), bool(report.summary)
    # A member that goes on after its fleet incident is no news either.
    told = {each.id for each in current}
    heard: list[News] = [("incident", each.id) for each in incidents if told & {each.id, each.parent}]
    heard += [("notice", day, text) for text in notices]
    is_due = bool(new or notices or (is_news and not receipts.has(*occasion)))
    if is_due:
        # The summary is about all customers, which would mislead someone who is sent only some.
        summary = report.summary if any(route.where is None for route in routes) else []
        continuing = sum(receipts.has("incident", each.id) for each in current)
        about = sorted({*report.days, *(each.day for each in new)})
        deliver(routes[0], Message(pipeline, run, about, new, continuing, notices, summary))
        heard.append(occasion)
    receipts.save(owed=[], heard=heard)
    return is_due


def send_failure(pipeline: Pipeline, run: str, cause: str, deliver: Deliver, *, repeats: bool) -> None:
    """One notice for a failed run. A run that `repeats`, and keeps failing for one reason, says so once a day."""
    today = local_day(datetime.now(UTC), pipeline.source.timezone)
    store, heard = Store.of(pipeline), [("run", run), ("repeats", f"{today} {cause}" if repeats else run)]

    def send(routes: list[Route]) -> None:
        receipts = None
        with suppress(Exception):  # the run may have failed because the store is out of reach
            receipts = Receipts.load(store, routes[0].destination, "failures")
        if not receipts or not any(receipts.has(*each) for each in heard):
            deliver(routes[0], Message(pipeline, run, failure=cause))
        if receipts:
            receipts.save(owed=[], heard=heard)

    _for_each_destination([route for route in pipeline.notify if route.problems], send)


def _for_each_destination(routes: Sequence[Route], send: Callable[[list[Route]], None]) -> None:
    by_destination = defaultdict(list)
    for route in routes:
        by_destination[route.destination].append(route)
    errors: list[Exception] = []
    for shared in by_destination.values():
        try:
            send(shared)
        except (DeliveryError, OffkilterError) as error:
            errors.append(error)
    if errors:
        worth_retrying = any(isinstance(error, DeliveryError) for error in errors)
        raise (DeliveryError if worth_retrying else OffkilterError)(" ".join(map(str, errors)))
