"""The keys of a source that is files."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from offkilter.config.section import Location, Names
from offkilter.config.source import Source


class FileSource(Source):
    NOT_FINGERPRINTED = Source.NOT_FINGERPRINTED | {"path"}

    path: Location
    format: Literal["parquet", "csv", "jsonl", "xlsx", "libsvm"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: Names = Field(default_factory=list)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # base64 is a codec too
            return name and codecs.lookup(name).name
        except (LookupError, ValueError):
            raise ValueError(f'unknown encoding "{name}". Use a name such as utf-8 or windows-1252.') from None

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        mark = "\t" if given in {"tab", "\\t"} else given
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise ValueError('must be one character, such as ";" or "|", or the word tab.')
        return mark

    @property
    def address(self) -> str:
        return self.path


def as_files(source: Source) -> FileSource:
    """The keys to read files by. A source of another type may have files beside it, as in `validation.path`."""
    if isinstance(source, FileSource):
        return source
    given = {key: getattr(source, key) for key in source.model_fields_set & Source.model_fields.keys()}
    return FileSource(path=".", **given).model_copy(update={"path": source.address})
