"""Which days a run scores, and with which models. Decided once `features` knows what the source holds."""

from collections.abc import Collection
from datetime import date, datetime, timedelta

from pydantic import Field

from offkilter.buckets import (
    Period,
    day_end,
    days_between,
    last_bucket_end,
    last_closed,
    last_day_of,
    local_day,
    periods_between,
    window_start,
)
from offkilter.errors import NoData, NotReady, OffkilterError
from offkilter.run.plan import Plan
from offkilter.series.batch import YEARS_DAYS
from offkilter.series.completeness import Completeness, MissingData
from offkilter.series.periods import Periods, history_digest
from offkilter.series.readiness import data_range, require_first_marker
from offkilter.store.manifest import Manifest, Record, Scored

# One set of models serves at most this many days of a run, so a month's file needs one training.
ROUND = timedelta(days=35)
# An incident carries on over a weekend or a holiday.
_FOLLOWS_WITHIN = 4
_NOTICED_PERIODS = 3  # the latest of those that are not whole


class Round(Record):
    """Days that one model version scores."""

    days: tuple[date, ...]
    generation: str | None  # the id of the newest model version that has not seen the first of them
    refresh: bool  # first retrain what is due, as of that day
    force: bool = False

    @property
    def as_of(self) -> date:
        return self.days[0]


class ScoringPlan(Record):
    day: date
    rounds: tuple[Round, ...]
    news: tuple[date, ...]  # the days that are not mere repairs
    skipped: dict[date, Scored]  # due but not delivered; their old results go
    gaps: dict[date, datetime | None] = Field(default_factory=dict)  # as in `SeriesBatch`
    awaited: tuple[date, ...] = ()  # as in `SeriesBatch`
    notices: tuple[str, ...] = ()

    @property
    def days(self) -> list[date]:
        return [day for each in self.rounds for day in each.days]

    @property
    def repaired(self) -> list[date]:
        return [day for day in self.days if day not in self.news]

    def scored_state(self, view: Manifest, day: date) -> Scored:
        return Scored(digest=history_digest(view, day), until=self.gaps.get(day), provisional=day in self.awaited)


def plan_scoring(plan: Plan, completeness: Completeness, zones: Collection[str]) -> ScoringPlan:
    """`completeness` is of the store with this run's features in it; `zones` are the customers' own."""
    view = completeness.manifest
    _require_events(completeness)
    if completeness.pipeline.period != "day":
        return _plan_periods(plan, Periods(completeness), zones)
    day = plan.day or _last_complete_day(plan, completeness)
    asked = [*(view.catch_up_days(day) if plan.catch_up else []), *days_between(plan.request.since or day, day)]
    open_until = _open_days(plan, completeness, {*asked, *view.scored}, zones)
    repairs = _outdated(completeness, open_until)
    due = sorted({*asked, *repairs})

    first = max(due[0] - timedelta(days=YEARS_DAYS), min(completeness.days, default=day))
    unfinished = {each: until for each, until in open_until.items() if until < day_end(each, _zone(plan))}
    gaps = completeness.gaps({*days_between(first, due[-1]), *due}, unfinished)
    skipped = {}
    for each in due:
        unmarked = each not in unfinished and _marker_gap(completeness, each)
        if unmarked and not plan.request.intraday:
            gaps[each] = unmarked
        if each not in completeness.days or (each in gaps and gaps[each].after is None):
            # A day that waits for its marker has no digest to match, so every run looks at it again.
            skipped[each] = Scored(digest="" if unmarked else _digest(completeness, each), missing=True)
    days = [each for each in due if each not in skipped]
    if day in skipped:
        _refuse_if_pointless(plan, completeness, day, gaps.get(day), bool(days))

    horizons: dict[date, datetime | None] = {each: gap.after for each, gap in gaps.items()}
    for each, until in open_until.items():
        cut = horizons.get(each, until)
        horizons[each] = cut and min(cut, until)
    thin = completeness.thin(each for each in days if each not in unfinished and each not in gaps)
    news = [each for each in days if each in asked or _is_new(view, each) or _is_partial(view.scored[each])]
    # Only what is new is news: a day that stays missing is noticed once.
    noticed = [each for each in due if each in gaps and (each in asked or not _is_new(view, each))]
    return ScoringPlan(
        day=day,
        rounds=plan_rounds(plan, view, days, set(asked)),
        news=tuple(news),
        skipped=skipped,
        gaps=horizons,
        awaited=tuple(thin),
        notices=(
            *_notices(completeness, {each: gaps[each] for each in noticed}),
            *thin.values(),
            *_strays_passed(plan, completeness, day),
        ),
    )


