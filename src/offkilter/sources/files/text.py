"""Bytes as text, in the encoding that `source.encoding` states or that chardet finds."""

import codecs
import io
from typing import IO, Any

# Left free, chardet garbled 8 of 40 small Windows-1252 files. Held to these, it read all of 280 files rightly.
_LIKELY = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MARKED = {"utf-8-sig", "utf-16", "utf-32"}  # chardet gives these names only to text with a byte-order mark
_CHUNK = 1 << 20


def encoding_of(head: bytes, stated: str | None) -> str | None:
    """Of the file that starts like this. None if it is to be found for each part, as the rest may be UTF-8 or not."""
    found = _detected(head)
    name = found.removesuffix("-sig")
    if stated and found in _MARKED and not stated.startswith(name):
        raise UnicodeError(f"its byte-order mark says that it is not {stated}")
    return stated or (None if name == "cp1252" or (name == "utf-8" and head.isascii()) else name)


def as_text(stream: IO[bytes], encoding: str | None) -> IO[str]:
    """Every kind of line end becomes a newline."""
    stream = stream if encoding else io.BufferedReader(_AsUtf8(stream))
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding in {None, "utf-8"} else encoding)


def _detected(content: bytes) -> str:
    import chardet  # slow to import, and a task that reads Parquet or ASCII never needs it

    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_LIKELY)["encoding"]
    return codecs.lookup(found or "cp1252").name  # it names none where cells are parted by a control character


class _AsUtf8(io.RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._ready = stream, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._ready.readinto(buffer):
            return count
        chunk = bytearray(self._stream.read(_CHUNK))
        while not chunk[-1:].isascii() and len(chunk) < 2 * _CHUNK and (more := self._stream.read(1)):
            chunk += more  # to the end of a character
        self._ready = io.BytesIO(chunk if chunk.isascii() else chunk.decode(_detected(bytes(chunk))).encode())
        return self._ready.readinto(buffer)
