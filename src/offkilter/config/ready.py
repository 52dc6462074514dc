"""`source.ready` and `calendar`: when a day's data is due."""

from datetime import date, timedelta
from functools import cache
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator

from offkilter.config.section import Duration, Location, Section, Share, as_list

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class Ready(Section):
    grace: Duration = timedelta(hours=1)
    marker: Location | None = None  # `{day}` in it stands for the date
    timeout: Duration = timedelta(hours=6)
    min_share: Share = 0.8  # of the regular customers, below which a day is half-delivered; 0 trusts every day


@cache
def public_holidays(region: str, year: int) -> dict[date, str]:
    """With their English names. `region` is a country code, with an optional subdivision: US, GB-ENG."""
    import holidays  # slow to import, and most pipelines never need it

    country, _, subdivision = region.upper().partition("-")
    try:
        return dict(holidays.country_holidays(country, subdiv=subdivision or None, years=year, language="en_US"))
    except NotImplementedError:
        raise ValueError(f'no holidays are known for "{region}". Use a code such as US, DE or GB-ENG.') from None


def known_region(region: str) -> str:
    public_holidays(region, 2020)
    return region


class Calendar(Section):
    holidays: Annotated[str, AfterValidator(known_region)] | None = None
    dates: Annotated[list[date], BeforeValidator(as_list)] = []  # noqa: RUF012
    closed: Annotated[
        list[Weekday], BeforeValidator(lambda given: [str(name).lower()[:3] for name in as_list(given)])
    ] = []  # noqa: RUF012

    def is_holiday(self, day: date, region: str | None = None) -> bool:
        """`region` is a customer's own, and replaces the pipeline's."""
        region = region or self.holidays
        return day in self.dates or (region is not None and day in public_holidays(region, day.year))

    def is_closed(self, day: date) -> bool:
        """No data is due on such a day."""
        return get_args(Weekday)[day.weekday()] in self.closed or self.is_holiday(day)