def _plan_periods(plan: Plan, periods: Periods, zones: Collection[str]) -> ScoringPlan:
    """Only a date that was asked for can fail the run: the days that it has read must be kept."""
    daily, period, request = periods.daily, periods.period, plan.request
    view, through = daily.manifest, plan.day or local_day(plan.until, _zone(plan)) - timedelta(days=1)
    day = periods.latest(through)
    gaps = {
        last: gap
        for last in periods_between(_first_needed(view, day, periods), max([day, *view.scored]), period)
        if (gap := periods.gap(last) or _unmarked(periods, last))
    }
    asked = set(periods_between(min(request.since or day, day), day, period))
    if plan.day is None:
        ended = [last for last in periods_between(periods.delivered[0], periods.delivered[-1], period) if last <= day]
        day = max(
            (last for last in ended if last not in gaps), default=last_day_of(min(ended, default=day), period, -1)
        )
        asked = {last for last in ended if last == day or day < last <= periods.delivered[-1]}
    elif request.day and day in gaps:
        raise NoData(f"{gaps[day].notice or f'There is no whole {period} by {request.day}.'} {data_range(daily)}")
    elif plan.catch_up and not request.force:  # a schedule, which comes by on each day of the next period
        asked -= view.scored.keys()
    asked |= {each for each in view.catch_up_days(day) if plan.catch_up and each == last_closed(each, period)}
    waiting = {last for last in {*asked, *view.scored} if not periods.comes_at_once(last)}
    open_until = _open_days(plan, daily, waiting, zones)
    changed = periods.outdated() | {
        last
        for last, state in view.scored.items()
        if not state.missing and periods.days_with_rows(last)
        if state.until != open_until.get(last) or state.follows != followed_incidents(view.scored, last, period)
    }
    following = {last_day_of(last, period, 1) for last in changed}
    due = sorted(asked | changed | {last for last in following if not _is_new(view, last)})
    days = [last for last in due if last not in gaps]
    skipped = {last: Scored(digest=history_digest(view, last), missing=True) for last in due if last in gaps}
    noticed = (gaps[last].notice for last in skipped if last not in view.scored or not view.scored[last].missing)
    return ScoringPlan(
        day=day,
        rounds=plan_rounds(plan, view, days, asked),
        news=tuple(last for last in days if last in asked or _is_new(view, last) or _is_partial(view.scored[last])),
        skipped=skipped,
        gaps=open_until | dict.fromkeys(gaps),
        notices=tuple(filter(None, noticed))[-_NOTICED_PERIODS:],
    )


def _first_needed(view: Manifest, day: date, periods: Periods) -> date:
    """From where the run's batches may reach, or any period that it may be for."""
    first = min([day, *view.scored, *view.catch_up_days(day), *periods.delivered[-1:]])
    return min(first, max([window_start(first, YEARS_DAYS, periods.period), *periods.delivered[:1]]))


def _unmarked(periods: Periods, last: date) -> MissingData | None:
    """The marker of the source's last day vouches for its period. An earlier one has been followed by more."""
    came = periods.days_with_rows(last)
    is_last = came[-1:] == periods.delivered[-1:] and _is_new(periods.daily.manifest, last)
    return _marker_gap(periods.daily, came[-1]) if came and is_last else None


def followed_incidents(scored: dict[date, Scored], day: date, period: Period = "day") -> str:
    """The digest of the incidents that those of `day` may continue."""
    earlier = (scored.get(last_day_of(day, period, -back)) for back in range(1, _FOLLOWS_WITHIN + 1))
    return next((state.incidents for state in earlier if state and not state.missing), "")


def _zone(plan: Plan) -> str:
    return plan.pipeline.source.timezone


def _digest(completeness: Completeness, day: date) -> str:
    return completeness.manifest.digest_of(day)


def _is_new(view: Manifest, day: date) -> bool:
    return day not in view.scored or view.scored[day].missing


def _is_partial(state: Scored) -> bool:
    return state.provisional or state.until is not None


def _marker_gap(completeness: Completeness, day: date) -> MissingData | None:
    try:
        if day in completeness.days:
            require_first_marker(completeness.pipeline, completeness.manifest, day)
    except NotReady as error:
        return MissingData(None, str(error))
    return None


def _require_events(completeness: Completeness) -> None:
    if not any(totals.events for totals in completeness.days.values()):
        cause = "source.where keeps no row" if completeness.days else "no row has both a customer and a time"
        raise OffkilterError(f"There is nothing to score: {cause}.")


def _last_complete_day(plan: Plan, completeness: Completeness) -> date:
    for day in sorted(completeness.days, reverse=True):
        complete = day_end(day, _zone(plan)) <= plan.until and completeness.days[day].events
        if not complete or day in completeness.strays or completeness.ends_as_exports_do(day):
            continue
        if not _marker_gap(completeness, day):
            return day
    raise OffkilterError(f"No day of the data is complete yet (see source.ready). {data_range(completeness)}")


