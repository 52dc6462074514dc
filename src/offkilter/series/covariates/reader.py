"""A table of covariates as a pipeline of its own, so that it is listed, inspected and parsed as any source is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.series.config import SeriesPipeline
from offkilter.series.covariates.config import CovariateKeys

_SOURCE_KEY = re.compile(rf"\bsource\.(?=({'|'.join(CovariateKeys.model_fields.keys() - {'columns'})})\b)")


class TableReader(SeriesPipeline):
    table: CovariateKeys
    label: str  # its key in the pipeline file
    is_own: bool  # its rows are the source's
    beside: list[str]  # the pipeline's other paths

    @classmethod
    def all_of(cls, pipeline: SeriesPipeline) -> list["TableReader"]:
        source, readers = pipeline.source, []
        shared: dict[str, Any] = dict(pipeline) | {"metrics": {}, "dimensions": [], "explain_by": []}
        for number, table in enumerate(pipeline.covariates):
            fields = dict(shared)
            fields |= {"source": table.as_source(source), "table": table, "label": f"covariates.{number}"}
            fields |= {"is_own": table.is_source(source), "beside": [source.address, *pipeline.not_data()]}
            readers.append(cls.model_construct(**fields))
        return readers

    @property
    def reads_every_column(self) -> bool:
        return not self.table.columns

    def not_data(self) -> list[str]:
        return self.beside

    def expressions(self) -> dict[str, str]:
        """Through coalesce, a column need only be in some of the files."""
        quoted = (name.replace("`", "``") for name in self.table.columns)
        own = {f"{self.label}.columns.{number}": f"coalesce(`{name}`, NULL)" for number, name in enumerate(quoted)}
        return Pipeline.expressions(self) | own

    def reworded(self, message: str) -> str:
        """A message about a source, as one about this table."""
        message = message.partition(" Other files have it.")[0]
        message = message if self.is_own else _SOURCE_KEY.sub(f"{self.label}.", message)
        return message if message.startswith(self.label) else f"{self.label}: {message}"

    @contextmanager
    def tolerating(self, problems: list[str], *, was_read: bool) -> Iterator[None]:
        """A table that was read before can be done without. Otherwise, the pipeline file is likely at fault."""
        try:
            yield
        except OffkilterError as error:
            if not was_read:
                raise OffkilterError(self.reworded(str(error))) from None
            problems.append(f"{self.reworded(str(error))} The stored values are used.")
