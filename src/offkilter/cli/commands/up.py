import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from offkilter.cli.console import console


def up(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds the pipeline files.")] = Path(),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The web server's port, on 127.0.0.1.")] = 8080,
) -> None:
    """Run Airflow for the pipeline files in a folder, until Ctrl-C."""
    from offkilter_airflow.standalone.up import USER, StandaloneAirflow

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    airflow = StandaloneAirflow(folder.resolve(), port)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with console.status("Starting Airflow"):
            stack.enter_context(airflow.running())
        console.print(f"Airflow   {airflow.url}")
        console.print(f"Review    {airflow.url}/offkilter/")
        console.print(f"Log in    {USER} / {airflow.password}")
        console.print(f"Logs      {airflow.home}")
        console.print("The pipelines now run on their schedules. Ctrl-C stops Airflow.")
        while True:
            time.sleep(2)
            airflow.refresh()
