"""The models of one model version, as rows of the `models` and `fold_models` tables, and what they share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.run.attempt import Workspace
from offkilter.store import Store
from offkilter.store.manifest import Part, Record
from offkilter.store.parts import read_parts, write_file
from offkilter.store.tables import MODELS
from offkilter.supervised.evaluation.drift import ReferenceDistribution
from offkilter.supervised.evaluation.split import ValidationSplit
from offkilter.supervised.features.encoding import Encoding
from offkilter.supervised.features.layout import FeatureLayout
from offkilter.supervised.features.target import Target
from offkilter.supervised.models.fitted import FittedModel


class ModelSpec(Record):
    """What a model needs beside its trees. It is stored as recipe.json, and under `recipe` in the model's state."""

    target: Target
    encoding: Encoding
    split: ValidationSplit
    refit: bool = False  # the model in use also learnt from the held-out rows, and its fold models did not
    per_customer: bool = False
    kinds: dict[str, str] = {}  # noqa: RUF012  # how the source's columns were read
    usual: dict[str, ReferenceDistribution] = {}  # noqa: RUF012  # each feature in the training rows
    stray_labels: int = 0  # how many different labels were too rare to be a class
    inputs: str = ""  # a digest of everything that it was trained from

    @property
    def fitted_rounds(self) -> range:
        """The last of these gives the model in use."""
        return range(self.split.rounds + self.refit)

    def mismatch(self, layout: FeatureLayout) -> str | None:
        """Why the model can not score rows of this layout, if it can not."""
        if self.per_customer and "customer" not in layout.keys:
            return "it needs each row's customer."
        return self.encoding.mismatch(layout)


class TrainFacts(Record):
    """What `train` tells `evaluate`."""

    tables: dict[str, tuple[Part, ...]]  # the first part of `models` holds the pooled model alone
    independent: bool = True  # rows that share their customer's label are not separate examples


def model_row(
    fitted: FittedModel, label: str, state: dict[str, Any], trained_through: date | None, **more: Any
) -> dict[str, Any]:
    return {
        "metric": label,
        "type": fitted.type,
        "params": json.dumps(fitted.params),
        "trained_through": trained_through,
        "importance": json.dumps(fitted.importance, ensure_ascii=False),
        "booster": fitted.booster or None,
        "state": json.dumps(state),
        **more,
    }


def model_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), MODELS)


def write_models(workspace: Workspace, in_use: list[dict], of_folds: list[dict]) -> dict[str, tuple[Part, ...]]:
    tables = {"models": in_use, "fold_models": of_folds}
    return {name: workspace.write(name, model_table(rows)) for name, rows in tables.items()}


def write_model_files(store: Store, folder: str, saved: dict[str, bytes], spec: ModelSpec) -> tuple[Part, ...]:
    """The files that the library `saved`, by their path below `folder`, and last recipe.json."""
    described = json.dumps(spec.model_dump(mode="json"), indent=1, ensure_ascii=False).encode()
    contents = saved | {"recipe.json": described}
    return tuple(write_file(store, f"{folder}/{name}", content) for name, content in contents.items())


def fitted_from(row: dict[str, Any]) -> FittedModel:
    return FittedModel(row["type"], json.loads(row["params"]), row["booster"], json.loads(row["importance"]))


@dataclass(frozen=True)
class ModelSet:
    """The pooled model of each round is loaded. Customers' own models stay in `parts` until a task needs them."""

    spec: ModelSpec
    pooled: dict[int, FittedModel]
    parts: tuple[Part, ...]
    trained_through: date | None

    @classmethod
    def load(cls, store: Store, tables: dict[str, tuple[Part, ...]]) -> "ModelSet":
        parts = (*tables["models"], *tables.get("fold_models", ()))
        rows = read_parts(store, parts, MODELS, where=pc.field("customer").is_null()).to_pylist()
        states = [json.loads(row["state"]) for row in rows]
        pooled = {state["round"]: fitted_from(row) for state, row in zip(states, rows, strict=True)}
        return cls(ModelSpec.model_validate(states[0]["recipe"]), pooled, parts, rows[0]["trained_through"])

    @property
    def round_in_use(self) -> int:
        return self.spec.fitted_rounds[-1]

    def importance(self, store: Store) -> dict[str, float]:
        """Each feature's share in the pooled model, or its mean share in some customers' own if that is larger."""
        if not self.spec.per_customer:
            return self.in_use.importance
        found = read_parts(store, self.parts[1:2], MODELS, columns=["importance"])["importance"].to_pylist()
        own = [shares for shares in map(json.loads, found) if shares] or [{}]
        return {
            name: max(share, fmean(each.get(name, 0) for each in own)) for name, share in self.in_use.importance.items()
        }

    @property
    def in_use(self) -> FittedModel:
        return self.pooled[self.round_in_use]
