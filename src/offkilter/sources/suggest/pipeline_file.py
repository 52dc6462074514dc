"""The pipeline file that `offkilter init` writes."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offkilter.config.source import FILE
from offkilter.errors import OffkilterError
from offkilter.sources import layout
from offkilter.sources.files.config import FileSource
from offkilter.sources.needs import columns_in
from offkilter.sources.origins import plain_name
from offkilter.sources.parsing.dates import DAY
from offkilter.sources.parsing.times import Timestamps
from offkilter.sources.suggest import clocks, metrics, roles
from offkilter.sources.suggest.bucket import bucket_of, short_bucket
from offkilter.sources.suggest.covariates import covariates_of
from offkilter.sources.suggest.left_out import left_out_notes, why_unused
from offkilter.sources.suggest.metrics import SampleSeries, Suggested, in_sql, metric_name
from offkilter.sources.suggest.sample import ColumnSample, SourceSample
from offkilter.sources.suggest.shape import Shape, shape_of
from offkilter.sources.suggest.yaml_lines import COMMENT_AT, key_line, scalar
from offkilter.store.manifest import SourceFile

_WIDTH = 120
_NAMES_IN_FILE = 8  # of the columns that are left out for one reason
_PASSED_ON = ("sheet", "encoding", "delimiter", "decimal", "time_format")
_HORIZONS = {"1d": "28d", "1w": "13w", "1mo": "6mo"}
_SHORT_HORIZON = "7d"  # for buckets of less than a day


@dataclass(frozen=True)
class Proposal:
    lines: list[str]
    notes: list[str]
    left_out: dict[str, str]  # why, by column
    days: float | None = None  # about how many the data spans, if the pipeline needs a history

    def text(self, *, brief: bool) -> str:
        notes = [*self.notes, *left_out_notes(self.left_out, _NAMES_IN_FILE if brief else None)]
        comments = [f"# {line}" for note in notes for line in textwrap.wrap(note, _WIDTH - 2, break_on_hyphens=False)]
        return "\n".join([*self.lines, *[""] * bool(comments), *comments]) + "\n"


@dataclass(frozen=True)
class _Findings:
    keys: dict[str, Any]  # the source's place, customer and time
    columns: list[ColumnSample]  # the others
    series: SampleSeries
    customers: float  # about how many the whole source has
    totals: list[ColumnSample]
    use: dict[str, str]  # the metrics of meters and of wide tables, which leave no choice
    file_names: set[str]

    @property
    def every(self) -> str:
        return bucket_of(self.series, meters=bool(self.totals))

    def metrics_of(self, columns: list[ColumnSample]) -> Suggested:
        return Suggested(self.use) if self.use else metrics.metrics_of(columns, self.series, self.file_names)


@dataclass(frozen=True)
class _Choices:
    """What a kind of pipeline makes of the findings."""

    suggested: Suggested
    lines: list[str]  # those that follow the source's
    breakdowns: list[str] | None = None  # None if none were looked for
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


def propose(
    name: str, kind: str, place: dict[str, str], given: FileSource, files: list[SourceFile], wide: str | None
) -> Proposal:
    """`place` has the keys that say where the data is. `given` has what the user said: "none" is no customer."""
    shape = with_local_clocks(shape_of(given, files, wide), has_zone="timezone" in given.model_fields_set)
    sample, source = shape.sample, shape.sample.source
    times, timestamps = roles.choose_time(sample)
    customer = roles.choose_customer(sample, times, timestamps)
    codes = customer.codes if isinstance(customer, ColumnSample) else sample.files * (customer == FILE)
    series = SampleSeries.of(codes, timestamps.wall(source.timezone), timestamps.valid)
    if not len(series.rows):
        raise OffkilterError(f'--time: no row has both a customer and a time that can be read in "{times[0].name}".')
    others = [each for each in sample.columns if each is not customer and each not in times]
    numeric = [each for each in metrics.measures(others) if each.everywhere]
    numeric = [sample.named(source.wide.value, "")] if source.wide else numeric
    totals = [each for each in numeric if metrics.is_running_total(each, series)]
    keys: dict[str, Any] = place | ({"customer": getattr(customer, "name", FILE)} if customer else {})
    keys["time"] = times[0].name if len(times) == 1 else [each.name for each in times]
    file_names = {plain_name(file.uri) for file in files}
    customers, days = _extent(shape, series, timestamps, len(files))
    use = _use(shape, numeric, totals, file_names)
    found = _Findings(keys, others, series, customers if customer else 1, totals, use, file_names)
    chosen = PROPOSALS[kind](found)

    can_tell = found.every not in {"1w", "1mo"} and _is_in_time_order(sample, timestamps)
    lines = [key_line("name", name), key_line("kind", kind), *_source_lines(source, found), *chosen.lines]
    lines += _calendar_lines(metrics.closed_weekdays(series) if can_tell else [], clocks.holidays_of(source.timezone))
    sql = [*chosen.suggested.metrics.values(), *chosen.suggested.derived.values()]
    used = {name.lower() for name in chosen.breakdowns or ()}.union(*map(columns_in, sql))
    unused = [each for each in others if each.name.lower() not in used]
    left_out = {each.name: why_unused(each, events=chosen.breakdowns is not None) for each in unused}
    left_out |= dict.fromkeys(sample.unnamed, "no heading") | shape.left_out | chosen.left_out
    return Proposal(lines, [*shape.notes, *chosen.notes], left_out, days)


def with_local_clocks(shape: Shape, *, has_zone: bool) -> Shape:
    """With the zone and the change of date that the times show."""
    sample, notes = shape.sample, list(shape.notes)
    times, timestamps = roles.choose_time(sample)
    zone = None if has_zone else clocks.zone_of(times[0])
    if zone:
        notes.append(f"The times are those of {zone}. For days in another zone, pass --timezone.")
    change = _date_change(sample, times, timestamps) if len(times) == 2 else None
    if change:
        notes.append(
            f"Each date's rows run from {change} past midnight, so clocks before {change} are read as the next day's."
            " If they are that date's own, remove date_changes_at."
        )
    source = sample.source.model_copy(update={"timezone": zone or sample.source.timezone, "date_changes_at": change})
    return replace(shape, sample=replace(sample, source=source), notes=tuple(notes))


def _date_change(sample: SourceSample, times: list[ColumnSample], timestamps: Timestamps) -> str | None:
    """From each customer's rows in turn, since a day's file may start that day again for each of them."""
    wall = timestamps.wall(sample.source.timezone)[timestamps.valid]
    with suppress(OffkilterError):  # which column it is gets asked later, if it matters
        if isinstance(customer := roles.choose_customer(sample, times, timestamps), ColumnSample):
            wall = wall[np.argsort(customer.codes[timestamps.valid], kind="stable")]
    return clocks.date_change(wall)


def _is_in_time_order(sample: SourceSample, timestamps: Timestamps) -> bool:
    if sample.wide == "customer":  # its cells come column by column, but the sample has every column
        return True
    return sample.spans_customers(timestamps.wall(sample.source.timezone) // DAY, timestamps.valid)


def _extent(shape: Shape, series: SampleSeries, timestamps: Timestamps, files: int) -> tuple[float, float]:
    """About how many customers and days the source has. What the sample lacks is more of the one or of the other."""
    sample, starts = shape.sample, np.flatnonzero(np.diff(series.customer, prepend=-1))
    customers: float = len(shape.customers) or len(starts)
    spans = np.maximum.reduceat(series.wall, starts) - series.wall[starts]
    days = float(np.median(spans) + series.rhythm if series.rhythm else np.ptp(series.wall)) / DAY
    if shape.customers:
        return customers, float(np.ptp(series.wall) + (series.rhythm or 0)) / DAY / sample.share
    if roles.files_overlap(sample, timestamps):
        customers *= max(files / (sample.files.max() + 1), 1)
    # Customers that follow one another in a file may have times that do too.
    changes = np.count_nonzero(np.diff(series.customer[np.argsort(series.rows)]))
    one_by_one = sample.files.max() < changes < len(starts)
    if one_by_one or sample.wide == "time" or not _is_in_time_order(sample, timestamps):
        return customers / sample.share, days
    return customers, days / sample.share


def _use(shape: Shape, numeric: list[ColumnSample], totals: list[ColumnSample], file_names: set[str]) -> dict[str, str]:
    if shape.customers and not totals:
        said = [set.intersection(*map(roles.words, names)) for names in (shape.customers, file_names)]
        function = "sum" if metrics.cells_add_up(numeric[0], set.union(*said)) else "avg"
        return {"value": f"{function}({in_sql(numeric[0].name)})"}
    summed = [each.name for each in totals or (numeric if shape.sample.wide else [])]
    return {metric_name(each) if len(summed) > 1 else "use": f"sum({in_sql(each)})" for each in summed}


def _source_lines(source: FileSource, found: _Findings) -> Iterator[str]:
    yield "source:"
    yield from (key_line(f"  {key}", value) for key, value in found.keys.items() if key not in {"customer", "time"})
    if "customer" in found.keys:
        named = "a name for the headings; " if source.wide and source.wide.headings == "customers" else ""
        yield key_line("  customer", found.keys["customer"], f"{named}each gets a model of its own")
    else:
        yield "  # No customer is named, so all rows are one series."
    yield key_line("  time", found.keys["time"])
    yield from reading_lines(source, found.totals)


def reading_lines(source: FileSource, totals: list[ColumnSample]) -> Iterator[str]:
    """The source's keys that say how to read it."""
    if source.date_changes_at:
        yield key_line("  date_changes_at", source.date_changes_at, "earlier clocks are on the next day", quoted=True)
    yield key_line("  timezone", source.timezone, "of days, and of times with no offset; like Europe/London")
    yield from (key_line(f"  {key}", getattr(source, key)) for key in _PASSED_ON if getattr(source, key))
    if source.wide and source.wide.headings == "customers":
        yield from ("  wide:", key_line("    headings", "customers", "a column for each; a blank cell is no reading"))
        yield key_line("    value", source.wide.value, "the cells get this name")
        if source.wide.ignore:
            yield key_line("    ignore", source.wide.ignore, "these are no customers")
    elif source.wide:
        yield key_line("  wide", source.wide.value, "a column for each interval: the cells get this name")
    if totals:
        names = [each.name for each in totals]
        yield key_line("  cumulative", names, "running totals, read as the use since the reading before")


