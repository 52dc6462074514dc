"""What commands share: the pipeline file argument, and standard error for everything that is not a result."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

# Markup is off so that a customer called "[red]" stays text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

PipelineFile = Annotated[Path, typer.Argument(metavar="FILE", help="The pipeline file.", show_default=False)]
