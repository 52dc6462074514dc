"""The pipeline file that `offkilter init` writes."""

import json
import re
from typing import Any

import numpy as np
import yaml

from offkilter.config.source import FILE
from offkilter.errors import OffkilterError
from offkilter.sources.files.config import FileSource
from offkilter.sources.suggest import roles
from offkilter.sources.suggest.metrics import (
    SeriesShape,
    breakdowns,
    bucket_of,
    closed_weekdays,
    in_sql,
    is_running_total,
    measures,
    metric_name,
    metrics_of,
)
from offkilter.sources.suggest.sample import ColumnSample, sample_source
from offkilter.store.manifest import SourceFile

_COMMENT_AT = 40
_PASSED_ON = ("sheet", "encoding", "delimiter", "decimal", "time_format")


def propose(name: str, path: str, given: FileSource, files: list[SourceFile]) -> str:
    """`path` is the data's, as the file is to name it. `given` has what the user said: "none" is no customer."""
    sample = sample_source(given, files)
    times, timestamps = roles.choose_time(sample)
    customer = roles.choose_customer(sample, times, timestamps)
    codes = customer.codes if isinstance(customer, ColumnSample) else sample.files * (customer == FILE)
    series = SeriesShape.of(codes, timestamps.wall(given.timezone), timestamps.valid)
    if not len(series.rows):
        raise OffkilterError(f'--time: no row has both a customer and a time that can be read in "{times[0].name}".')
    others = [each for each in sample.columns if each is not customer and each not in times]
    wide = sample.source.wide
    numeric = [sample.named(wide.value, "")] if wide else [each for each in measures(others) if each.everywhere]
    totals = [each.name for each in numeric if _is_total(each, series, sample.wide)]
    derived: dict[str, str] = {}
    if totals or wide:
        summed = totals or [each.name for each in numeric]
        metrics = {metric_name(each) if len(summed) > 1 else "use": f"sum({in_sql(each)})" for each in summed}
    else:
        metrics, derived = metrics_of(others, series, readings=series.rhythm is not None)
    readings = bool(totals or wide or series.rhythm)
    dimensions, explain_by = ([], []) if readings and "rows" not in metrics else breakdowns(others, series)

    lines = [_line("name", name), _line("kind", "anomaly"), "source:", _line("  path", path)]
    if customer is None:
        lines.append("  # No customer is named, so all rows are one series.")
    else:
        lines.append(_line("  customer", getattr(customer, "name", FILE), "each gets a model of its own"))
    lines.append(_line("  time", times[0].name if len(times) == 1 else [each.name for each in times]))
    lines.append(_line("  timezone", given.timezone, "of days, and of times with no offset; like Europe/London"))
    lines += [_line(f"  {key}", getattr(given, key)) for key in _PASSED_ON if getattr(given, key)]
    if wide:
        lines.append(_line("  wide", wide.value, "a column for each interval: the cells get this name"))
    if totals:
        lines.append(_line("  cumulative", totals, "running totals, read as the use since the reading before"))
    if derived:
        lines += [
            "  columns:",
            *(_line(f"    {key}", sql, "some files lack the first") for key, sql in derived.items()),
        ]
    every = "1h" if sample.wide == "clock" else bucket_of(series, meters=bool(totals))
    lines.append(_line("every", every, "the bucket, from 5min to 1d"))
    lines.append(f"{'metrics:':<{_COMMENT_AT}}# what to watch: any aggregate in Spark SQL")
    lines += [_line(f"  {_scalar(key)}", sql) for key, sql in metrics.items()]
    if dimensions:
        lines.append(_line("dimensions", dimensions, "watched for changes of mix, and used to explain"))
    if explain_by:
        lines.append(_line("explain_by", explain_by, "only used to explain"))
    if closed := closed_weekdays(series):
        lines += ["calendar:", _line("  closed", closed, "the data has no such day, so none is waited for")]
    return "\n".join(lines) + "\n"


def _is_total(column: ColumnSample, series: SeriesShape, wide: str | None) -> bool:
    if wide == "clock":  # its rows have only their date here, and the sample keeps a day's intervals in order
        order = np.arange(len(series.rows))
        series = SeriesShape(series.rows, series.customer, order)
    return is_running_total(column, series)


def _line(key: str, value: Any, comment: str = "") -> str:
    shown = (
        f"[{', '.join(_scalar(each, listed=True) for each in value)}]" if isinstance(value, list) else _scalar(value)
    )
    line = f"{key}: {shown}"
    return f"{line + '  ':<{_COMMENT_AT}}# {comment}" if comment else line


def _scalar(text: str, *, listed: bool = False) -> str:
    """Bare where YAML reads it back unchanged, and else in quotes."""
    try:
        bare = yaml.safe_load(f"key: [{text}]" if listed else f"key: {text}") == {"key": [text] if listed else text}
    except (yaml.YAMLError, ValueError):
        bare = False
    return text if bare and not re.search(r"[\n\t]", text) else json.dumps(text, ensure_ascii=False)
