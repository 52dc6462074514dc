"""The Jinja2 environment. Everything is escaped, and a page's style and script are inside it."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from offkilter.anomaly.incidents.verdicts import LABELS
from offkilter.plurals import counted
from offkilter.review import ICON, wording
from offkilter.review.customer_views import STATUSES
from offkilter.review.incidents import KINDS
from offkilter.review.search import PLAIN_LETTERS


@cache
def _asset(name: str) -> Markup:
    return Markup((files("offkilter.review") / "assets" / name).read_text(encoding="utf-8"))


@cache
def content_policy() -> str:
    """Lets the browser run the page's own style and script, and load nothing."""
    style, script = (
        base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode() for name in ("page.css", "page.js")
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'"
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("offkilter.review"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("number", "percent", "duration", "day", "short_day", "moment", "surprise", "words"):
        environment.filters[name] = getattr(wording, name)
    environment.globals.update(
        asset=_asset,
        content_policy=content_policy,
        count=counted,
        day_range=wording.day_range,
        period=wording.period,
        ICON=ICON,
        KINDS=KINDS,
        PLAIN_LETTERS=PLAIN_LETTERS,
        STATUSES=STATUSES,
        VERDICTS=LABELS,
    )
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
