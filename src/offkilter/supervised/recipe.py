"""What a model needs beside its trees: how rows become numbers, what it predicts, and which rows it never saw."""

from offkilter.store.manifest import Record
from offkilter.supervised.drift import Usual
from offkilter.supervised.encoding import Encoding
from offkilter.supervised.labels import Target
from offkilter.supervised.layout import Layout
from offkilter.supervised.split import Split


class Recipe(Record):
    target: Target
    encoding: Encoding
    split: Split
    refit: bool = False  # the model in use also learnt from the held-out rows, and its fold models did not
    per_customer: bool = False
    kinds: dict[str, str] = {}  # noqa: RUF012  # how the source's columns were read
    usual: dict[str, Usual] = {}  # noqa: RUF012  # what each feature's values were like
    stray_labels: int = 0  # how many different labels were too rare to be a class
    inputs: str = ""  # a digest of everything that it was trained from

    @property
    def fitted_rounds(self) -> range:
        """The last of these gives the model in use."""
        return range(self.split.rounds + self.refit)

    def misfit(self, layout: Layout) -> str | None:
        """Why the model can not score rows of this layout, if it can not."""
        if self.per_customer and "customer" not in layout.keys:
            return "it needs each row's customer."
        return self.encoding.misfit(layout)
