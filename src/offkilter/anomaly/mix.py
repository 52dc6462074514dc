"""Checks on how a customer's events divide among the values of a dimension."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy.special import xlogy

from offkilter.anomaly.baseline import WEEK
from offkilter.anomaly.special_days import Days
from offkilter.anomaly.tails import Tails, fit_tails
from offkilter.anomaly.timeline import Split, Timeline, ratio

MIX_DAYS = 56  # the shares of this many earlier days are the usual ones
_VALUES = 100  # the commonest are tested one by one; the rest only when they are new
_LIKE_EVENTS = 200  # that weekdays or weekends need before their own shares outweigh those of all days
_KNOWN_DAYS = 5  # with events, before shares mean anything
_PARTS = 4  # of the day, tested beside the whole
# The whole day, then its parts: a known value gains, one loses, and values appear that were never seen.
MIX_HANDICAPS = np.array([0.0, 0.7, 0.0, 1.2, 2.0, 1.2])


@dataclass(frozen=True)
class Shares:
    """Days by stretches (the whole day, then its parts) by values. The last value stands for all new ones."""

    events: np.ndarray
    total: np.ndarray
    usual: np.ndarray
    values: np.ndarray  # each one's index in the split's names
    new: np.ndarray  # which rows of the split have a value not seen before
    valid: np.ndarray  # by day


@dataclass(frozen=True)
class Shift:
    """The strongest change of one check, on the last day."""

    rows: np.ndarray  # of the split: the events concerned
    value: int | None  # None for new values
    slots: tuple[int, int]
    events: float
    total: float
    usual: float


def earlier(values: np.ndarray, days: slice) -> np.ndarray:
    """For each of `days`, the sum over the MIX_DAYS before it."""
    running = np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0)])
    row = np.arange(len(values))[days]
    return running[row] - running[np.maximum(row - MIX_DAYS, 0)]


def commonest(split: Split, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values with the most events in `rows`, and each value's place among them. The rest share the place after."""
    bulk = np.bincount(split.value, split.events * rows, len(split.names))
    values = np.argsort(-bulk, kind="stable")[: min(_VALUES, np.count_nonzero(bulk))]
    place = np.full(len(split.names), len(values))
    place[values] = np.arange(len(values))
    return values, place


