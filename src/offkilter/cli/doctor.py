"""What `doctor` checks, and the AWS connection for commands that run outside Airflow."""

import logging
import os
import platform
import socket
import uuid
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

from offkilter import files
from offkilter.cache import cache_folder
from offkilter.config import Pipeline
from offkilter.config.cluster import EmrConfig, LocalConfig
from offkilter.errors import OffkilterError
from offkilter.java import require_java
from offkilter.store import Store

CheckResult = tuple[str, str, str]  # ok, note or FAILED; the check's name; what it found

_MASTER_SECONDS = 5


def connect(pipeline: Pipeline) -> None:
    """Use the pipeline's Airflow connection: from the environment, or from this machine's Airflow if it has one."""
    home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser()
    if (home / "airflow.cfg").exists() or "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN" in os.environ:
        os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")  # lets the lookup read Airflow's database
    else:
        os.environ.setdefault("AIRFLOW_HOME", str(cache_folder() / "airflow"))
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "CRITICAL")
    logging.captureWarnings(True)
    from offkilter_airflow.aws import use_connection

    use_connection(pipeline)


def run_checks(pipeline: Pipeline) -> Iterator[CheckResult]:
    spec = pipeline.cluster
    connect(pipeline)
    yield _finding("pipeline file", lambda: _pipeline_file(pipeline))
    if isinstance(spec, EmrConfig):
        from offkilter_airflow.clusters.emr.doctor import credentials

        yield (signed_in := _finding("credentials", lambda: credentials(spec)))
        if signed_in[0] != "ok":
            return
    else:
        yield _finding("java", require_java)
        yield _finding("libraries", _libraries)
        yield _finding("master", lambda: _master(spec))
    yield _finding("store", lambda: _store(pipeline))
    yield _finding("data", lambda: _data(pipeline))
    if isinstance(spec, EmrConfig):
        from offkilter_airflow.clusters.emr.doctor import account_checks

        yield from (_finding(*check) for check in account_checks(pipeline, spec))


def _finding(name: str, check: Callable[[], str]) -> CheckResult:
    from offkilter_airflow.clusters.emr.doctor import Advice

    try:
        return "ok", name, check()
    except Advice as advice:
        return "note", name, str(advice)
    except Exception as error:  # whatever stops one check, the others still have something to tell
        return "FAILED", name, " ".join(str(error).split())


def _pipeline_file(pipeline: Pipeline) -> str:
    from offkilter_airflow.clusters import require_reachable_data
    from offkilter_airflow.schedule import timetable

    require_reachable_data(pipeline)
    when = f"at {pipeline.schedule} in {pipeline.source.timezone}" if timetable(pipeline) else "by hand"
    return f"{pipeline.name} runs {when}"


def _libraries() -> str:
    try:
        return f"LightGBM {import_module('lightgbm').__version__} on Python {platform.python_version()}"
    except OSError as error:
        raise OffkilterError(f"LightGBM does not load: {error}. Install libgomp1, or on macOS libomp.") from None


def _master(spec: LocalConfig) -> str:
    if spec.master.startswith("spark://"):
        address = urlsplit(spec.master.partition(",")[0])
        try:
            socket.create_connection((address.hostname, address.port or 7077), _MASTER_SECONDS).close()
        except OSError as error:
            raise OffkilterError(f"cluster.master: {spec.master} does not answer: {error}.") from None
    return spec.master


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
    state = f"at version {manifest.number}, with no damaged file" if manifest.number else "empty"
    return f"{store.root} can be written, and is {state}"


def _data(pipeline: Pipeline) -> str:
    from offkilter.run.source_files import inspected_files

    found = inspected_files(pipeline, Store.of(pipeline).latest())
    return f"{len(found):,} files, {sum(file.size for file in found) / 1e6:,.1f} MB, with the columns that are named"