def _anomaly(found: _Findings) -> _Choices:
    watched = found.metrics_of(found.columns)
    sums = any(not sql.startswith("avg(") for sql in watched.metrics.values())
    every, notes = short_bucket(found.series, found.customers, found.totals, sums=sums)
    lines = list(_metric_lines(every or found.every, watched, "watch"))
    if "rows" not in watched.metrics:
        return _Choices(watched, lines, notes=notes)
    dimensions, explain_by = metrics.breakdowns(found.columns, found.series)
    if dimensions:
        lines.append(key_line("dimensions", dimensions, "watched for changes of mix, and used to explain"))
    if explain_by:
        lines.append(key_line("explain_by", explain_by, "only used to explain"))
    dated = (
        each for each in found.columns if each.kind == layout.TEXT and metrics.follows_the_date(each, found.series)
    )
    return _Choices(watched, lines, dimensions + explain_by, notes, {each.name: "follows the date" for each in dated})


def _forecast(found: _Findings) -> _Choices:
    dated, fixed = ([], []) if found.use else covariates_of(found.columns, found.series)
    outcomes = [each for each in found.columns if not found.series.rhythm or each not in dated + fixed]
    outcomes = outcomes if metrics.measures(outcomes) else found.columns
    if found.series.rhythm and any(map(metrics.is_quantity, outcomes)):  # beside sales, a mean is seldom wanted
        outcomes = [each for each in outcomes if metrics.is_quantity(each) or not each.is_numeric]
    wanted, every = found.metrics_of(outcomes), found.every
    lines = list(_metric_lines(every, wanted, "forecast"))
    lines.append(key_line("horizon", _HORIZONS.get(every, _SHORT_HORIZON), "how far ahead"))
    used = " ".join(wanted.metrics.values())
    timeless = {key: value for key, value in found.keys.items() if key != "time"}
    named = [
        keys | {"columns": names}
        for keys, columns in ((found.keys, dated), (timeless, fixed))
        if (names := [each.name for each in columns if in_sql(each.name) not in used])
    ]
    if named:
        lines += [
            "# These columns may help. Keep only those that are known ahead: one that changes with time needs a table",
            "# that also has the days to be forecast, such as a plan of promotions.",
            "# covariates:",
            *(f"#   - {{{', '.join(key_line(*pair, listed=True) for pair in keys.items())}}}" for keys in named),
        ]
    reason = "of use only as a covariate, which is switched off above"
    return _Choices(wanted, lines, left_out={name: reason for keys in named for name in keys["columns"]})


