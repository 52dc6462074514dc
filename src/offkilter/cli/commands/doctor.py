import typer

from offkilter.cli.console import PipelineFile, console


def doctor(file: PipelineFile) -> None:
    """Check the cluster's set-up, the store and the data, without starting a cluster."""
    from offkilter.cli.doctor import run_checks
    from offkilter.config import load_pipeline

    styles, failed = {"ok": "green", "note": "yellow", "FAILED": "red"}, 0
    for verdict, name, detail in run_checks(load_pipeline(file)):
        console.print(f"{verdict:<7}", style=styles[verdict], end="")
        console.print(f"{name:<23} {detail}")
        failed += verdict == "FAILED"
    if failed:
        raise typer.Exit(1)
