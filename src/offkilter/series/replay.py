"""Which days a backtest replays, unless its kind says otherwise."""

from collections.abc import Iterator
from datetime import date

from offkilter.errors import OffkilterError
from offkilter.series.config import SeriesPipeline
from offkilter.series.scope import replayed_days
from offkilter.store import Store

Replay = Iterator[tuple[date, bool]]  # each run's date, and whether it has data, as far as the runs before it show


def every_day(pipeline: SeriesPipeline, store: Store, first: date, last: date, step: str | None) -> Replay:
    if step:
        raise OffkilterError(f"--step: a backtest of kind {pipeline.kind} leaves no day out. Remove it.")
    return replayed_days(pipeline, store, first, last)
