"""A file's bytes and text, wherever it lies and however it is packed."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import pyarrow as pa

from offkilter import files
from offkilter.errors import DamagedFile, OffkilterError

MB = 1 << 20
MAX_LINE = 16 * MB
_FETCHED_WHOLE = 2 * MB  # one request to S3 rather than several
_MAGIC = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_MAGIC |= {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda stream: io.BufferedReader(pa.CompressedInputStream(stream, "zstd")),
}
_NOT_DATA = re.compile(r"(?i)(^|/)(\.|__MACOSX/|~\$|(readme|licen[cs]e)(\.\w+)?$)|/$|\.(md|pdf|html?|docx?|png|jpg)$")
_EXTENSIONS = r"csv|tsv|psv|tab|txt|dat|parquet|pq|jsonl?|ndjson|xls[xmb]?|ods|libsvm|svm|gz|bz2|xz|zstd?|zip|snappy"
_CUT_CHARACTER = {"unexpected end of data", "truncated data", "incomplete multibyte sequence"}  # as codecs say it
_WINDOWS = "offkilter-windows-1252"


def _as_windows(bad: Any) -> tuple[str, int]:
    """Windows-1252 text is almost never valid UTF-8, so one decoder reads both, even within one file."""
    return bad.object[bad.start : bad.end].decode("cp1252", "replace"), bad.end


codecs.register_error(_WINDOWS, _as_windows)


def plain_name(path: str) -> str:
    """What `customer: _file` means: the name without folder and extensions."""
    return re.sub(rf"(?i)(?<=.)(\.({_EXTENSIONS}))+$", "", path.rpartition("/")[2])


@dataclass
class Stored:
    """A file as it is stored."""

    uri: str
    size: int

    @cached_property
    def _whole(self) -> bytes:
        return files.read(self.uri)

    def open(self) -> Any:
        if self.size <= _FETCHED_WHOLE:
            return io.BytesIO(self._whole)
        system, path = files.arrow_path(self.uri)
        return system.open_input_file(path)

    def read(self, start: int, count: int) -> bytes:
        with self.open() as stream:
            stream.seek(min(start, self.size))
            return stream.read(count)

    def ends_a_line(self) -> bool:
        """UTF-16 has a zero byte after a line end, and DOS an end-of-file mark."""
        return self.read(max(self.size - 4, 0), 4).rstrip(b"\0\x1a").endswith((b"\n", b"\r"))

    def contents(self) -> list["Content"]:
        """The file itself, or the data files in it."""
        start = self.read(0, 10)
        packing = next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)
        if packing != "zip":
            return [Content(self, packing)]
        with self.open() as stream:
            members = zipfile.ZipFile(stream).infolist()
        if any(member.filename.startswith("xl/workbook") or member.filename == "content.xml" for member in members):
            return [Content(self)]
        if any(member.flag_bits & 1 for member in members):
            raise OffkilterError(f"{self.uri}: is locked with a password. Unpack it first.")
        kept = [index for index, each in enumerate(members) if each.file_size and not _NOT_DATA.search(each.filename)]
        return [Content(self, packing, index) for index in kept]


@dataclass
class Content:
    """A file once it is unpacked."""

    stored: Stored
    packing: str | None = None
    member: int = 0

    @cached_property
    def _member_name(self) -> str | None:
        """Only where the archive has several."""
        if self.packing != "zip" or len(self.stored.contents()) == 1:
            return None
        with self.stored.open() as stream:
            return zipfile.ZipFile(stream).infolist()[self.member].filename

    @property
    def name(self) -> str:
        return plain_name(self._member_name or self.stored.uri)

    def __str__(self) -> str:
        return self.stored.uri + (f" ({self._member_name})" if self._member_name else "")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream = stack.enter_context(self.stored.open())
            if not isinstance(stream, io.BytesIO):
                stream = io.BufferedReader(stream, MB)
            if self.packing == "zip":
                archive = zipfile.ZipFile(stream)
                stream = stack.enter_context(archive.open(archive.infolist()[self.member]))
            elif self.packing:
                stream = stack.enter_context(_UNPACKERS[self.packing](stream))
            yield stream

    def head(self, count: int) -> bytes:
        with self.open() as stream:
            return stream.read(count)

    def whole(self, limit: int, what: str) -> bytes:
        """For formats that can only be read in memory."""
        content = b"" if self.stored.size > limit and self.packing != "zip" else self.head(limit + 1)
        if not content or len(content) > limit:
            raise OffkilterError(f"{self}: {what} may have up to {limit // MB} MB. Save it as CSV or Parquet.")
        return content


def encoding_of(head: bytes, given: str | None) -> str | None:
    """A byte-order mark or the zero bytes of UTF-16 settle it. None is UTF-8 or Windows-1252."""
    found = json.detect_encoding(head)
    if found == "utf-8":
        return None if given in {"utf-8", "utf-8-sig", "cp1252", "iso8859-1", "ascii"} else given
    return None if found == "utf-8-sig" else found


def as_text(stream: IO[bytes], encoding: str | None) -> IO[str]:
    """Every kind of line end becomes a newline."""
    return io.TextIOWrapper(stream, encoding or "utf-8-sig", "strict" if encoding else _WINDOWS)


def blocks(text: IO[str], size: int, starts_row: Callable[[str], bool]) -> Iterator[str]:
    """The text in blocks of about `size` characters that hold whole rows."""
    carried = ""
    while block := carried + text.read(size):
        block += _line(text)
        lines: list[str] = []
        # A quoted cell may go on for some lines. The bound is for files in which no line looks like a row.
        while (carried := _line(text)) and len(lines) < 1000 and not starts_row(carried):
            lines.append(carried)
        if carried and not (ahead := _line(text)):
            lines.append(carried)  # so that the last line is never alone in a block
            carried = ""
        elif carried:
            carried += ahead
        yield block + "".join(lines)


def _line(text: IO[str]) -> str:
    line = text.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise OverflowError(f"a line may have up to {MAX_LINE // MB} MB")
    return line


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """Turns the errors of a damaged or missing file into messages that name it."""
    try:
        yield
    except FileNotFoundError:
        raise DamagedFile(uri, "was removed while it was being read. Run again.") from None
    except PermissionError:
        raise OffkilterError(f"{uri}: may not be read by this user.") from None
    except UnicodeError as error:
        if getattr(error, "reason", "") in _CUT_CHARACTER:
            raise damaged(uri, "it ends inside a character") from None
        raise OffkilterError(f"{uri}: is not text in the expected encoding ({error}). Set source.encoding.") from None
    except (OverflowError, NotImplementedError) as error:
        raise OffkilterError(f"{uri}: can not be read: {error}.") from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        raise damaged(uri, error) from None
    except OSError as error:
        # gzip, bz2, zstd and Parquet report bad data this way. A failing disk or network says nothing of the file.
        if error.errno or "AWS Error" in str(error) or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise damaged(uri, error) from None


def damaged(uri: str, cause: object) -> DamagedFile:
    return DamagedFile(uri, f"is damaged or cut short ({str(cause).strip()}). Copy or export it again.")