PROPOSALS: dict[str, Callable[[_Findings], _Choices]] = {"anomaly": _anomaly, "forecast": _forecast}


def _metric_lines(every: str, suggested: Suggested, verb: str) -> Iterator[str]:
    if suggested.derived:
        yield "  columns:"
        yield from (key_line(f"    {key}", sql, "some files lack the first") for key, sql in suggested.derived.items())
    yield key_line("every", every, "the bucket: from 5min to 1d, or 1w or 1mo")
    yield f"{'metrics:':<{COMMENT_AT}}# what to {verb}: any aggregate in Spark SQL"
    for key, sql in suggested.metrics.items():
        if key in suggested.unknown:
            yield from (f"  {scalar(key)}:", key_line("    sql", sql))
            yield key_line("    missing", "unknown", "for a bucket with no reading; or zero")
        else:
            yield key_line(f"  {scalar(key)}", sql)


def _calendar_lines(closed: list[str], country: str | None) -> Iterator[str]:
    yield "calendar:" if closed or country else "# calendar:"
    if closed:
        yield key_line("  closed", closed, "the data has no such day, so none is waited for")
    if country:
        yield key_line("  holidays", country, "the time zone's country; or a region like GB-ENG")
    else:
        yield key_line("#   holidays", "US", "a country, or a region like GB-ENG")
