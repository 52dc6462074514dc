"""Which origin a run is for, as far as that can be told without Spark."""

from dataclasses import replace
from datetime import timedelta

from offkilter.buckets import day_end, day_start, days_between
from offkilter.errors import NoData, NothingToDo, NotReady, OffkilterError
from offkilter.forecast.config import ForecastPipeline
from offkilter.run.planner import PlanInputs, Scope
from offkilter.series.scope import ready_days
from offkilter.sources.connector import connector_of

_LONGEST_CLOSURE = timedelta(days=14)  # of a whole source, after which a date without rows is taken for a mistake


def ready_origin(pipeline: ForecastPipeline, inputs: PlanInputs) -> Scope:
    """An origin is a whole day, however often the schedule fires. Unlike a scored day, it need not have rows."""
    request = inputs.request.model_copy(update={"intraday": False})
    try:
        scope = ready_days(pipeline, replace(inputs, request=request))
    except OffkilterError as error:
        if request.day is None or isinstance(error, NotReady):
            raise
        # As for a range of days, what the source lacks is left for `features` to weigh.
        request = request.model_copy(update={"since": request.day - _LONGEST_CLOSURE})
        scope = ready_days(pipeline, replace(inputs, request=request))
        if not _follows_rows(pipeline, inputs):
            raise NoData(str(error)) from None
    is_repeat = inputs.request.intraday and request.day is None and not request.force
    if is_repeat and scope.day in inputs.base.scored:
        raise NothingToDo(f"The forecast from {scope.day} is published, and the next is due when today has ended.")
    return scope


def _follows_rows(pipeline: ForecastPipeline, inputs: PlanInputs) -> bool:
    day, zone, sources = inputs.request.day, pipeline.source.timezone, inputs.base.sources
    assert day is not None
    if sources and not sources.days.keys().isdisjoint(days_between(day - _LONGEST_CLOSURE, day)):
        return True
    start, end = day_start(day - _LONGEST_CLOSURE, zone), day_end(day, zone)
    return connector_of(pipeline, inputs.files).has_rows_between(inputs.files, start, end) is not False
