"""`notify`: who hears of a run's incidents."""

import re

from pydantic import Field, field_validator

from offkilter.config.section import Names, Section


class Route(Section):
    connection: str  # an Airflow connection: smtp, slack, slackwebhook or http
    where: str | None = None  # SQL over an incident's columns, and its customer's `name` and `owner`
    to: Names = Field(default_factory=list)  # email addresses, or a Slack channel
    all_clear: bool = False  # also send a digest for a day with nothing new
    problems: bool = True  # failed runs, and a run's notices

    @field_validator("connection")
    @classmethod
    def _holds_no_secret(cls, connection: str) -> str:
        # The value is not echoed: a pasted webhook address is a secret, and this message goes to logs.
        if not re.fullmatch(r"[\w.-]+", connection):
            raise ValueError("must be the id of an Airflow connection. Addresses and tokens belong in that connection.")
        return connection

    @property
    def destination(self) -> tuple[str, ...]:
        """Routes that share it share one digest."""
        return (self.connection, *sorted(self.to))
