"""The pipeline file that `offkilter init` writes."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from offkilter.config.source import FILE
from offkilter.errors import OffkilterError
from offkilter.sources.files.config import FileSource
from offkilter.sources.suggest import metrics, roles
from offkilter.sources.suggest.metrics import SampleSeries, in_sql, metric_name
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
    series = SampleSeries.of(codes, timestamps.wall(given.timezone), timestamps.valid)
    if not len(series.rows):
        raise OffkilterError(f'--time: no row has both a customer and a time that can be read in "{times[0].name}".')
    others = [each for each in sample.columns if each is not customer and each not in times]
    wide = sample.source.wide
    numeric = [sample.named(wide.value, "")] if wide else [each for each in metrics.measures(others) if each.everywhere]
    # A table with a column for each clock has only dates here, and the sample keeps a day's intervals in order.
    ordered = replace(series, wall=np.arange(len(series.rows))) if sample.wide == "clock" else series
    totals = [each.name for each in numeric if metrics.is_running_total(each, ordered)]
    derived: dict[str, str] = {}
    if totals or wide:
        summed = totals or [each.name for each in numeric]
        watched = {metric_name(each) if len(summed) > 1 else "use": f"sum({in_sql(each)})" for each in summed}
    else:
        watched, derived = metrics.metrics_of(others, series, readings=series.rhythm is not None)
    readings = bool(totals or wide or series.rhythm)
    dimensions, explain_by = ([], []) if readings and "rows" not in watched else metrics.breakdowns(others, series)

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
        lines.append("  columns:")
        lines += [_line(f"    {key}", sql, "some files lack the first") for key, sql in derived.items()]
    every = "1h" if sample.wide == "clock" else metrics.bucket_of(series, meters=bool(totals))
    lines.append(_line("every", every, "the bucket, from 5min to 1d"))
    lines.append(f"{'metrics:':<{_COMMENT_AT}}# what to watch: any aggregate in Spark SQL")
    lines += [_line(f"  {_scalar(key)}", sql) for key, sql in watched.items()]
    if dimensions:
        lines.append(_line("dimensions", dimensions, "watched for changes of mix, and used to explain"))
    if explain_by:
        lines.append(_line("explain_by", explain_by, "only used to explain"))
    if closed := metrics.closed_weekdays(series):
        lines += ["calendar:", _line("  closed", closed, "the data has no such day, so none is waited for")]
    return "\n".join(lines) + "\n"


def _line(key: str, value: Any, comment: str = "") -> str:
    if isinstance(value, list):
        line = f"{key}: [{', '.join(_scalar(each, listed=True) for each in value)}]"
    else:
        line = f"{key}: {_scalar(value)}"
    return f"{line + '  ':<{_COMMENT_AT}}# {comment}" if comment else line


def _scalar(text: str, *, listed: bool = False) -> str:
    """Bare where YAML reads it back unchanged, and else in quotes."""
    try:
        bare = yaml.safe_load(f"key: [{text}]" if listed else f"key: {text}") == {"key": [text] if listed else text}
    except (yaml.YAMLError, ValueError):
        bare = False
    return text if bare and not re.search(r"[\n\t]", text) else json.dumps(text, ensure_ascii=False)
