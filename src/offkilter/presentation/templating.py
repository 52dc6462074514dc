"""The Jinja environment. Everything is escaped, and a name that was not given is an error."""

import inspect
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from offkilter.plurals import counted
from offkilter.presentation import formatting

_FILTERS = [
    "finite",
    "number",
    "rough_number",
    "one_decimal",
    "percent",
    "signed_percent",
    "duration",
    "day",
    "short_day",
    "moment",
    "words",
]


def template_of(owner: type, name: str) -> Template:
    """From the folder `templates` beside the class's module, or else beside that of a base class."""
    folders = (Path(inspect.getfile(each)).with_name("templates") for each in owner.__mro__[:-1])
    return _environment(*folders).get_template(name)


@cache
def _environment(*folders: Path) -> Environment:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.loader = FileSystemLoader(folders)
    environment.filters.update({name: getattr(formatting, name) for name in _FILTERS})
    environment.globals.update(count=counted, day_range=formatting.day_range, period=formatting.period)
    return environment
