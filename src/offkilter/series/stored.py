"""The base of all that training stores as JSON."""

from typing import Self

from pydantic import BaseModel


class StoredModel(BaseModel, frozen=True, populate_by_name=True):
    """A field's alias is its key in the stores that exist, and must not change."""

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)
