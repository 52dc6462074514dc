import uuid
from collections.abc import Iterator
from functools import partial
from pkgutil import resolve_name

import typer

from offkilter import files
from offkilter.cli.console import PipelineFile, results
from offkilter.config import Pipeline, load_pipeline
from offkilter.config.outputs import OutputKeys
from offkilter.config.source import Source
from offkilter.errors import OffkilterError, did_you_mean
from offkilter.kinds import KINDS
from offkilter.plurals import counted
from offkilter.series.config import SeriesPipeline
from offkilter.store import Store
from offkilter_airflow.clusters.base import DoctorCheck, DoctorWarning, cluster_config, use_connection
from offkilter_airflow.connections import import_airflow_quietly


def doctor(file: PipelineFile) -> None:
    """Check the cluster's set-up, the store and the data, without starting a cluster."""
    styles, failed = {"ok": "green", "note": "yellow", "FAILED": "red"}, 0
    for verdict, name, detail in run_checks(load_pipeline(file)):
        results.print(f"{verdict:<7}", style=styles[verdict], end="")
        results.print(f"{name:<23} {detail}")
        failed += verdict == "FAILED"
    if failed:
        raise typer.Exit(1)


def run_checks(pipeline: Pipeline) -> Iterator[tuple[str, str, str]]:
    """Each check's verdict, its name, and what it found."""
    import_airflow_quietly()
    use_connection(pipeline)
    for name, check in _checks(pipeline):
        try:
            yield "ok", name, check()
        except DoctorWarning as warning:
            yield "note", name, str(warning)
        except Exception as error:  # whatever stops one check, the others still have something to tell
            yield "FAILED", name, " ".join(str(error).split())
            if name == "credentials":  # every later check would fail for the same reason
                return


def _checks(pipeline: Pipeline) -> Iterator[DoctorCheck]:
    yield "pipeline file", lambda: _pipeline_file(pipeline)
    if pipeline.expressions():
        yield "SQL", lambda: _sql(pipeline)
    yield from cluster_config(pipeline).checks(pipeline)
    yield "store", lambda: _store(pipeline)
    yield "data", lambda: _data(pipeline)
    if isinstance(pipeline, SeriesPipeline) and pipeline.covariates:
        yield "covariates", lambda: _covariates(pipeline)
    if of_kind := KINDS[pipeline.kind].checks:
        yield from resolve_name(of_kind)(pipeline)
    for key, place in pipeline.side_sources.items():
        yield key, partial(_side_table, place)
    for keys in pipeline.outputs:
        yield "output", partial(_output, pipeline, keys)


def _pipeline_file(pipeline: Pipeline) -> str:
    from offkilter_airflow.schedule import timetable

    cluster_config(pipeline).require_reachable_data(pipeline)
    when = f"at {pipeline.schedule} in {pipeline.source.timezone}" if timetable(pipeline) else "by hand"
    return f"{pipeline.name} runs {when}"


def _sql(pipeline: Pipeline) -> str:
    """Only a note, since a cluster may have functions of its own. Spark checks the types once the job runs."""
    from pyspark.sql import functions

    from offkilter.sql.parsing import unknown_functions

    known, notes = [name for name in dir(functions) if name.islower()], []
    for key, sql in pipeline.expressions().items():
        for name in unknown_functions(sql, known):
            guess = did_you_mean(name, known)
            notes.append(f"{key}: {name}() is not a known function of Spark, so a run would probably fail.{guess}")
    if notes:
        raise DoctorWarning(" ".join(notes))
    return "no misspelt function in the expressions; Spark checks their types in a run"


def _store(pipeline: Pipeline) -> str:
    from offkilter.maintenance.damage import find_damage

    store = Store.of(pipeline)
    manifest, probe = store.latest(), store.uri(f"doctor-{uuid.uuid4().hex}")
    if damaged := find_damage(store, manifest, pipeline.kind).uris:
        raise OffkilterError(f"{', '.join(damaged)}: damaged or missing. Run `offkilter repair`.")
    try:
        if not files.create(probe, b"") or files.create(probe, b""):
            raise OffkilterError(f"{store.root} does not refuse to create a file twice, which publishing relies on.")
        files.read(probe)
    finally:
        files.delete([probe], below=store.root)
    state = f"at manifest {manifest.number}, with no damaged file" if manifest.number else "empty"
    return f"{store.root} can be written, and is {state}"


def _data(pipeline: Pipeline) -> str:
    from offkilter.run.source_files import inspected_files
    from offkilter.sources.connector import connector_of
    from offkilter.sources.tables.versions import fixed_tables

    if (connector := connector_of(pipeline)).is_table:
        with fixed_tables():
            connector.inspect(connector.sample_files())
        return f"{pipeline.source.address} can be read, with the columns that are named"
    found = inspected_files(pipeline, Store.of(pipeline).latest())
    megabytes = sum(file.size for file in found) / 1e6
    return f"{counted(len(found), 'file')}, {megabytes:,.1f} MB, with the columns that are named"


def _covariates(pipeline: SeriesPipeline) -> str:
    from offkilter.series.covariates.planning import plan_covariates

    manifest = Store.of(pipeline).latest()
    tables = plan_covariates(pipeline, manifest, manifest.forgotten)
    if problems := [problem for table in tables for problem in table.problems]:
        raise DoctorWarning(" ".join(problems))
    return ", ".join(name for table in tables for name in table.names)


def _side_table(place: Source) -> str:
    from offkilter.sources.files.listing import list_files
    from offkilter.sources.tables.finding import is_table
    from offkilter.sources.tables.side_tables import read_side_table

    if is_table(place):
        return f"{place.address} has {read_side_table(place).num_rows:,} rows"
    return f"{place.address} has {counted(len(list_files(place.address)), 'file')}"


def _output(pipeline: Pipeline, keys: OutputKeys) -> str:
    from offkilter.outputs import check_output

    return check_output(pipeline, keys)
