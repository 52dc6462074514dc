"""A file's bytes and text, wherever it lies and however it is packed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import pyarrow as pa

from offkilter import files
from offkilter.errors import DamagedFile, OffkilterError
from offkilter.sources.bundles import Bundled, read_small_file
from offkilter.sources.origins import is_table_file, naming_tables, plain_name
from offkilter.sources.tables.table import Rendering
from offkilter.sources.tables.versions import rendering_of

MB = 1 << 20
MAX_LINE = 16 * MB
_MAX_GROWTH, _ANY_GROWTH = 500, 100 * MB  # exports unpack to 5 to 50 times their size, and filler to over 1,000
_MAX_MEMBERS = 10_000  # the task that reads one has to go through the list of all
FETCHED_WHOLE = 2 * MB  # one request to S3 rather than several
_MAGIC = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_MAGIC |= {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}
# fsspec would only wrap the first three, and needs another package for zstd.
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda stream: io.BufferedReader(pa.CompressedInputStream(stream, "zstd")),
}
_NOT_DATA = re.compile(r"(?i)(^|/)(\.|__MACOSX/|~\$|(readme|licen[cs]e)(\.\w+)?$)|/$|\.(md|pdf|html?|docx?|png|jpg)$")
_CUT_CHARACTER = {"unexpected end of data", "truncated data", "incomplete multibyte sequence"}  # as codecs say it


@dataclass
class StoredFile:
    """A file as it is stored."""

    uri: str
    size: int
    bundled: Bundled | None = None
    fetched: bytes | None = field(default=None, repr=False)
    rendering: Rendering | None = None  # of a table's file. Without it, that file is only its first rows.

    @cached_property
    def _whole(self) -> bytes:
        if is_table_file(self.uri):
            return (self.rendering or rendering_of(self.uri).sample()).parquet()
        return read_small_file(self.uri, self.bundled) if self.fetched is None else self.fetched

    def open(self) -> Any:
        if self.size <= FETCHED_WHOLE or self.fetched or is_table_file(self.uri):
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

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BufferedReader(self.open(), MB))

    @cached_property
    def contents(self) -> list["Content"]:
        """The file itself, or the data files in it."""
        start = self.read(0, 10)
        packing = next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)
        if packing != "zip":
            return [Content(self, packing)]
        members = self.archive.infolist()
        _limit_growth(self.size, sum(member.file_size for member in members))
        if any(member.filename.startswith("xl/workbook") or member.filename == "content.xml" for member in members):
            return [Content(self)]
        if any(member.flag_bits & 1 for member in members):
            raise OffkilterError(f"{self.uri}: is locked with a password. Unpack it first.")
        kept = [index for index, each in enumerate(members) if each.file_size and not _NOT_DATA.search(each.filename)]
        if len(kept) > _MAX_MEMBERS:
            raise OverflowError(f"a zip archive may have up to {_MAX_MEMBERS:,} files")
        return [Content(self, packing, index) for index in kept]


@dataclass
class Content:
    """A file once it is unpacked."""

    stored: StoredFile
    packing: str | None = None
    member: int = 0

    @cached_property
    def _member_name(self) -> str | None:
        """Only where the archive has several."""
        if self.packing != "zip" or len(self.stored.contents) == 1:
            return None
        return self.stored.archive.infolist()[self.member].filename

    @property
    def name(self) -> str:
        return plain_name(self._member_name or self.stored.uri)

    def __str__(self) -> str:
        return naming_tables(self.stored.uri) + (f" ({self._member_name})" if self._member_name else "")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            if self.packing == "zip":
                yield stack.enter_context(self.stored.archive.open(self.stored.archive.infolist()[self.member]))
                return
            stream: Any = io.BufferedReader(stack.enter_context(self.stored.open()), MB)
            if self.packing:
                stream = io.BufferedReader(_Bounded(stream, stack.enter_context(_UNPACKERS[self.packing](stream))))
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


class _Bounded(io.RawIOBase):
    """Unpacks a stream, and stops once it has grown as no data does."""

    def __init__(self, packed: IO[bytes], unpacked: io.BufferedIOBase) -> None:
        self._packed, self._unpacked, self._given = packed, unpacked, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto(buffer)
        self._given += count
        _limit_growth(self._packed.tell(), self._given)
        return count


def _limit_growth(packed: int, unpacked: int) -> None:
    if unpacked > max(_ANY_GROWTH, _MAX_GROWTH * packed):
        raise OverflowError(f"beyond {_ANY_GROWTH // MB} MB, a file may unpack to {_MAX_GROWTH} times its size")


def blocks(text: IO[str], size: int, starts_row: Callable[[str], bool]) -> Iterator[str]:
    """The text in blocks of about `size` characters that hold whole rows."""
    carried = ""
    while block := carried + text.read(size):
        block += next_line(text)
        lines: list[str] = []
        room = MAX_LINE
        # A quoted cell may go on for some lines. The bound is for files in which no line looks like a row.
        while (carried := next_line(text)) and len(lines) < 1000 and room > 0 and not starts_row(carried):
            lines.append(carried)
            room -= len(carried)
        if carried and not (ahead := next_line(text)):
            lines.append(carried)  # so that the last line is never alone in a block
            carried = ""
        elif carried:
            carried += ahead
        yield block + "".join(lines)


def next_line(text: IO[str]) -> str:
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
        raise OffkilterError(
            f"{uri}: is not text in the expected encoding ({error}). Save it as UTF-8, or name its own in"
            " source.encoding, such as cp1251 or shift_jis. If it is not data, move it."
        ) from None
    except RecursionError:
        raise OffkilterError(f"{uri}: is nested too deeply to be read.") from None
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
