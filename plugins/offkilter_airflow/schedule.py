"""`schedule`, as Airflow's timetable."""

from pathlib import Path

from airflow.sdk import CronTriggerTimetable
from croniter import croniter

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter_airflow.timetable import DayBeforeTimetable

_CRON_FIELDS = 5


def timetable(pipeline: Pipeline) -> CronTriggerTimetable | DayBeforeTimetable | None:
    """Explicit, because what a bare cron string means depends on Airflow's configuration."""
    cron = pipeline.schedule
    if cron is None:
        return None
    if len(cron.split()) > _CRON_FIELDS or not croniter.is_valid(cron):
        raise OffkilterError(
            f'{Path(pipeline.file).name}: schedule: "{cron}" is not a cron expression. '
            'Write it like "0 6 * * *", or null.'
        )
    return (CronTriggerTimetable if is_intraday(pipeline) else DayBeforeTimetable)(
        cron, timezone=pipeline.source.timezone
    )


def is_intraday(pipeline: Pipeline) -> bool:
    """Whether the schedule fires more than once a day."""
    if pipeline.schedule is None:
        return False
    minutes, hours = croniter.expand(pipeline.schedule)[0][:2]
    return any(len(field) > 1 or field == ["*"] for field in (minutes, hours))
