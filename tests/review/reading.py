"""Pages without a server."""

import html
import re

from offkilter.review.pages import pages_of


def open_pages(pipeline, **fields):
    return pages_of(pipeline, "/review/", can_edit=True, **fields)


def html_of(pipeline, name, *arguments, **fields):
    """What the method of that name shows."""
    pages = open_pages(pipeline, **fields)
    return pages.page(getattr(pages, name)(*arguments))


def text_of(page):
    body = re.sub(r"<(style|script)>.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
