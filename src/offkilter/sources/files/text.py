"""Bytes as text, in the encoding that `source.encoding` states or that charset-normalizer finds."""

import codecs
import io
import math
import re
from typing import IO, Any

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

_LIKELY = ["utf_8", "utf_16", "utf_32", "cp1252"]  # left free, the library garbles small Western files
_WIDE = ["utf_16_le", "utf_16_be", "utf_16", "utf_32"]
_MAX_CHAOS = 0.35  # the library's score for Windows-1252: Järvenpää has 0.2, and Russian words 0.8 or more
_REPEATS = 4  # it gives no score to a few letters
_CHUNK = 1 << 20
# The library scores prose. In a table, figures would drown the few words that tell, so it is given those:
# the words with three bytes beyond ASCII, or with an accent in UTF-8. Given whole files, it misread 7 of 93 in UTF-8,
# and chardet took 11 of 13 in other scripts for Windows-1252.
_TELLING_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+(?:(?:[\x80-\xff][@-~]*){3,}|[\xc2\xc3][\x80-\xbf])")


def encoding_of(head: bytes, stated: str | None) -> str | None:
    """Of the file that starts like this. None if it is to be found for each part, as the rest may be UTF-8 or not."""
    if stated:
        marked = identify_sig_or_bom(head)[0]
        if marked in _LIKELY and not stated.startswith(codecs.lookup(marked).name):
            raise UnicodeError(f"its byte-order mark says that it is not {stated}")
        return stated
    found = _detected(head[: (head.rfind(b"\n") + 1) // 2 * 2] or head)  # whole characters, in UTF-16 too
    return None if found == "cp1252" or (found == "utf-8" and head.isascii()) else found


def as_text(stream: IO[bytes], encoding: str | None) -> IO[str]:
    """Every kind of line end becomes a newline."""
    stream = stream if encoding else io.BufferedReader(_AsUtf8(stream))
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding in {None, "utf-8"} else encoding)


def _detected(content: bytes) -> str:
    is_wide = b"\0" in content[:4] or identify_sig_or_bom(content)[0] in _WIDE
    words = b"" if is_wide else b" ".join([*dict.fromkeys(_TELLING_WORD.findall(content))] * _REPEATS)
    among = _WIDE if is_wide else _LIKELY
    matches = from_bytes(words or content, cp_isolation=among, threshold=math.inf, preemptive_behaviour=False)
    # Valid Unicode is no coincidence, however odd its ids look.
    match = min(matches, key=lambda each: set(each.could_be_from_charset) == {"cp1252"}, default=None)
    if match is None or (match.encoding == "cp1252" and words and match.chaos > _MAX_CHAOS):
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
