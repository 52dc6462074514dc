"""A digest or a failure notice, as an email, as Slack blocks and as JSON. `root` is the review pages' address."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from textwrap import shorten
from typing import Any

from offkilter.config import Pipeline
from offkilter.plurals import counted
from offkilter.presentation.links import Links
from offkilter.presentation.templating import template_of

LISTED = 20  # items for people. A webhook gets them all.
_SLACK_TEXT, _SLACK_BLOCKS = 500, 50  # characters of one text, and blocks: Slack refuses a message that is too large
_CAUSE = 2000  # characters


@dataclass(frozen=True)
class Notification:
    pipeline: Pipeline
    run: str
    days: Sequence[date] = ()
    notices: Sequence[str] = ()
    summary: Sequence[str] = ()
    failure: str | None = None

    @property
    def subject(self) -> str:
        """Holds no text from the data."""
        return f"{self.pipeline.name}: {self.headline if self.failure is None else 'a run failed'}"

    @property
    def headline(self) -> str:
        return counted(len(self.notices), "notice") if self.notices else "a run finished"

    @property
    def problems(self) -> Sequence[str]:
        return self.notices if self.failure is None else [f"The run {self.run} failed.", self.failure[:_CAUSE]]

    @property
    def closing(self) -> Sequence[str]:
        return self.summary

    def link(self, root: str) -> str:
        return Links(root).to("health")

    def slack_items(self, root: str) -> list[tuple[str, str, str]]:
        """The title, address and text of each thing that is listed between the problems and the closing."""
        return []

    def email(self, root: str) -> str:
        return template_of(Notification, "email.html").render(message=self, root=root)

    def slack_blocks(self, root: str) -> list[dict[str, Any]]:
        # In rich text nothing is markup, so a customer called "<!channel>" or "*x*" stays text.
        def text(words: str) -> dict[str, Any]:
            return {"type": "text", "text": shorten(words, _SLACK_TEXT, placeholder=" …") or " "}

        def link(words: str, url: str) -> dict[str, Any]:
            return text(words) | {"type": "link", "url": url, "style": {"bold": True}}

        paragraphs = [[link(self.subject, self.link(root))], *([text(line)] for line in self.problems)]
        for title, address, words in self.slack_items(root):
            paragraphs.append([link(title, address), {"type": "text", "text": "\n"}, text(words)])
        paragraphs += [[text(line)] for line in self.closing[:LISTED]]
        return [
            {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}
            for elements in paragraphs[:_SLACK_BLOCKS]
        ]

    def json(self, root: str) -> dict[str, Any]:
        """Every kind sends all these keys, so that one receiver serves any pipeline."""
        return {
            "pipeline": self.pipeline.name,
            "run": self.run,
            "status": "success" if self.failure is None else "failed",
            "text": self.subject,
            "url": self.link(root),
            "days": [day.isoformat() for day in self.days],
            "incidents": [],
            "continuing": 0,
            "notices": list(self.notices),
            "summary": list(self.summary),
            "error": self.failure,
        }
