"""Finds changes in how events divide among the values of a dimension, by quasi-binomial tests of each one's share."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field, TypeAdapter
from scipy.special import xlogy

from offkilter.anomaly.batch import BREAKDOWN_DAYS, USUAL_DAYS
from offkilter.anomaly.detectors.dimensions import dimension_days, dimension_key
from offkilter.anomaly.detectors.interface import Description, Detection, Detector, Precedence, Statistics, TailScales
from offkilter.anomaly.explanation.drivers import MOST_DRIVERS, Driver
from offkilter.anomaly.explanation.figures import Figures
from offkilter.anomaly.explanation.wording import named, number, percent
from offkilter.anomaly.history.customer import CustomerHistory
from offkilter.anomaly.history.forecasts import CustomerForecasts
from offkilter.anomaly.history.timeline import DimensionRows
from offkilter.anomaly.significance.tails import Tails, fit_tails
from offkilter.buckets import during
from offkilter.series.forecasting.matrices import WEEK, ratio
from offkilter.series.stored import StoredModel

_LIKE_EVENTS = 200  # that weekdays or weekends need before their own shares outweigh those of all days
_KNOWN_DAYS = 5  # with events, before shares mean anything
_PARTS = 4  # of the day, tested beside the whole, so that a change of some hours is not diluted
# The whole day, then its parts: a known value gains, one loses, and values appear that were never seen.
_LOG_WEIGHTS = -np.array([0.0, 0.7, 0.0, 1.2, 2.0, 1.2])
_LEAST_VARIANCE = 0.5  # binomial, of a day that measures overdispersion: with less, one event would swing the ratio
_MOST_INFLATION = 8  # times the median day's, at which it is capped, so that incidents do not widen the noise
_QUIET_DAYS = 0.3  # share of days, the quietest, whose overdispersion is put down to clustering
_LEAST_MOVED = 8  # events. Fewer, of a known value, may be one basket.
_NOVEL_BASKETS = 0.1  # usual share of new values, from which an intermittent order may hold nothing else
_GAIN_FIRST = 1.25  # when one value takes another's share, the one that gained is the news


@dataclass(frozen=True)
class Shares:
    """Days by windows (the whole day, then its parts) by values. The last value stands for all new ones."""

    rows: DimensionRows
    events: np.ndarray
    total: np.ndarray
    usual: np.ndarray
    values: np.ndarray  # each one's index in the rows' names
    new: np.ndarray  # which rows have a value not seen before
    valid: np.ndarray  # by day


def _shares(history: CustomerHistory, dimension: str) -> Shares:
    grid, days = history.timeline.grid, dimension_days(history, dimension)
    rows, count = days.rows, len(days.weights)
    # A value that was seen only in an incident is still new.
    first_seen = np.full(len(rows.names), count)
    np.minimum.at(first_seen, rows.value, np.where(days.weights[days.day] > 0, days.day, count))
    new = days.day <= first_seen[rows.value]
    values, place = days.commonest()
    parts = _PARTS if grid.shape[1] % _PARTS == 0 else 1
    window, width = days.day * parts + grid.slot[rows.bucket] * parts // grid.shape[1], len(values) + 1

    counts = np.bincount(window * width + place, rows.events, count * parts * width)
    counts = counts.reshape(count, parts, width).astype(float)
    total = counts.sum(axis=2, keepdims=True)
    counts[:, :, -1] = np.bincount(window[new], rows.events[new], count * parts).reshape(count, parts)
    daily = np.hstack([counts.sum(axis=1), total.sum(axis=1)]) * days.weights[:, None]

    def share(of: np.ndarray, prior: np.ndarray | float = 0.5, worth: float = 1) -> np.ndarray:
        """By default with Jeffreys' prior."""
        return (of[:, :-1] + prior * worth) / (of[:, -1:] + worth)

    weekend = history.days.weekend[-count:, None]
    everything, weekends = days.earlier(daily), days.earlier(daily * weekend)
    usual = share(np.where(weekend[days.tested], weekends, everything - weekends), share(everything), _LIKE_EVENTS)
    # At first every value is new, which says nothing of how often new ones come.
    active = daily[:, -1] > 0
    settled = np.cumsum(active) > min(WEEK, active.sum() // 2)
    usual[:, -1:] = share(days.earlier(daily[:, -2:] * settled[:, None]))
    counts, total = (np.hstack([part.sum(axis=1, keepdims=True), part])[days.tested] for part in (counts, total))
    known = np.append(first_seen[values], -1) < np.arange(count)[days.tested, None]
    valid = (days.earlier(active) >= _KNOWN_DAYS) & (total[:, 0, 0] > 0)
    return Shares(rows, counts, total, np.where(known[:, None], usual[:, None], np.nan), values, new, valid)


class MixModel(StoredModel):
    """Events cluster and shares wander, so a variance is `overdispersion + correlation * events` times the binomial."""

    overdispersion: float = Field(alias="clumping")
    correlation: float = Field(alias="sway")
    tails: Tails = Tails()

    def deviations(self, shares: Shares) -> np.ndarray:
        """Deviance residuals: days by tests by windows by values."""
        total, mean = shares.total, np.nan_to_num(shares.usual, nan=0.5) * shares.total
        events = shares.events - np.clip(shares.events - mean, -0.5, 0.5)  # continuity correction
        deviance = xlogy(events, ratio(events, mean, 1)) + xlogy(total - events, ratio(total - events, total - mean, 1))
        binomial = np.sign(events - mean) * np.sqrt(2 * np.maximum(deviance, 0)) * ~np.isnan(shares.usual)
        z = binomial / np.sqrt(self.overdispersion + self.correlation * total) * shares.valid[:, None, None]
        known, whole = np.arange(z.shape[2]) < z.shape[2] - 1, (np.arange(z.shape[1]) == 0)[:, None]
        return np.stack([way * part for part in (whole, ~whole) for way in (z * known, -z * known, z * ~known)], axis=1)


def _fit_variance(shares: Shares, days: np.ndarray) -> MixModel:
    total, usual = shares.total[days, 0], np.nan_to_num(shares.usual[days, 0, :-1])
    variance = (total * usual * (1 - usual)).sum(axis=1)
    squares = ((shares.events[days, 0, :-1] - total * usual) ** 2 * (usual > 0)).sum(axis=1)
    if not (told := variance > _LEAST_VARIANCE).any():
        return MixModel(overdispersion=1.0, correlation=0.0)
    inflation, events = squares[told] / variance[told], total[told, 0]
    inflation = np.minimum(inflation, _MOST_INFLATION * np.median(inflation))
    quiet = events <= np.quantile(events, _QUIET_DAYS)
    slope = ratio(inflation.mean() - inflation[quiet].mean(), events.mean() - events[quiet].mean())
    correlation = float(np.clip(slope, 0, max(inflation.mean() - 1, 0) / events.mean()))
    return MixModel(overdispersion=max(inflation.mean() - correlation * events.mean(), 1.0), correlation=correlation)


def fit(customer: CustomerForecasts, tail_scales: TailScales) -> tuple[dict[str, MixModel], list[Statistics]]:
    history, state, statistics = customer.history, {}, []
    for dimension in customer.timeline.pipeline.dimensions:
        shares, key = _shares(history, dimension), dimension_key(dimension)
        model = _fit_variance(shares, history.ordinary[-BREAKDOWN_DAYS:] & shares.valid)
        deviations = model.deviations(shares).max(axis=(2, 3))
        tails = fit_tails(deviations[history.reference[-BREAKDOWN_DAYS:] & shares.valid], tail_scales.get(key))
        state[dimension] = model.changed(tails=tails)
        statistics.append(Statistics(key, tails, deviations, _LOG_WEIGHTS))
    return state, statistics


def score(customer: CustomerForecasts, state: dict[str, MixModel]) -> list[Statistics]:
    def statistics(dimension: str, model: MixModel) -> Statistics:
        if not customer.timeline.active[-1]:
            return Statistics.untested(model.tails, _LOG_WEIGHTS)
        shares = _shares(customer.history, dimension)
        deviations = model.deviations(shares)
        detection = partial(_detection, customer.timeline.grid.shape[1], shares, deviations[-1])
        return Statistics(dimension_key(dimension), model.tails, deviations.max(axis=(2, 3)), _LOG_WEIGHTS, detection)

    return [statistics(*each) for each in state.items()]


@dataclass(frozen=True, eq=False, kw_only=True)
class MixDetection(Detection):
    """With no `values`, it is of new ones."""

    shares: Shares
    slots: tuple[int, int]
    events: float
    total: float
    usual: float  # share

    def nominee(self, passed: list[Detection], sudden: bool) -> tuple[Precedence, float, Detection]:
        own = [each for each in passed if isinstance(each, MixDetection) and each.shares is self.shares]
        moved = np.array([each.events - each.usual * each.total for each in own])
        return Precedence.MIX, 0, own[np.maximum(moved * _GAIN_FIRST, -moved).argmax()]


def _detection(slots: int, shares: Shares, deviations: np.ndarray, surprise: float, test: int) -> Detection:
    window, place = map(int, np.unravel_index(deviations[test].argmax(), deviations[test].shape))
    rows, width = shares.rows, slots // (deviations.shape[1] - 1)
    values = ((rows.dimension, rows.names[shares.values[place]]),) if place < len(shares.values) else ()
    return MixDetection(
        surprise=surprise,
        sign=0,
        subject=(rows.dimension, values),
        values=values,
        shares=shares,
        slots=((window - 1) * width, window * width) if window else (0, slots),
        events=float(shares.events[-1, window, place]),
        total=float(shares.total[-1, window, 0]),
        usual=float(shares.usual[-1, 0, place]),
    )


def describe(customer: CustomerForecasts, found: MixDetection) -> Description | None:
    pipeline, counter = customer.timeline.pipeline, customer.timeline.pipeline.row_counter
    moved, buckets = Figures(found.events, found.usual * found.total), customer.timeline.buckets_today(found.slots)
    least = max(pipeline.metrics[counter].min_effect if counter else 0, _LEAST_MOVED if found.values else 1)
    if not found.total or abs(moved.actual - moved.expected) < least:
        return None
    # An intermittent order is one basket, whose mix says little. Only new values where they are rare do.
    if all(each.channel.demand_size for each in customer.channels) and (found.values or found.usual >= _NOVEL_BASKETS):
        return None
    part = f"{number(found.events) if found.events else 'none'} of {number(found.total)} {counter or 'events'}"
    part += f" ({percent(found.events / found.total)})" if found.events else ""
    if found.values:
        drivers = [Driver(*found.values[0], 1.0)]
        text = f"{named(drivers[0])} had {part}, where {percent(found.usual)} is usual."
    elif drivers := _new_values(found, buckets):
        seen = f"{during(pipeline.period)} an ordinary {pipeline.period} in the last {USUAL_DAYS} {pipeline.period}s"
        text = f"{named(drivers[0])}, not seen {seen}, had {part}."
        if len(drivers) > 1:
            text = f"{len(drivers)} new values of {drivers[0].dimension} had {part}, where new ones usually have "
            text += f"{percent(found.usual)}. The largest is {named(drivers[0])}."
    else:
        return None
    return Description(counter or next(iter(pipeline.metrics)), "mix", buckets, moved, text, drivers[:MOST_DRIVERS])


def _new_values(found: MixDetection, buckets: np.ndarray) -> list[Driver]:
    """The largest first."""
    rows = found.shares.rows
    events = np.bincount(rows.value, rows.events * (found.shares.new & np.isin(rows.bucket, buckets)), len(rows.names))
    largest = np.argsort(-events, kind="stable")[: np.count_nonzero(events)]
    return [Driver(rows.dimension, rows.names[at], round(float(events[at] / found.events), 3)) for at in largest]


DETECTOR = Detector(fit, score, describe, TypeAdapter(dict[str, MixModel]), {"mix": "changed their mix"})
