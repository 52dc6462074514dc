"""Bytes as text, in the encoding that `source.encoding` states or that charset-normalizer finds."""

import codecs
import io
import math
import re
from typing import IO, Any

from charset_normalizer import from_bytes

_LIKELY = ["utf_8", "utf_16", "utf_32", "cp1252"]  # left free, the library garbles small Western files
_UNMARKED = ["utf_16_le", "utf_16_be"]
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-", codecs.BOM_UTF16_BE: "utf-"}
_CHUNK = 1 << 20
# Nearly any bytes are valid Windows-1252, and the library lets a few garbled ids pass. Western text has none of these.
_NOT_WESTERN = re.compile(
    rb"(?=[\x80-\xff])(?:[\x83\x88]|[\xc2\xc3][\x80-\x9f\xa1-\xbf]"  # Japanese, and UTF-8
    rb"|([\x80-\x9f\xa1-\xff])(?!\1\1)[\x80-\x9f\xa1-\xff]{2}"  # three in a row
    rb"|(?<![A-Za-z])[\xc0-\xff]{2}(?![A-Za-z])"  # a word with no plain letter
    rb"|[\x82\x86\x87\x89\x8b\x8c\x95\x98\x9b][@-~][\x80-\x9f]"  # characters of two bytes
    rb"|(?<=[A-Za-z])[\xa3\xa5\xaf\xb1\xb3\xb9\xbe\xbf][a-z])"  # a sign in a word, where Polish has a letter
)


def encoding_of(head: bytes, stated: str | None) -> str | None:
    """Of the file that starts like this. None if it is to be found for each part, as the rest may be UTF-8 or not."""
    if stated:
        if any(head.startswith(mark) and not stated.startswith(name) for mark, name in _MARKS.items()):
            raise UnicodeError(f"its byte-order mark says that it is not {stated}")
        return stated
    found = _detected(head[: (head.rfind(b"\n") + 1) // 2 * 2] or head)  # whole characters, in UTF-16 too
    return None if found == "cp1252" or (found == "utf-8" and head.isascii()) else found


def as_text(stream: IO[bytes], encoding: str | None) -> IO[str]:
    """Every kind of line end becomes a newline."""
    stream = stream if encoding else io.BufferedReader(_AsUtf8(stream))
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding in {None, "utf-8"} else encoding)


def _detected(content: bytes) -> str:
    among = _UNMARKED + _LIKELY[1:3] if b"\0" in content[:4] else _LIKELY
    matches = from_bytes(content, cp_isolation=among, threshold=math.inf, preemptive_behaviour=False)
    # Valid Unicode is no coincidence, however odd its ids look.
    match = min(matches, key=lambda each: set(each.could_be_from_charset) == {"cp1252"}, default=None)
    if match is None or (match.encoding == "cp1252" and _NOT_WESTERN.search(content)):
        raise UnicodeError("it does not read as UTF-8, UTF-16 or Windows-1252")
    return codecs.lookup(match.encoding).name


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
