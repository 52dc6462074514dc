"""The command that lists, compares and deletes backtests."""

import json
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
import yaml

from offkilter.cli.console import KnownFile, PipelineFile, console
from offkilter.config import Pipeline, load_pipeline
from offkilter.errors import OffkilterError
from offkilter.kinds import KINDS
from offkilter.plurals import counted
from offkilter.presentation.columns import aligned, as_columns
from offkilter.store import Store
from offkilter.store.backtests import BacktestRecord, backtest_names, checked_name, delete_backtest, read_backtest


def backtests(
    file: PipelineFile,
    names: Annotated[
        list[str] | None, typer.Argument(help="Those to compare, or one to report on.", show_default=False)
    ] = None,
    known: KnownFile = None,
    delete: Annotated[str | None, typer.Option(metavar="NAME", help="Delete this backtest.")] = None,
) -> None:
    """List the backtests that are kept, compare some side by side, or delete one."""
    pipeline = load_pipeline(file)
    live = Store.of(pipeline)
    if delete is not None:
        if names or known:
            raise OffkilterError("--delete takes one name, and goes with no other name or option.")
        delete_backtest(live, delete)
        console.print(f'Deleted the backtest "{delete}".')
        return
    kept = [read_backtest(pipeline, name) for name in dict.fromkeys(map(checked_name, names or backtest_names(live)))]
    records = [record for record, _ in kept]
    if not kept:
        raise OffkilterError(f"{live.root} has no finished backtest. Use `offkilter backtest` first.")
    if not (names or known):
        rows = [[each.name, str(each.first), str(each.last), f"{each.finished:%Y-%m-%d %H:%M}"] for each in records]
        lines = aligned([["name", "from", "to", "finished (UTC)"], *rows])
    elif len(kept) == 1:
        [(record, store)] = kept
        lines = grader_of(record.pipeline, known).report(store, record.first, record.last, console.print)
    else:
        lines = _comparison(records, known)
    typer.echo("\n".join(lines))


def grader_of(pipeline: Pipeline, known: Path | None) -> Any:
    if (address := KINDS[pipeline.kind].backtest) is None:
        raise OffkilterError(f"{Path(pipeline.file).name}: a pipeline of kind {pipeline.kind} has no days to replay.")
    return resolve_name(address)(pipeline, known)


def written_keys(file: Path) -> dict[str, str]:
    """What a pipeline file says, under keys such as `alerts.per_customer_month`."""

    def flat(path: tuple[str, ...], value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, list) and any(isinstance(each, dict) for each in value):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict):
            for key, each in value.items():
                yield from flat((*path, str(key)), each)
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            yield ".".join(path), " ".join(text.split())

    return dict(flat((), yaml.safe_load(file.read_bytes())))


def _comparison(records: list[BacktestRecord], known: Path | None) -> list[str]:
    from offkilter.presentation.results import Results
    from offkilter.series.periods import stored_period

    grader = grader_of(records[0].pipeline, known)
    results = {each.name: Results.latest(each.pipeline, backtest=each.name) for each in records}
    keys = dict.fromkeys(key for each in records for key in each.keys)
    differing = [key for key in keys if len({each.keys.get(key) for each in records}) > 1]
    columns = {
        each.name: {"from": str(each.first), "to": str(each.last), "runs": f"{len(results[each.name].scored_days):,}"}
        | {key: each.keys.get(key, "(not set)") for key in differing}
        for each in records
    }
    lines = [*as_columns("", columns), *["Their pipeline files say the same."] * (not differing), ""]
    manifests = [each.manifest for each in results.values()]
    grains = {(each.kind, stored_period(each)) for each in manifests}
    if len(grains) > 1:
        return [*lines, "Their figures can not be compared: they differ in kind, or in going by day, week or month."]
    days = sorted(set.intersection(*(each.scored_days for each in results.values())))
    if not days:
        return [*lines, "Their figures can not be compared, since they share no day."]
    if any(len(each.scored_days) > len(days) for each in results.values()):
        shared = f"{counted(len(days), 'run')} that they share, from {days[0]} to {days[-1]}"
        lines += [f"Their days differ. These figures are for the {shared}.", ""]
    figures = grader.compare(list(results.values()), days, console.print)
    return lines + as_columns("", dict(zip(results, figures, strict=True)))
