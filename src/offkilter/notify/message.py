"""A digest or a failure notice, as an email, as Slack blocks and as JSON. `page` is the pipeline's review page."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from textwrap import shorten
from typing import Any

from offkilter.config import Pipeline
from offkilter.plurals import counted
from offkilter.review import wording
from offkilter.review.incidents import KINDS, Incident
from offkilter.review.links import Links
from offkilter.review.templating import render

LISTED = 20  # for people. A webhook gets every incident.
_SLACK_TEXT = 500  # characters of one text; Slack refuses a message that is too large
_CAUSE = 2000


@dataclass(frozen=True)
class Message:
    pipeline: Pipeline
    run: str
    days: Sequence[date] = ()
    incidents: Sequence[Incident] = ()  # those that are news, ranked
    continuing: int = 0  # sent before, and still going on
    notices: Sequence[str] = ()
    summary: Sequence[str] = ()
    failure: str | None = None

    @property
    def subject(self) -> str:
        """Holds no text from the data."""
        if self.failure is not None:
            return f"{self.pipeline.name}: a run failed"
        if self.notices and not self.incidents:
            return f"{self.pipeline.name}: {counted(len(self.notices), 'notice')}"
        if self.pipeline.kind != "anomaly":
            return f"{self.pipeline.name}: a run finished"
        news = counted(len(self.incidents), "new incident") if self.incidents else "no new incidents"
        return f"{self.pipeline.name}: {news}, {wording.day_range(self.days[0], self.days[-1])}"

    @property
    def problems(self) -> list[str]:
        if self.failure is None:
            return list(self.notices)
        return [f"The run {self.run} failed.", self.failure[:_CAUSE]]

    @property
    def closing(self) -> list[str]:
        unlisted = len(self.incidents) - LISTED
        more = [f"{unlisted:,} more on the review page."] if unlisted > 0 else []
        going_on = [f"Still going on: {counted(self.continuing, 'incident')} sent before."]
        return [*more, *(going_on if self.continuing else []), *self.summary]

    def link(self, page: str) -> str:
        if not self.days or self.pipeline.kind != "anomaly":
            return Links(page).health()
        return Links(page).incidents(day=self.days[-1], days=(self.days[-1] - self.days[0]).days + 1)

    def email(self, page: str) -> str:
        return render("email.html", message=self, listed=self.incidents[:LISTED], links=Links(page), page=page)

    def slack_blocks(self, page: str) -> list[dict[str, Any]]:
        # In rich text nothing is markup, so a customer called "<!channel>" or "*x*" stays text.
        def text(words: str) -> dict[str, Any]:
            return {"type": "text", "text": shorten(words, _SLACK_TEXT, placeholder=" …") or " "}

        def link(words: str, url: str) -> dict[str, Any]:
            return text(words) | {"type": "link", "url": url, "style": {"bold": True}}

        paragraphs = [[link(self.subject, self.link(page))], *([text(line)] for line in self.problems)]
        for incident in self.incidents[:LISTED]:
            sentence = text(f"{KINDS.get(incident.kind, incident.kind)}. {incident.description}")
            heading = link(incident.title, Links(page).incident(incident.id))
            paragraphs.append([heading, {"type": "text", "text": "\n"}, sentence])
        paragraphs += [[text(line)] for line in self.closing[:LISTED]]
        return [
            {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}
            for elements in paragraphs[:50]  # Slack's limit
        ]

    def json(self, page: str) -> dict[str, Any]:
        return {
            "pipeline": self.pipeline.name,
            "run": self.run,
            "status": "success" if self.failure is None else "failed",
            "text": self.subject,
            "url": self.link(page),
            "days": [day.isoformat() for day in self.days],
            "incidents": [_as_json(incident, page) for incident in self.incidents],
            "continuing": self.continuing,
            "notices": list(self.notices),
            "summary": list(self.summary),
            "error": self.failure,
        }


def _as_json(incident: Incident, page: str) -> dict[str, Any]:
    who = incident.customer
    return {
        "id": incident.id,
        "url": Links(page).incident(incident.id),
        "customer": who and who.id,
        "name": who and who.name,
        "owner": who and who.owner,
        **{key: getattr(incident, key).isoformat() for key in ("day", "start", "end")},
        **{key: wording.finite(getattr(incident, key)) for key in ("actual", "expected", "surprise")},
        **{key: getattr(incident, key) for key in ("metric", "kind", "description", "drivers", "members")},
    }
