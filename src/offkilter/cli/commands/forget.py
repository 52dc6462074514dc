from typing import Annotated

import typer

from offkilter.cli.console import PipelineFile, console


def forget(file: PipelineFile, customer: Annotated[str, typer.Argument(help="The id, as the tables have it.")]) -> None:
    """Erase one customer from the store, old versions too, and keep it out."""
    from offkilter.cli.running import log_folder
    from offkilter.config import load_pipeline
    from offkilter.maintenance.forget import forget_customer
    from offkilter.store import Store

    pipeline = load_pipeline(file)
    store = Store.of(pipeline)
    forget_customer(pipeline, customer)
    for log in log_folder(pipeline).glob("*"):
        log.unlink()
    console.print(f'Erased "{customer}" from {store.root}. Later runs leave its rows out; the source is untouched.')
