"""The pipeline file that `offkilter init` writes."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import yaml

from offkilter.config.source import FILE
from offkilter.errors import OffkilterError
from offkilter.sources.files.config import FileSource
from offkilter.sources.parsing.dates import DAY
from offkilter.sources.suggest import metrics, roles
from offkilter.sources.suggest.covariates import covariates_of
from offkilter.sources.suggest.metrics import SampleSeries, in_sql, metric_name
from offkilter.sources.suggest.sample import ColumnSample, sample_source
from offkilter.store.manifest import SourceFile

_COMMENT_AT = 40
_PASSED_ON = ("sheet", "encoding", "delimiter", "decimal", "time_format")
_HORIZONS = {"1d": "28d", "1w": "13w", "1mo": "6mo"}
_SHORT_HORIZON = "7d"  # for buckets of less than a day


@dataclass(frozen=True)
class _Findings:
    keys: dict[str, Any]  # the source's path, customer and time
    columns: list[ColumnSample]  # the others
    series: SampleSeries
    every: str
    closed: list[str]  # weekdays
    use: dict[str, str]  # the metrics of meters and of wide tables, which leave no choice

    def metrics_of(self, columns: list[ColumnSample]) -> tuple[dict[str, str], dict[str, str]]:
        if self.use:
            return self.use, {}
        return metrics.metrics_of(columns, self.series, readings=self.series.rhythm is not None)


def propose(name: str, kind: str, path: str, given: FileSource, files: list[SourceFile]) -> str:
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
    every = "1h" if sample.wide == "clock" else metrics.bucket_of(series, meters=bool(totals))
    can_tell = every not in {"1w", "1mo"} and sample.spans_customers(
        timestamps.wall(given.timezone) // DAY, timestamps.valid
    )
    closed = metrics.closed_weekdays(series) if can_tell else []
    summed = totals or [each.name for each in numeric if wide]
    use = {metric_name(each) if len(summed) > 1 else "use": f"sum({in_sql(each)})" for each in summed}
    time = times[0].name if len(times) == 1 else [each.name for each in times]

    lines = [_line("name", name), _line("kind", kind), "source:", _line("  path", path)]
    if customer is None:
        lines.append("  # No customer is named, so all rows are one series.")
    else:
        lines.append(_line("  customer", getattr(customer, "name", FILE), "each gets a model of its own"))
    lines.append(_line("  time", time))
    lines.append(_line("  timezone", given.timezone, "of days, and of times with no offset; like Europe/London"))
    lines += [_line(f"  {key}", getattr(given, key)) for key in _PASSED_ON if getattr(given, key)]
    if wide:
        lines.append(_line("  wide", wide.value, "a column for each interval: the cells get this name"))
    if totals:
        lines.append(_line("  cumulative", totals, "running totals, read as the use since the reading before"))
    keys = {"path": path} | ({"customer": getattr(customer, "name", FILE)} if customer else {}) | {"time": time}
    return "\n".join([*lines, *PROPOSALS[kind](_Findings(keys, others, series, every, closed, use))]) + "\n"


def _anomaly(found: _Findings) -> Iterator[str]:
    watched, derived = found.metrics_of(found.columns)
    yield from _metric_lines(found.every, watched, derived, "watch")
    if "rows" in watched:
        dimensions, explain_by = metrics.breakdowns(found.columns, found.series)
        if dimensions:
            yield _line("dimensions", dimensions, "watched for changes of mix, and used to explain")
        if explain_by:
            yield _line("explain_by", explain_by, "only used to explain")
    yield from _closed_lines(found.closed)


def _forecast(found: _Findings) -> Iterator[str]:
    dated, fixed = ([], []) if found.use else covariates_of(found.columns, found.series)
    outcomes = [each for each in found.columns if not found.series.rhythm or each not in dated + fixed]
    outcomes = outcomes if metrics.measures(outcomes) else found.columns
    if found.series.rhythm and any(map(metrics.is_quantity, outcomes)):  # beside sales, a mean is seldom wanted
        outcomes = [each for each in outcomes if metrics.is_quantity(each) or not each.is_numeric]
    wanted, derived = found.metrics_of(outcomes)
    yield from _metric_lines(found.every, wanted, derived, "forecast")
    yield _line("horizon", _HORIZONS.get(found.every, _SHORT_HORIZON), "how far ahead")
    used = " ".join(wanted.values())
    timeless = {key: value for key, value in found.keys.items() if key != "time"}
    named = [
        keys | {"columns": names}
        for keys, columns in ((found.keys, dated), (timeless, fixed))
        if (names := [each.name for each in columns if in_sql(each.name) not in used])
    ]
    if named:
        yield "# These columns may help. Keep only those that are known ahead: one that changes with time needs a table"
        yield "# that also has the days to be forecast, such as a plan of promotions."
        yield "# covariates:"
        yield from (f"#   - {{{', '.join(_line(*pair, listed=True) for pair in keys.items())}}}" for keys in named)
    yield from _closed_lines(found.closed) or ["# calendar:"]
    yield _line("#   holidays", "US", "a country, or a region like GB-ENG")


PROPOSALS = {"anomaly": _anomaly, "forecast": _forecast}  # the lines that follow the source's, by kind


def _metric_lines(every: str, named: dict[str, str], derived: dict[str, str], verb: str) -> Iterator[str]:
    if derived:
        yield "  columns:"
        yield from (_line(f"    {key}", sql, "some files lack the first") for key, sql in derived.items())
    yield _line("every", every, "the bucket: from 5min to 1d, or 1w or 1mo")
    yield f"{'metrics:':<{_COMMENT_AT}}# what to {verb}: any aggregate in Spark SQL"
    yield from (_line(f"  {_scalar(key)}", sql) for key, sql in named.items())


def _closed_lines(closed: list[str]) -> list[str]:
    return ["calendar:", _line("  closed", closed, "the data has no such day, so none is waited for")] if closed else []


def _line(key: str, value: Any, comment: str = "", *, listed: bool = False) -> str:
    if isinstance(value, list):
        line = f"{key}: [{', '.join(_scalar(each, listed=True) for each in value)}]"
    else:
        line = f"{key}: {_scalar(value, listed=listed)}"
    return f"{line + '  ':<{_COMMENT_AT}}# {comment}" if comment else line


def _scalar(text: str, *, listed: bool = False) -> str:
    """Bare where YAML reads it back unchanged, and else in quotes."""
    try:
        bare = yaml.safe_load(f"key: [{text}]" if listed else f"key: {text}") == {"key": [text] if listed else text}
    except (yaml.YAMLError, ValueError):
        bare = False
    return text if bare and not re.search(r"[\n\t]", text) else json.dumps(text, ensure_ascii=False)
