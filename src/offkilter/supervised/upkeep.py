"""Erasing one customer from a generation of supervised models."""

import json
import re

import pyarrow.compute as pc

from offkilter import files
from offkilter.maintenance.upkeep import Upkeep
from offkilter.store import Store
from offkilter.store.manifest import ModelVersion, Part
from offkilter.store.parts import read_parts, write_part
from offkilter.store.tables import MODELS
from offkilter.supervised.models.model_set import ModelSet, ModelSpec, model_table, write_model_files


class ModelUpkeep(Upkeep):
    def models_without(self, customer: str, version: ModelVersion, folder: str) -> ModelVersion:
        return without_customer(self.store, folder, version, customer)


def without_customer(store: Store, folder: str, model_version: ModelVersion, customer: str) -> ModelVersion:
    """Its own models go, and categories that name it are hashed. No other customer's prediction changes.

    What changes is written anew under `folder`. A generation that holds no trace of it is returned as it is.
    """
    names_it = re.compile(rf"(?<![^\W_]){re.escape(customer)}(?![^\W_])", re.IGNORECASE)
    stored = ModelSet.load(store, model_version.tables).recipe
    recipe = stored.model_copy(update={"encoding": stored.encoding.hashing(lambda text: bool(names_it.search(text)))})
    changed = None if recipe == stored else recipe
    tables = dict(model_version.tables)
    for name in tables.keys() & {"models", "fold_models"}:
        tables[name] = tuple(
            new for part in tables[name] for new in _models(store, folder, name, part, customer, changed)
        )
    if changed:
        # The library's files move too, since the recipe lies beside them.
        *saved, old_recipe = tables["model_files"]
        old_folder = old_recipe.path.removesuffix("recipe.json")
        contents = {part.path.removeprefix(old_folder): files.read(store.uri(part.path)) for part in saved}
        tables["model_files"] = write_model_files(store, f"{folder}/{model_version.id}", contents, changed)
    return model_version.model_copy(update={"tables": tables})


def _models(
    store: Store, folder: str, name: str, part: Part, customer: str, recipe: ModelSpec | None
) -> tuple[Part, ...]:
    """The part without the customer's rows, and with the new `recipe`, if there is one, in the pooled models' rows."""
    owners = read_parts(store, [part], MODELS, columns=["customer"])["customer"]
    if not (pc.any(pc.equal(owners, customer)).as_py() or (recipe and owners.null_count)):
        return (part,)
    rows = [row for row in read_parts(store, [part], MODELS).to_pylist() if row["customer"] != customer]
    for row in rows:
        if recipe and row["customer"] is None:
            row["state"] = json.dumps(json.loads(row["state"]) | {"recipe": recipe.model_dump(mode="json")})
    return write_part(store, folder, name, model_table(rows))
