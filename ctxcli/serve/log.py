"""Writes the log of `--log`. `ctxcli.input.serve_log` reads it, and docs/serve.md describes the format."""

import os
import secrets
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import Json
from ctxcli.input.serve_log import BODIES, HEADER

# A new file starts at either limit. That bounds the memory of the writer, and of a reader.
_MOST_PIECES, _MOST_BYTES = 250_000, 256 << 20
_GROUP = 8  # parts of a list piece, on average
_CREDENTIALS = frozenset({"api_key", "authorization", "authorization_token", "headers"})
_HOLD_CREDENTIALS = ("tools", "mcp_servers")  # an MCP server's token is sent in the body


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CtxError(f"cannot make this folder: {error.strerror}", str(folder)) from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CtxError("cannot write to this folder", str(folder))


class LogWriter:
    """Each value is written once to a file, as a numbered piece that records refer to. For one thread at a time."""

    def __init__(self, folder: Path, redact: tuple[str, ...] = ()) -> None:
        self._folder, self._redact = folder, redact
        self._file: tuple[int, Path] | None = None
        self._size = 0
        self._numbers: dict[bytes, int] = {}  # of the pieces in the file, by digest
        self._lines: list[bytes] = []  # not yet written

    def write(self, record: Json) -> None:
        """Appends all of the record or, raising `OSError`, none of it."""
        if self._file and not self._can_go_on(self._file[0]):
            self.close()
        known, self._lines = len(self._numbers), [] if self._size else [dumps(HEADER)]
        try:
            bodies = {name: self._fields(record[name]) for name in BODIES if record.get(name) is not None}
            self._append(b"\n".join([*self._lines, dumps(record | bodies), b""]))
        except Exception:
            while len(self._numbers) > known:
                self._numbers.popitem()
            raise

    def close(self) -> None:
        if self._file:
            (descriptor, path), self._file = self._file, None
            with suppress(OSError):
                os.close(descriptor)
                if not self._size:
                    path.unlink()
        self._size, self._numbers = 0, {}

    def _can_go_on(self, descriptor: int) -> bool:
        """Not if the file is full, or somebody has deleted or emptied it, and with it the pieces."""
        status = os.fstat(descriptor)
        is_intact = status.st_nlink > 0 and status.st_size == self._size
        return is_intact and self._size < _MOST_BYTES and len(self._numbers) < _MOST_PIECES

    def _append(self, data: bytes) -> None:
        if self._file is None:
            make_folder(self._folder)
            path = self._folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}.jsonl"
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600), path
        descriptor, left = self._file[0], memoryview(data)
        try:
            while left:
                left = left[os.write(descriptor, left) :]
        except OSError:
            os.ftruncate(descriptor, self._size)
            if not self._size:
                self.close()
            raise
        self._size += len(data)

    def _fields(self, body: Json) -> dict[str, int]:
        body = _without_credentials(body)
        for name in _HOLD_CREDENTIALS:
            if isinstance(body.get(name), list):
                body[name] = list(map(_without_credentials, body[name]))
        return {name: self._list(held) if isinstance(held, list) else self._value(held) for name, held in body.items()}

    def _value(self, value: Any) -> int:
        return self._piece(b'"value":' + dumps(value))

    def _list(self, values: list[Any]) -> int:
        """A tree of pieces. Where a group ends depends on its last part alone, so an edit changes only one branch."""
        numbers = list(map(self._value, values))
        while len(numbers) > 2 * _GROUP:
            groups: list[list[int]] = [[]]
            for number in numbers:
                if len(groups[-1]) > 1 and _ends_a_group(groups[-1][-1]):
                    groups.append([])
                groups[-1].append(number)
            numbers = [self._piece(b'"parts":' + dumps(group)) for group in groups]
        return self._piece(b'"parts":' + dumps(numbers))

    def _piece(self, content: bytes) -> int:
        digest = blake2b(content, digest_size=15).digest()
        if (number := self._numbers.get(digest)) is None:
            number = self._numbers[digest] = len(self._numbers)
            self._lines.append(b'{"piece":%d,%b}' % (number, content))
        return number


def _ends_a_group(number: int) -> bool:
    """True of one number in `_GROUP`. Multiplying by the golden ratio spreads evenly spaced numbers evenly."""
    return number * 0.6180339887498949 % 1 < 1 / _GROUP


def _without_credentials(value: Any) -> Any:
    return {name: held for name, held in value.items() if name not in _CREDENTIALS} if type(value) is dict else value
