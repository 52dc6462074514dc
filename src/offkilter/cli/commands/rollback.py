from offkilter.cli.console import PipelineFile, console


def rollback(file: PipelineFile) -> None:
    """Make the previous models current, and hold them until a forced retrain."""
    from offkilter.config import load_pipeline
    from offkilter.maintenance.rollback import roll_back

    current = roll_back(load_pipeline(file))
    console.print(f"The models trained for {current.as_of} are current again, until a run with --force.")
    console.print("Published results are as they were. To score a day with these models, run it again with --date.")
