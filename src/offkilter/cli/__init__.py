"""The `offkilter` command."""

import pkgutil
import sys
from importlib import import_module

import typer

from offkilter.cli import commands
from offkilter.cli.console import console
from offkilter.errors import OffkilterError


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="A model for every customer: says each day who behaved unusually, and how.")(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command()(getattr(import_module(f"{commands.__name__}.{module.name}"), module.name))
    return app


def main() -> None:
    try:
        build_app()()
    except OffkilterError as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(1)
