"""Two kinds of pipeline: `plain` has no pages and no digest of its own, and `margins` has a page."""

import pyarrow.compute as pc

from offkilter.config import load_pipeline
from offkilter.kinds import KINDS, Kind
from offkilter.review.pages import Pages, View
from tests.pipelines import write_pipeline


class MarginPages(Pages):
    tabs = ("margins", "health")

    def margins(self, least: float = 0) -> View:
        rows = self.results.read("margins", where=pc.field("margin") >= least).to_pylist()
        return View("margins.html", title="Margins", tab="margins", values={"rows": rows})


PLAIN = Kind(keys="offkilter.config:Pipeline", stages={})
MARGINS = Kind(keys="offkilter.config:Pipeline", stages={}, pages="tests.review.toys:MarginPages")


def toy_pipeline(kind, folder, monkeypatch, **keys):
    monkeypatch.setitem(KINDS.addresses, kind, f"tests.review.toys:{kind.upper()}")
    return load_pipeline(write_pipeline(folder, kind=kind, **keys))
