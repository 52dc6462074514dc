import shlex
from pathlib import Path
from typing import Annotated

import typer

from offkilter.cli.console import console
from offkilter.cli.running import run_pipeline
from offkilter.config import load_pipeline
from offkilter.dag_file import dag_file_text
from offkilter.errors import OffkilterError
from offkilter.java import require_java

_MARK = ".offkilter-demo"
_Folder = Annotated[Path, typer.Argument(file_okay=False, help="Where the demo's files go.")]


def demo(folder: _Folder = Path("offkilter-demo")) -> None:
    """Make sample orders, run their DAG once in an embedded Airflow, and show the incidents."""
    from offkilter.review.report import write_report
    from offkilter.sample import write_sample

    require_java()
    mark = folder / _MARK
    if not mark.exists() and any(folder.glob("*")):
        raise OffkilterError(f"{folder} has files that the demo did not make. Name another folder.")
    # A second demo keeps the first one's files, which the user may have edited since.
    file = folder / (mark.read_text() if mark.exists() else "")
    if not file.is_file():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            mark.touch()
            file = write_sample(folder)
            file.with_name(f"{file.stem}_dag.py").write_text(dag_file_text(file.name), encoding="utf-8")
            mark.write_text(file.name)
        except OSError as error:
            raise OffkilterError(f"The demo can not write to {folder}: {error.strerror}.") from None
        console.print(f"Wrote sample orders and the pipeline file {file}.")
    plan = run_pipeline(file, airflow=True)
    report = folder / "report.html"
    write_report(load_pipeline(file), report)
    console.print(f"\nOpen the report    {report.resolve().as_uri()}")
    console.print(f"Take the tables    offkilter export {shlex.quote(str(file))} incidents")
    console.print(f"See it in Airflow  offkilter up {shlex.quote(str(folder))}")
    if plan and (days := plan.store.latest().scored):
        console.print(f"                   and trigger {plan.pipeline.name} with the date {max(days)}")
