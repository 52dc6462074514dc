"""Which origins a run forecasts from, and which earlier ones get new actuals.

A forecast is a record of what was known then. So missed days get none, and changed data redoes only the newest.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from offkilter.buckets import day_start, days_between, last_day_of, periods_between, window_start
from offkilter.errors import NoData
from offkilter.forecast.config import ForecastPipeline
from offkilter.hashing import digest
from offkilter.run.plan import Plan
from offkilter.series.batch import YEARS_DAYS
from offkilter.series.completeness import Completeness
from offkilter.series.periods import Periods
from offkilter.series.readiness import data_range
from offkilter.series.scoring_plan import Round, ScoringPlan, plan_rounds, plan_scoring
from offkilter.store import Store
from offkilter.store.manifest import Manifest, Scored

_DAY = timedelta(days=1)


class OriginPlan(ScoringPlan):
    """Its days are origins, which the models of their round may have seen."""

    known: date  # actuals are filled through this day
    states: dict[date, Scored]  # of those origins, and of the earlier ones whose actuals change

    @property
    def refilled(self) -> list[date]:
        return sorted(self.states.keys() - set(self.days))


def plan_origins(plan: Plan, completeness: Completeness, zones: Collection[str]) -> OriginPlan:
    view, pipeline = completeness.manifest, plan.pipeline
    assert isinstance(pipeline, ForecastPipeline)
    judge = partial(_judged, plan, completeness, zones)
    published = {day: state for day, state in view.scored.items() if not state.missing}
    origin, overdue = _origin(plan, completeness, plan.day or judge(None).day)
    if origin < min(completeness.days):  # the days that this run has read are kept all the same
        notice = f"There is no whole {pipeline.period} to forecast from yet."
        return OriginPlan(day=origin, rounds=(), news=(), skipped={}, notices=(notice,), known=origin, states={})
    # A schedule comes by on each day of a week or a month, and one forecast is enough.
    is_repeat = origin in published and plan.day and plan.catch_up and not plan.request.force
    asked, newest = () if is_repeat else (origin,), max([origin, *published])
    has_changed = newest in published and published[newest].digest != _inputs_digest(pipeline, view, newest)
    origins = sorted({*asked, *[newest] * has_changed, *_lost(completeness)})
    states = published | {
        day: Scored(digest=_inputs_digest(pipeline, view, day), horizon_end=pipeline.horizon_end(day))
        for day in origins
    }
    # Nothing in a backtest is live, so each origin gets at once all the actuals that the source has.
    known = max(states) if plan.store == Store.of(pipeline) else max(origin, judge(None).day)
    data = judge(known, min(states))
    states = _with_actuals(pipeline, view, states, data, known)
    missed = [max(published) + _DAY] if plan.catch_up and published else []
    fresh = days_between(min([origin, *missed]), origin) if asked and pipeline.period == "day" else []
    return OriginPlan(
        day=origin,
        rounds=_rounds(plan, view, origins, asked),
        news=asked,
        skipped={},
        gaps={day: after for day, after in data.gaps.items() if not _was_closed(completeness, day)},
        awaited=data.awaited,
        notices=(*judge(origin, *missed).notices, *_taken_as_they_are(completeness, fresh), *filter(None, [overdue])),
        known=known,
        states={day: state for day, state in states.items() if day in origins or state != published[day]},
    )


def _taken_as_they_are(completeness: Completeness, days: list[date]) -> list[str]:
    """A forecast raises no incident for customers who are absent, so nothing else would tell of them."""
    found = (completeness.shortfall(day) for day in days if completeness.is_final(day))
    return [f"{each} The others count as having had none, unless their rows still come." for each in found if each]


def _origin(plan: Plan, completeness: Completeness, day: date) -> tuple[date, str | None]:
    """A day without rows will do, unless they are still to come. Then a run with no date falls back, and says why."""
    periods, period = Periods(completeness), completeness.pipeline.period
    day = day if period == "day" else periods.latest(day)
    newest = max(periods.delivered, default=max(completeness.days))
    if plan.request.day and day < min(completeness.days):
        raise NoData(f"There is no whole {period} by {plan.request.day} to forecast from. {data_range(completeness)}")
    for last in periods_between(newest + _DAY, day, period):
        if notice := _overdue(completeness, last):
            if plan.request.day:
                raise NoData(f"{notice} {data_range(completeness)}")
            return min(last_day_of(last, period, -1), last_day_of(newest, period)), notice
    return day, None


def _overdue(completeness: Completeness, last: date) -> str | None:
    """The notice, if rows are missing from that day, or from the week or month that it ends."""
    is_day = completeness.pipeline.period == "day"
    gap = completeness.gaps([last]).get(last) if is_day else Periods(completeness).gap(last)
    return gap.notice if gap else None


def _judged(plan: Plan, data: Completeness, zones: Collection[str], day: date | None, *also: date) -> ScoringPlan:
    """What a run that scored `day`, and the days since any of `also`, would make of their data."""
    view, zone, period = data.manifest, plan.pipeline.source.timezone, data.pipeline.period
    since, scored = None, {}
    if day:
        # With a day that has rows among them, one that has none is no error.
        with_rows = (each for each in reversed(data.days) if each <= day and data.has_arrived(each))
        since = min(next(with_rows, day), day, *also)
        # Only a new origin needs its marker. Any of the days may still be open for customers to the west.
        unmarked = (each for each in periods_between(since, day, period) if each < day or each in view.scored)
        scored = {each: Scored(digest="", until=day_start(each, zone)) for each in unmarked}
    request = plan.request.model_copy(update={"day": None, "since": since, "intraday": False, "score_only": False})
    alone = plan.model_copy(update={"day": day, "catch_up": False, "request": request})
    return plan_scoring(alone, replace(data, manifest=view.model_copy(update={"scored": scored})), zones)


def _was_closed(completeness: Completeness, day: date) -> bool:
    """A closed day without rows is no gap: what was sold on it is known, and is nothing."""
    pipeline = completeness.pipeline
    return pipeline.period == "day" and pipeline.calendar.is_closed(day) and not completeness.has_arrived(day)


def _with_actuals(
    pipeline: ForecastPipeline, view: Manifest, states: dict[date, Scored], data: ScoringPlan, known: date
) -> dict[date, Scored]:
    """Each origin's state, with a digest of all that its actuals follow from."""
    zeros, days = [pipeline.missing_is_zero(metric) for metric in pipeline.metrics], days_between(min(states), known)
    digests = {day: totals.digest for day, totals in view.sources.days.items()} if view.sources else {}
    facts = {day: f"{digests.get(day)} {data.gaps.get(day, '')} {day in data.awaited}" for day in days}

    def actuals(origin: date, end: date | None) -> str:
        return digest([zeros, [facts[day] for day in days_between(origin + _DAY, min(end or origin, known))]])

    return {day: each.model_copy(update={"actuals": actuals(day, each.horizon_end)}) for day, each in states.items()}


