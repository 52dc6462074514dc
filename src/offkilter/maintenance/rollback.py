"""Going back to the previous models."""

from offkilter.config import Pipeline
from offkilter.errors import OffkilterError
from offkilter.store import Store, stored_as
from offkilter.store.manifest import ModelVersion
from offkilter.store.published import require_published


def roll_back(pipeline: Pipeline) -> ModelVersion:
    """Make the previous model version current, and hold it until a forced retrain. Published results stay."""
    store = Store.of(pipeline)
    while True:
        manifest = store.latest()
        require_published(store, manifest)
        if len(manifest.generations) < 2:
            raise OffkilterError("There are no earlier models to go back to.")
        earlier = manifest.generations[:-1]
        if earlier[-1].fingerprint != stored_as(pipeline, manifest).model_fingerprint():
            raise OffkilterError(
                "The previous models were trained for an earlier version of the pipeline file. "
                "Restore that version first, then roll back."
            )
        if store.commit(manifest.model_copy(update={"generations": earlier, "held": True}), "rollback"):
            return earlier[-1]
