"""Why a proposal does not use a column."""

import json
from collections.abc import Iterator, Mapping

from offkilter.sources import layout
from offkilter.sources.suggest import metrics
from offkilter.sources.suggest.roles import is_id
from offkilter.sources.suggest.sample import ColumnSample


def why_unused(column: ColumnSample, *, events: bool) -> str:
    """`events` says that the proposal looks for dimensions."""
    reasons = (
        (not column.filled, "blank in the sample"),
        (not column.everywhere, "not in every file"),
        (metrics.is_label(column), metrics.LABEL),
        (column.kind in {layout.TIME, layout.DATE}, "another time"),
        (metrics.is_calendar_part(column), "part of the calendar, a coordinate, or a row's number"),
        (column.distinct == 1, "only one value in the sample"),
        (is_id(column), "an id or a code"),
        (metrics.is_flag(column), "a flag"),
        (column.is_numeric, "less plainly a measure than those chosen"),
        (not events, "not numbers, and only events that are watched get dimensions"),
        (column.filled <= 0.5, "mostly blank"),
        (column.distinct > metrics.DIMENSION_VALUES, "too many values for a dimension"),
    )
    return next((reason for applies, reason in reasons if applies), "adds little to the dimensions chosen")


def left_out_notes(reasons: Mapping[str, str], most: int | None = None) -> Iterator[str]:
    """One for each reason, with up to `most` names."""
    for reason in dict.fromkeys(reasons.values()):
        names = [_shown(name) for name, own in reasons.items() if own == reason]
        more = f" and {len(names) - most:,} more" if most and len(names) > most else ""
        yield f"Left out {', '.join(names[:most])}{more}: {reason}."


def _shown(name: str) -> str:
    """On one line, so that it stays inside its comment."""
    return json.dumps(name, ensure_ascii=not name.isprintable())
