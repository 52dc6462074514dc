"""A forecast pipeline's published results. They can be far larger than memory, so most are read as sums."""

import pickle
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from offkilter.forecast.config import ForecastPipeline
from offkilter.forecast.tables import forecasts_schema
from offkilter.presentation.customers import SeriesResults
from offkilter.store import Store
from offkilter.store.parts import read_parts
from offkilter.store.read_cache import ROWS

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ForecastResults(SeriesResults):
    pipeline: ForecastPipeline
    judged_days: int | None = 30  # accuracy is of the forecasts that reach into this many last days, or else of all

    @cached_property
    def origins(self) -> list[date]:
        return sorted(self.scored_days)

    @cached_property
    def as_run(self) -> ForecastPipeline:
        """With the bucket of the stored results."""
        return self.pipeline.model_copy(update={"every": self.bucket})

    def schema_of(self, name: str) -> pa.Schema:
        return forecasts_schema(self.pipeline.levels) if name == "forecasts" else super().schema_of(name)

    def reduce(
        self, name: str, days: Collection[date], reduce: Callable[[pa.Table], _Value], **filters: Any
    ) -> list[_Value]:
        """What `reduce` makes of each file's rows, or of no rows. They pass by the cache, which they would flood."""
        store, schema = Store(self.store.root), self.schema_of(name)
        return self.map_files(name, lambda one: reduce(read_parts(store, one, schema, days=days, **filters)), days)

    def once(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Computed once for each version of the store and of the pipeline file."""
        version = self.manifest.number, self.manifest.created, self.pipeline.model_dump_json()
        return ROWS.get(self.store, (version, key), compute, lambda value: len(pickle.dumps(value)))