def _inputs_digest(pipeline: ForecastPipeline, view: Manifest, origin: date) -> str:
    """Of the history through the origin, and of the covariates beyond it."""
    past = days_between(window_start(origin, YEARS_DAYS, pipeline.period), origin)
    future = days_between(origin + _DAY, origin + pipeline.reach)
    return digest([[view.digest_of(day) for day in past], [view.revised.get(day) for day in future]])


def _lost(completeness: Completeness) -> list[date]:
    """The origins that `withdraw` or `repair` has taken out, and that can be made again."""
    view, days = completeness.manifest, completeness.days
    held = {last_day_of(day, completeness.pipeline.period) for day in days}
    stored = [{day for part in view.parts(name) for day in part.days or ()} for name in ("forecasts", "customers")]

    def can_be_made(day: date, state: Scored) -> bool:
        was_damaged = not state.missing and not all(day in each for each in stored)
        return day in held or was_damaged or (min(days) < day < max(days) and not _overdue(completeness, day))

    return [day for day, state in view.scored.items() if not state.digest and can_be_made(day, state)]


def _rounds(plan: Plan, view: Manifest, origins: list[date], asked: Collection[date]) -> tuple[Round, ...]:
    """The models for an origin are those that could score the day after it."""
    rounds = plan_rounds(plan, view, [origin + _DAY for origin in origins], {origin + _DAY for origin in asked})
    return tuple(each.model_copy(update={"days": tuple(day - _DAY for day in each.days)}) for each in rounds)
