"""Which incidents a reader has asked for."""

from datetime import date, timedelta
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, Field

from offkilter.anomaly.incidents.published import ranked, without_members
from offkilter.anomaly.incidents.verdicts import current_lines
from offkilter.anomaly.results import AnomalyResults
from offkilter.buckets import first_day_of, last_day_of
from offkilter.presentation.customers import customer_search, look_up
from offkilter.review.pages import SaneDate

_OPEN = "open"  # as a verdict to filter by: none yet


class IncidentFilter(BaseModel):
    # None, or the blank that a form sends: the last day scored.
    day: Annotated[SaneDate | None, BeforeValidator(lambda given: given or None)] = None
    days: int = Field(default=1, ge=1, le=36_600)  # how many, ending with `day`
    customer: Annotated[str, AfterValidator(str.strip)] = ""
    kind: str = ""
    verdict: str = ""
    # `verdict` goes by the verdicts of this time, so that judging on one page moves nothing between pages. None: now.
    as_of: AwareDatetime | None = None

    def span(self, results: AnomalyResults) -> tuple[date, date]:
        last = last_day_of(self.day or results.last_day or date.today(), results.period)
        return first_day_of(last - timedelta(days=self.days - 1), results.period), last


def select(results: AnomalyResults, wanted: IncidentFilter) -> pa.Table:
    return ranked(between(matching(results, wanted), *wanted.span(results)))


def between(rows: pa.Table, first: date, last: date) -> pa.Table:
    return rows.filter((pc.field("day") >= first) & (pc.field("day") <= last))


def matching(results: AnomalyResults, wanted: IncidentFilter) -> pa.Table:
    """The rows of all days that pass the other filters."""
    rows = results.incidents
    if wanted.verdict:
        verdicts = rows["verdict"]
        if wanted.as_of:
            current = current_lines(results.verdict_log.filter(pc.field("at") <= wanted.as_of))
            verdicts = look_up(rows["id"], current, "incident", "verdict")
        rows = rows.filter(pc.equal(verdicts.fill_null(_OPEN), wanted.verdict))
    if wanted.customer:
        rows = rows.filter(customer_search(results, wanted.customer))
    if wanted.kind:
        rows = rows.filter(pc.field("kind") == wanted.kind)
    # A search finds members too. In a list to work through, one verdict on their fleet incident settles them.
    is_search = wanted.customer or wanted.kind or wanted.verdict not in ("", _OPEN)
    return rows if is_search else without_members(rows)