def _strays_passed(plan: Plan, completeness: Completeness, day: date) -> tuple[str, ...]:
    """The first rows of the next day are ordinary."""
    strays = sorted(each for each in completeness.strays if plan.day is None and each > day + timedelta(days=1))
    if not strays:
        return ()
    return (f"Passed over the few rows dated after {day}, the last on {strays[-1]}. Their dates may be mistyped.",)


def _open_days(
    plan: Plan, completeness: Completeness, days: Collection[date], zones: Collection[str]
) -> dict[date, datetime]:
    """The days that have not ended for every customer, and the instant up to which each can be scored."""
    zone, bucket, view = _zone(plan), completeness.pipeline.bucket, completeness.manifest
    latest = max((totals.last for totals in completeness.days.values() if totals.last <= plan.listed), default=None)
    seen = last_bucket_end(latest + bucket, zone, bucket) if latest else plan.until
    # A bucket with no rows in or after it may be late rather than silent, until the grace has passed.
    past_grace = last_bucket_end(plan.until - completeness.pipeline.source.ready.grace, zone, bucket)
    found, is_intraday = {}, plan.request.intraday and completeness.pipeline.period == "day"
    for each in days:
        before = view.scored.get(each)
        if before and not before.missing and before.until is None:
            continue
        # A day's own file does not vouch for the evening of customers to the west: that is in the next one.
        trusted = min(past_grace, day_end(each, zone)) if is_intraday else day_end(each, zone)
        until = min(plan.until, max(seen, trusted))
        if before and before.until:
            until = max(until, before.until)
        if until < max(day_end(each, place) for place in {zone, *zones}):
            found[each] = until
    return found


def _outdated(completeness: Completeness, open_until: dict[date, datetime]) -> set[date]:
    """The published days whose results no longer follow from their history. Those that have none keep theirs."""
    scored = completeness.manifest.scored
    was_open = [day for day, state in scored.items() if state.until]
    cut = {day: gap.after for day, gap in completeness.gaps(was_open, open_until).items()}
    held_back = {day for day, state in scored.items() if state.missing and day in completeness.days}
    released = held_back - {day for day, gap in completeness.gaps(held_back).items() if gap.after is None}
    provisional = {day for day, state in scored.items() if state.provisional}
    changed = (released | provisional - completeness.thin(provisional).keys()) | {
        day
        for day, state in scored.items()
        if state.digest != _digest(completeness, day)
        or (state.until and state.until != cut.get(day, open_until.get(day)))
        or (not state.missing and state.follows != followed_incidents(scored, day))
    }
    changed &= completeness.days.keys()
    # The next day's incidents may have continued theirs.
    following = {day + timedelta(days=1) for day in changed} & completeness.days.keys()
    return changed | {day for day in following if not _is_new(completeness.manifest, day)}


def _refuse_if_pointless(
    plan: Plan, completeness: Completeness, day: date, gap: MissingData | None, other_days: bool
) -> None:
    """The run's own day can not be scored. That fails the run, unless no data was due or other days can be."""
    explicit = plan.request.day is not None
    if gap and gap.notice and (explicit or not other_days):
        raise OffkilterError(gap.notice if day in completeness.days else f"{gap.notice} {data_range(completeness)}")
    if gap and explicit and completeness.has_arrived(day):
        raise OffkilterError(f"{day} is not complete: the rest of it comes with the next export.")
    if gap is None and explicit:
        raise OffkilterError(f"There is no data for {day}. {data_range(completeness)}")


def plan_rounds(plan: Plan, view: Manifest, days: list[date], asked: set[date]) -> tuple[Round, ...]:
    fingerprint, request = plan.pipeline.model_fingerprint(), plan.request
    rounds: list[Round] = []
    for day in days:
        found = view.model_version_for(day, fingerprint)
        model_version, last = found and found.id, rounds[-1] if rounds else None
        if (
            last
            and last.generation == model_version
            and day - last.as_of < ROUND
            and (day in asked) == (last.as_of in asked)
        ):
            rounds[-1] = last.model_copy(update={"days": (*last.days, day)})
            continue
        force = request.force and day in asked
        if found is None and request.score_only:
            raise OffkilterError(f"No models were trained before {day} for this pipeline file, so it needs training.")
        if found is None or force:
            refresh = True
        elif view.held or request.score_only:
            refresh = False
        else:
            refresh = found.as_of < day if day in asked else day - found.as_of >= ROUND
        rounds.append(Round(days=(day,), generation=model_version, refresh=refresh, force=force))
    return tuple(rounds)


def _notices(completeness: Completeness, gaps: dict[date, MissingData]) -> tuple[str, ...]:
    """A month of empty days is one notice."""
    empty = [day for day, gap in gaps.items() if gap.notice and not completeness.has_arrived(day)]
    if len(empty) < 2:
        return tuple(gap.notice for gap in gaps.values() if gap.notice)
    together = f"No data has arrived for {len(empty)} days from {empty[0]} to {empty[-1]}."
    return (together, *(gap.notice for day, gap in gaps.items() if gap.notice and day not in empty))
