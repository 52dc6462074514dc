"""Between a zone's wall clock and UTC, for arrays of microseconds since 1970."""

from collections.abc import Callable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from offkilter.sources.parsing.dates import DAY, SECOND

_QUARTER = 900 * SECOND  # clocks change on a quarter of an hour
_EPOCH = datetime(1970, 1, 1)
_SAFE = (-719_000 * DAY, 2_932_000 * DAY)  # inside the years that Python's datetime has


def to_utc(wall: np.ndarray, zone: str, *, later: bool = False) -> np.ndarray:
    """As in Spark: a repeated time is its first pass, and a skipped one moves on by the length of the skip."""
    place = ZoneInfo(zone)
    return wall - _offsets(wall, zone, lambda moment: moment.replace(tzinfo=place, fold=int(later)))


def to_wall(utc: np.ndarray, zone: str) -> np.ndarray:
    place = ZoneInfo(zone)
    return utc + _offsets(utc, zone, lambda moment: place.fromutc(moment.replace(tzinfo=place)))


def _offsets(micros: np.ndarray, zone: str, placed: Callable[[datetime], datetime]) -> np.ndarray | int:
    if zone == "UTC" or not len(micros):
        return 0
    slots = pa.array(np.clip(micros, *_SAFE) // _QUARTER).dictionary_encode()
    timestamps = (placed(_EPOCH + timedelta(microseconds=slot * _QUARTER)) for slot in slots.dictionary.to_pylist())
    offsets = [(moment.utcoffset() or timedelta()) // timedelta(microseconds=1) for moment in timestamps]
    return np.array(offsets, np.int64)[slots.indices.to_numpy()]
