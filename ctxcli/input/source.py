"""What to read: the files behind paths, folders and `--app`, and how each is opened as UTF-8."""

import codecs
import gzip
import io
import json
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, cast

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.formats.columns import TableNames
from ctxcli.formats.format import Folder
from ctxcli.formats.registry import AGENTS

CHUNK = 1 << 20
STDIN = "stdin"
ENCODING_HINT = "Name its encoding with --encoding, such as --encoding gbk or --encoding cp1252."
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .xls
_ZSTD = b"\x28\xb5\x2f\xfd"


class NotALog(CtxError):
    """The whole file is something else."""


@dataclass(frozen=True)
class Source:
    paths: tuple[str, ...]
    join: bool = False  # make one conversation of per-request records that extend one another
    format: str | None = None
    id: str | None = None
    encoding: str | None = None
    timezone: str | None = None
    log_timezone: str | None = None  # of times that name no zone, if that is not `timezone`
    names: TableNames = field(default_factory=lambda: TableNames({}, {}))  # of a table's columns and roles
    skip_bad: bool = False
    jobs: int | None = None  # None: all cores, once the input is large enough to gain
    scheduler: str | None = None
    app: list[str] | None = None  # the paths were found by --app, so one that is not a log is passed over
    as_sent: bool = False  # of a log of `ctx serve`, read the trimmed requests and not the whole conversations
    longest_only: bool = False  # of such a log, leave out the requests that a later one holds whole
    done: frozenset[str] = frozenset()  # paths of conversations that the caller has read by itself


@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int | None  # unknown for a pipe
    in_folder: bool = False  # the user did not name it, so it need not be a log

    @property
    def name(self) -> str:
        return STDIN if self.path == "-" else os.fsencode(self.path).decode(errors="replace")


def files_of(paths: tuple[str, ...]) -> list[File]:
    """Each file once, however many of the paths lead to it."""
    found: dict[str, File] = {}
    for path in map(os.fspath, paths):
        for file in _walk(path) if os.path.isdir(path) else [File(path, None if path == "-" else _size(path))]:
            found.setdefault(os.path.realpath(file.path), file)
    return list(found.values())


def _walk(top: str) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise CtxError(f"cannot read it: {error.strerror}", error.filename)

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (os.path.join(folder, name) for name in sorted(names) if not name.startswith(".")):
            if os.path.isfile(path):
                yield File(path, _size(path), in_folder=True)


def _size(path: str) -> int | None:
    try:
        status = os.stat(path)
    except OSError as error:
        raise CtxError(f"cannot read it: {error.strerror}", path) from error
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def check_encoding(name: str) -> None:
    try:
        b"x".decode(name, errors="replace")
    except (LookupError, ValueError):
        raise CtxError(f"unknown encoding {name!r}", hint="Use a name such as gbk, big5 or cp1252.") from None


class _Counted(io.RawIOBase):
    """Counts the bytes read, and fills each buffer, so that a look at a pipe's first bytes sees them all."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = cast(io.BufferedReader, self._stream).readinto(buffer)
        self.count += filled
        return filled


@dataclass(frozen=True, slots=True)
class Opened:
    stream: BinaryIO  # UTF-8, with no byte-order mark
    counted: _Counted
    encoding: str  # of the file itself
    head: bytes  # the start of the stream, which is still to be read

    @property
    def is_workbook(self) -> bool:
        return self.head.startswith(_WORKBOOKS)


@contextmanager
def opened(file: File, encoding: str | None) -> Iterator[Opened]:
    try:
        with ExitStack() as stack:
            counted = _Counted(sys.stdin.buffer if file.path == "-" else stack.enter_context(open(file.path, "rb")))
            stream: io.BufferedReader[Any] = io.BufferedReader(counted, 1 << 16)
            if stream.peek(2).startswith(_GZIP):
                stream = io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=stream)), 1 << 16)
            elif stream.peek(4).startswith(_ZSTD):
                stream = io.BufferedReader(stack.enter_context(_unzstd(stream)), 1 << 16)
            encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
            if not codecs.lookup(encoding).name.startswith("utf-8") and not stream.peek(4).startswith(_WORKBOOKS):
                stream = io.BufferedReader(_Recoded(io.TextIOWrapper(stream, encoding, newline="")), CHUNK)
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield Opened(stream, counted, codecs.lookup(encoding).name, stream.peek(1))
    except UnicodeError as error:
        raise CtxError(f"it is not {encoding} text", file.name, ENCODING_HINT) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CtxError(f"the compressed data is damaged or cut off: {error}", file.name) from error
    except MemoryError:
        raise CtxError("there is not enough memory to read it", file.name) from None
    except OSError as error:
        raise CtxError(f"cannot read it: {error.strerror}", file.name) from error


@contextmanager
def _unzstd(stream: BinaryIO) -> Iterator[io.RawIOBase]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        yield cast(io.RawIOBase, zstd.ZstdFile(stream))
    except zstd.ZstdError as error:
        raise EOFError(error) from error


class _Recoded(io.RawIOBase):
    """Text as a stream of UTF-8."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text, self._left = text, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._left or self._text.read(CHUNK // 4).encode()
        taken, self._left = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


def app_logs(app: str) -> list[str]:
    """The log files of one application, or of `all`. If there are none, the error says where it looked."""
    known = {agent.name: agent.folder for agent in AGENTS.values() if agent.folder}
    if (name := app.strip().lower()) not in (*known, "all"):
        raise unknown_name("application", app, (*known, "all"))
    folders = list(known.values()) if name == "all" else [known[name]]
    found: list[str] = []
    for folder in folders:
        files = (file for pattern in folder.patterns for file in _path_of(folder).glob(pattern))
        # Many names start with the date, so a session comes before its forks, even when archived.
        found += map(str, sorted(filter(_is_written, files), key=lambda file: (file.name, file)))
    if not found:
        variables = " or ".join(next(iter(folder.moved_by)) for folder in folders)
        hint = f"If they are elsewhere, give their folder as a path, or set {variables}."
        raise CtxError(f"no logs were found in {', '.join(str(_path_of(folder)) for folder in folders)}", hint=hint)
    return found


def _path_of(folder: Folder) -> Path:
    moved = (Path(home, below) for variable, below in folder.moved_by.items() if (home := os.environ.get(variable)))
    return Path(os.path.expanduser(next(moved, folder.default)))


def _is_written(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0
