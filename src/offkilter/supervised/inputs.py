"""What a run reads beside its source, and whether it has a reason to train."""

from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from offkilter import files
from offkilter.buckets import day_start
from offkilter.pipeline.base import digest
from offkilter.pipeline.supervised import SupervisedPipeline
from offkilter.run.plan import Plan
from offkilter.source.listing import list_files
from offkilter.store.manifest import Manifest, SourceFile
from offkilter.supervised.model_set import ModelSet


def pipeline_of(plan: Plan) -> SupervisedPipeline:
    assert isinstance(plan.pipeline, SupervisedPipeline)
    return plan.pipeline


def module_sources(plan: Plan) -> dict[str, bytes]:
    folder = Path(plan.pipeline.file).parent
    copies = {Path(uri): copy for uri, copy in plan.side_files.items() if uri.endswith(".py")}
    return {path.relative_to(folder).as_posix(): files.read(copy) for path, copy in copies.items()}


def side_files_at(plan: Plan, path: str) -> list[SourceFile]:
    """The files of `label.path` or `validation.path`, at addresses that the cluster can read."""
    if files.is_s3(path):
        return list_files(path)
    found = []
    for uri, copy in sorted(plan.side_files.items()):
        is_named = uri == path or uri.startswith(f"{path}/") or fnmatchcase(uri, path) or fnmatchcase(uri, f"{path}/*")
        if is_named and not uri.endswith(".py"):
            (listed,) = list_files(copy)
            found.append(listed)
    return found


def training_horizon(plan: Plan) -> int | None:
    """With a date, a model may not see that day or a later one. In microseconds since the epoch."""
    day = plan.request.day
    return None if day is None else int(day_start(day, plan.pipeline.source.timezone).timestamp()) * 1_000_000


def inputs_digest(plan: Plan) -> str:
    pipeline = pipeline_of(plan)
    paths = pipeline.label and pipeline.label.path, pipeline.validation.path
    remote = [file for path in paths if path and files.is_s3(path) for file in list_files(path)]
    versions = [(file.uri, file.size, file.version) for file in (*plan.files, *remote)]
    copies = sorted(PurePosixPath(copy).parts[-2:] for copy in plan.side_files.values())  # named by their content
    return digest([pipeline.training_fingerprint(), versions, copies, plan.forgotten, training_horizon(plan)])


def why_not_train(plan: Plan, base: Manifest) -> str | None:
    """A sentence that says why the current model stays, or None if a new one is due."""
    current, request, given = base.current, plan.request, pipeline_of(plan).model.coefficients
    if current is None:
        return None
    if request.score_only and not given:
        return "Trained nothing, as asked."
    if base.held and not request.force:
        return "Trained nothing: the model was rolled back, and is held until a forced retrain."
    if plan.day and plan.day < current.as_of and not given:
        return f"Trained nothing: the current model is from {current.as_of}, which is after {plan.day}."
    if not request.force and ModelSet.load(plan.store, current.tables).recipe.inputs == inputs_digest(plan):
        return "Trained nothing: neither the data nor the pipeline file has changed."
    return None