def shares(timeline: Timeline, split: Split, calendar: Days, weights: np.ndarray, first: int) -> Shares:
    """For the days from row `first` on. `weights` says how much each day tells of the usual shares."""
    grid, start = timeline.grid, max(first - MIX_DAYS, 0)
    count, chosen = timeline.today + 1 - start, slice(first - start, None)
    day, slot = np.divmod(grid.cell[split.bucket], grid.shape[1])
    day, weights = day - start, weights[start:]
    inside = day >= 0
    # A value that was seen only in an incident is still new.
    first_seen = np.full(len(split.names), count)
    np.minimum.at(first_seen, split.value, np.where(inside & (weights[np.maximum(day, 0)] > 0), day, count))
    new = inside & (day <= first_seen[split.value])
    values, place = commonest(split, inside)
    parts = _PARTS if grid.shape[1] % _PARTS == 0 else 1
    stretch, width = day * parts + slot * parts // grid.shape[1], len(values) + 1

    counts = np.bincount((stretch * width + place[split.value])[inside], split.events[inside], count * parts * width)
    counts = counts.reshape(count, parts, width).astype(float)
    total = counts.sum(axis=2, keepdims=True)
    counts[:, :, -1] = np.bincount(stretch[new], split.events[new], count * parts).reshape(count, parts)
    daily = np.hstack([counts.sum(axis=1), total.sum(axis=1)]) * weights[:, None]

    def share(of: np.ndarray, prior: np.ndarray | float, worth: float) -> np.ndarray:
        return (of[:, :-1] + prior * worth) / (of[:, -1:] + worth)

    weekend = (calendar.weekday[start:] >= 5)[:, None]
    everything, weekends = earlier(daily, chosen), earlier(daily * weekend, chosen)
    usual = share(np.where(weekend[chosen], weekends, everything - weekends), share(everything, 0.5, 1), _LIKE_EVENTS)
    # At first every value is new, which says nothing of how often new ones come.
    active = daily[:, -1] > 0
    settled = np.cumsum(active) > min(WEEK, active.sum() // 2)
    usual[:, -1:] = share(earlier(daily[:, -2:] * settled[:, None], chosen), 0.5, 1)
    counts, total = (
        np.concatenate([part.sum(axis=1, keepdims=True), part], axis=1)[chosen] for part in (counts, total)
    )
    known = np.append(first_seen[values], -1) < np.arange(count)[chosen, None]
    usual = np.where(known[:, None], usual[:, None], np.nan)
    valid = (earlier(active, chosen) >= _KNOWN_DAYS) & (total[:, 0, 0] > 0)
    return Shares(counts, total, usual, values, new, valid)


def _binomial(shares: Shares) -> np.ndarray:
    """Deviations, were each event to pick its value by itself."""
    total, mean = shares.total, np.nan_to_num(shares.usual, nan=0.5) * shares.total
    events = shares.events - np.clip(shares.events - mean, -0.5, 0.5)
    deviance = xlogy(events, ratio(events, mean, 1)) + xlogy(total - events, ratio(total - events, total - mean, 1))
    return np.sign(events - mean) * np.sqrt(2 * np.maximum(deviance, 0)) * ~np.isnan(shares.usual)


class MixWatch(BaseModel):
    """Events come in clusters and shares wander, so a variance is `clumping + sway * events` times the binomial's."""

    clumping: float
    sway: float
    tails: Tails

    def _deviations(self, shares: Shares) -> np.ndarray:
        return _binomial(shares) / np.sqrt(self.clumping + self.sway * shares.total) * shares.valid[:, None, None]

    def _sides(self, shares: Shares) -> list[np.ndarray]:
        deviations = self._deviations(shares)
        known = np.arange(deviations.shape[2]) < deviations.shape[2] - 1
        whole = (np.arange(deviations.shape[1]) == 0)[:, None]
        kinds = (deviations * known, -deviations * known, deviations * ~known)
        return [kind * stretches for stretches in (whole, ~whole) for kind in kinds]

    def deviations(self, shares: Shares) -> np.ndarray:
        """Days by checks."""
        return np.stack([side.max(axis=(1, 2)) for side in self._sides(shares)], axis=1)

    def shift(self, timeline: Timeline, split: Split, shares: Shares, check: int) -> Shift:
        side = self._sides(shares)[check][-1]
        stretch, place = np.unravel_index(side.argmax(), side.shape)
        slots = timeline.grid.shape[1]
        width = slots // (len(side) - 1)
        first, end = (0, slots) if stretch == 0 else (int(stretch - 1) * width, int(stretch) * width)
        value = int(shares.values[place]) if place < len(shares.values) else None
        slot = timeline.grid.cell[split.bucket] - timeline.today * slots
        rows = (slot >= first) & (slot < end) & (shares.new if value is None else split.value == value)
        events, total = shares.events[-1, stretch, place], shares.total[-1, stretch, 0]
        return Shift(rows, value, (first, end), float(events), float(total), float(shares.usual[-1, 0, place]))


def fit_mix(
    shares: Shares, ordinary: np.ndarray, reference: np.ndarray, fleet_scale: list[float] | None
) -> tuple[MixWatch, np.ndarray]:
    """The watch, and every day's deviations by check."""
    days = ordinary & shares.valid
    total, usual = shares.total[days, 0], np.nan_to_num(shares.usual[days, 0, :-1])
    variance = total * usual * (1 - usual)
    told = variance.sum(axis=1) > 0.5
    squares = (shares.events[days, 0, :-1] - total * usual) ** 2 * (usual > 0)
    inflation, events = squares.sum(axis=1)[told] / variance.sum(axis=1)[told], total[told, 0]
    clumping, sway = 1.0, 0.0
    if len(inflation):
        inflation = np.minimum(inflation, 8 * np.median(inflation))
        # Clustering is what is left on the quietest days; the rest grows with the number of events.
        quiet = events <= np.quantile(events, 0.3)
        slope = ratio(inflation.mean() - inflation[quiet].mean(), events.mean() - events[quiet].mean())
        sway = float(np.clip(slope, 0, max(inflation.mean() - 1, 0) / events.mean()))
        clumping = max(float(inflation.mean() - sway * events.mean()), 1.0)
    watch = MixWatch(clumping=clumping, sway=sway, tails=Tails())
    deviations = watch.deviations(shares)
    watch.tails = fit_tails(deviations[reference & shares.valid], fleet_scale)
    return watch, deviations
