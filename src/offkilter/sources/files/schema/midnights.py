"""Dates that were exported as midnight in UTC, or in another fixed zone. West of it, they would land a day early."""

from collections.abc import Iterator, Sequence

from offkilter.sources.files.schema.merge import InferAgain
from offkilter.sources.layout import AS_DATES, Field, Layout, TableLayout

_MOST = 0.75  # of the files. A file for each hour has only midnights once a day, and those are instants.


def with_dates(layouts: Sequence[Layout], infer_again: InferAgain) -> list[Layout]:
    """Marks the columns that hold such dates."""
    votes: dict[str, list[bool]] = {}
    for name, field in (each for layout in layouts for each in _clocks(layout.tables)):
        if field.midnights is not None:
            votes.setdefault(name, []).append(field.midnights)
    dated = {name for name, found in votes.items() if sum(found) > _MOST * len(found)}
    merged = []
    for index, layout in enumerate(layouts):
        clocks = list(_clocks(layout.tables))
        unknown = any(name in dated and field.midnights is None for name, field in clocks)
        if unknown or any(field.midnights for _, field in clocks):
            again = [each.table for each in infer_again(index)] if unknown else layout.tables
            inferred = zip(layout.tables, again, strict=False)
            layout = layout.model_copy(update={"tables": tuple(_styled(*pair, dated) for pair in inferred)})
        merged.append(layout)
    return merged


def _clocks(tables: Sequence[TableLayout]) -> Iterator[tuple[str, Field]]:
    return ((name, field) for table in tables for name, field in table.fields.items() if field.clock)


def _styled(table: TableLayout, inferred: TableLayout, dated: set[str]) -> TableLayout:
    fields = dict(table.fields)
    for name, field in _clocks([table]):
        midnights = inferred.fields.get(name, field).midnights
        style = field.style if not midnights else AS_DATES if name in dated else None
        fields[name] = field.model_copy(update={"midnights": midnights, "style": style})
    return table.model_copy(update={"fields": fields})
