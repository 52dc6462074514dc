"""Under `offkilter up`, a name belongs to one pipeline file. Airflow would let two files overwrite one DAG in turn."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from offkilter import files
from offkilter.config import Pipeline, load_pipeline
from offkilter.errors import OffkilterError

CLAIMS = "OFFKILTER_NAME_CLAIMS"  # a folder with a file for each name, which holds the pipeline file's path


def require_distinct_names(pipeline_files: Iterable[Path]) -> None:
    holders: dict[str, Path] = {}
    for file in pipeline_files:
        if (name := _name_in(file)) and not holders.setdefault(name, file).samefile(file):
            raise _taken(name, holders[name], file)


def claim_name(pipeline: Pipeline) -> None:
    """The file that had the name first keeps it, even while it has an error."""
    if CLAIMS not in os.environ:
        return
    claim, file = Path(os.environ[CLAIMS], pipeline.name), Path(pipeline.file)
    with suppress(FileNotFoundError):
        holder = Path(os.fsdecode(claim.read_bytes()))
        if holder.samefile(file):
            return
        if _name_in(holder) in (pipeline.name, None):
            raise _taken(pipeline.name, holder, file)
    files.write(str(claim), os.fsencode(file))


def _name_in(file: Path) -> str | None:
    try:
        return load_pipeline(file).name
    except OffkilterError:  # that is its own DAG's import error
        return None


def _taken(name: str, holder: Path, file: Path) -> OffkilterError:
    return OffkilterError(f'{file}: name: "{name}" is also the name in {holder}. Give each pipeline a name of its own.')
