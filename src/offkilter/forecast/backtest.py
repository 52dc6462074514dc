"""A backtest over rolling origins: which they are, and how their forecasts turned out."""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import chain, count, takewhile
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from offkilter.buckets import day_start, first_day_of
from offkilter.errors import OffkilterError
from offkilter.forecast.accuracy import error_sums, evaluation_table, figures
from offkilter.forecast.config import ForecastPipeline
from offkilter.forecast.tables import forecasts_schema
from offkilter.plurals import counted
from offkilter.presentation.columns import aligned
from offkilter.presentation.results import Results
from offkilter.series.batch import Row
from offkilter.series.completeness import Completeness
from offkilter.series.periods import Periods
from offkilter.series.replay import Replay
from offkilter.store import Store, stored_as
from offkilter.store.manifest import Output
from offkilter.store.parts import scan_parts, write_part

_DAY = timedelta(days=1)
_UNITS = {"d": "days", "w": "weeks", "mo": "months"}
_MOST_LINES = 12  # of one breakdown


def rolling_origins(pipeline: ForecastPipeline, store: Store, first: date, last: date, step: str | None) -> Replay:
    match = re.fullmatch(r"([1-9]\d{0,3})\s*(d|w|mo)", step or "7d")
    if not match:
        raise OffkilterError(f'--step: "{step}" is not a number of days, weeks or months. Write it like 7d, 4w or 1mo.')

    def replay() -> Replay:
        yield first, True
        # The first run settles a bucket that the file leaves open.
        settled = pipeline.with_bucket(sources.every) if (sources := store.latest().sources) else pipeline
        unit, size = ("months", 1) if settled.period == "month" and not step else (_UNITS[match[2]], int(match[1]))
        # Counted from the day after, so that a month's last day is followed by the next month's last.
        days = ((first + _DAY + pd.DateOffset(**{unit: size * number})).date() - _DAY for number in count(1))
        for day in takewhile(lambda day: day <= last, days):
            known = Completeness(settled, store, store.latest())
            origin = day if settled.period == "day" or not known.days else Periods(known).latest(day)
            if origin not in known.manifest.scored:
                yield day, first_day_of(origin, settled.period) <= max(known.days, default=day)

    return replay()


class BacktestAccuracy:
    def __init__(self, pipeline: ForecastPipeline, known_file: Path | None) -> None:
        if known_file:
            raise OffkilterError("--known lists incidents, and a forecast is graded by its actuals. Leave it out.")
        self.pipeline = pipeline

    def report(self, store: Store, first: date, last: date, warn: Callable[[str], None]) -> list[str]:
        """The lines to print. Their overall figures become the `evaluation` of the backtest's store."""
        manifest, levels = store.latest(), self.pipeline.levels
        pipeline = stored_as(self.pipeline, manifest)
        assert isinstance(pipeline, ForecastPipeline)
        schema, width = forecasts_schema(levels), _band_width(pipeline)
        by_origin, by_band = [error_sums(schema.empty_table(), levels, ["metric", "origin"])], []
        for rows in scan_parts(store, manifest.parts("forecasts"), schema):
            by_origin.append(error_sums(rows, levels, ["metric", "origin"]))
            band = pc.divide(pc.subtract(rows["ahead"], 1), width)
            by_band.append(error_sums(rows.append_column("band", band), levels, ["metric", "band"]))
        by_metric = [each.drop_columns("origin") for each in by_origin]
        if "evaluation" not in manifest.tables:  # a kept backtest has it already
            evaluation = write_part(store, "data/backtest/report", "evaluation", evaluation_table(by_metric))
            store.commit(manifest.apply(Output(tables={"evaluation": evaluation})), "publish")
        if not (overall := figures(by_metric, ["metric"])):
            return ["No forecast has an actual yet: the source ends where they begin."]
        buckets = sum(row["buckets"] for row in overall)
        lines = [
            f"{counted(buckets, 'forecast bucket')} with an actual, from {counted(len(manifest.scored), 'origin')}."
        ]
        for row in overall:
            origins, bands = (
                [each for each in figures(sums, ["metric", key]) if each["metric"] == row["metric"]]
                for sums, key in ((by_origin, "origin"), (by_band, "band"))
            )
            named = [("overall", row), *((_band_name(each["band"], width, pipeline), each) for each in bands)]
            if 1 < len(origins) <= _MOST_LINES:
                named += [(f"from {each['origin']}", each) for each in origins]
            cells = [[name, *_cells(each, levels).values()] for name, each in named]
            lines += ["", *aligned([[row["metric"], *_cells(row, levels)], *cells])]
        return lines

    def compare(
        self, backtests: Sequence[Results], days: Sequence[date], warn: Callable[[str], None]
    ) -> list[dict[str, str]]:
        """Each one's figures from the origins `days`, as far ahead as all of them reach and have actuals."""
        pipelines = [each.pipeline for each in backtests if isinstance(each.pipeline, ForecastPipeline)]
        reach = min(each.horizon_buckets * each.bucket for each in pipelines)
        ends = {max(each.manifest.sources.days) for each in backtests if each.manifest.sources}
        columns = []
        for backtest, pipeline in zip(backtests, pipelines, strict=True):
            levels, ahead = pipeline.levels, max(reach // pipeline.bucket, 1)
            where = pc.field("ahead") <= ahead
            if len(ends) > 1:  # the source grew between them
                end = first_day_of(min(ends) + _DAY, pipeline.period)
                where &= pc.field("time") < day_start(end, pipeline.source.timezone)
            parts, schema = backtest.manifest.parts("forecasts"), forecasts_schema(levels)
            tables = chain([schema.empty_table()], scan_parts(backtest.store, parts, schema, days=days, where=where))
            column = {"compared up to": f"{counted(ahead, _unit(pipeline))} ahead"}
            for row in figures([error_sums(rows, levels, ["metric"]) for rows in tables], ["metric"]):
                cells = {"buckets with an actual": f"{row['buckets']:,}"} | _cells(row, levels)
                column |= {f"{row['metric']}: {heading}": cell for heading, cell in cells.items()}
            columns.append(column)
        return columns


def _band_width(pipeline: ForecastPipeline) -> int:
    """In buckets: the first natural length that gives few enough lines."""
    lengths = [
        rows * pipeline.buckets_a_row for rows in ((1, 7, 28, 91) if pipeline.period == "day" else (1, 4, 13, 26))
    ]
    return next(each for each in (1, *lengths) if pipeline.horizon_buckets <= each * _MOST_LINES)


def _band_name(band: int, width: int, pipeline: ForecastPipeline) -> str:
    first, last = band * width + 1, min((band + 1) * width, pipeline.horizon_buckets)
    return f"{f'{first:,} to ' * (first < last)}{counted(last, _unit(pipeline))} ahead"


def _unit(pipeline: ForecastPipeline) -> str:
    return {_DAY: pipeline.period, timedelta(hours=1): "hour"}.get(pipeline.bucket, "bucket")


def _cells(row: Row, levels: Sequence[float]) -> dict[str, str]:
    columns = {"mase": ("MASE", ".3f"), "naive_mase": ("seasonal naive", ".3f"), "wape": ("WAPE", ".1%")}
    columns |= {"bias": ("bias", "+.1%")} | {f"coverage_{each:g}": (f"within {each:g}%", ".1%") for each in levels}
    return {heading: "-" if row[key] is None else format(row[key], how) for key, (heading, how) in columns.items()}
