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
from ctxcli.input.serve_log import HEADER
from ctxcli.redaction import redact
from ctxcli.serve.scrubbing import TEXT_FIELDS, Earlier, Redactor, reply_fields, request_fields

# A new file starts at either limit. That bounds the memory of the writer, and of a reader.
_MOST_PIECES, _MOST_BYTES = 250_000, 256 << 20
_GROUP = 8  # parts of a list piece, on average


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CtxError(f"cannot make this folder: {error.strerror}", str(folder)) from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CtxError("cannot write to this folder", str(folder))


class LogWriter:
    """Each value is written once to a file, as a numbered piece that records refer to. For one thread at a time."""

    def __init__(self, folder: Path, patterns: tuple[str, ...] = ()) -> None:
        self._folder, self._patterns = folder, patterns
        self._file: tuple[int, Path] | None = None
        self._size = 0
        self._numbers: dict[bytes, int] = {}  # of the pieces in the file, by digest
        self._lines: list[bytes] = []  # not yet written
        self._redacted: dict[bytes, tuple[int, Earlier]] = {}  # by digest, so that each message is redacted once

    def write(self, record: Json) -> None:
        """Appends all of the record or, raising `OSError`, none of it."""
        if self._file and not self._can_go_on(self._file[0]):
            self.close()
        known, self._lines = len(self._numbers), [] if self._size else [dumps(HEADER)]
        try:
            line = self._line(record)
            self._append(b"\n".join([*self._lines, line, b""]))
        except Exception:
            self._redacted.clear()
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
        self._size, self._numbers, self._redacted = 0, {}, {}

    def _can_go_on(self, descriptor: int) -> bool:
        """Not if the file is full, or somebody has deleted or emptied it, and with it the pieces."""
        status = os.fstat(descriptor)
        is_intact = status.st_nlink > 0 and status.st_size == self._size
        return is_intact and self._size < _MOST_BYTES and max(len(self._numbers), len(self._redacted)) < _MOST_PIECES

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

    def _line(self, record: Json) -> bytes:
        line = dict(record)
        line["request"], earlier = self._fields(request_fields(record["request"]), Earlier())
        if "sent" in record:  # a note can quote a secret without the question that showed it to be one
            line["sent"], _ = self._fields(request_fields(record["sent"]), Earlier(secrets=earlier.secrets))
        if "response" in record:
            line["response"], _ = self._fields(reply_fields(record["response"]), earlier)
        if "untrimmed_because" in record:
            line["untrimmed_because"] = redact(record["untrimmed_because"], patterns=self._patterns)
        return dumps(line)

    def _fields(self, body: Json, earlier: Earlier) -> tuple[dict[str, int], Earlier]:
        """The piece of each field, and what the body's text tells of later secrets."""
        fields = dict.fromkeys(body, 0)
        for name in sorted(body, key=lambda name: TEXT_FIELDS.index(name) if name in TEXT_FIELDS else -1):
            is_list, numbers = isinstance(body[name], list), []
            for value in body[name] if is_list else [body[name]]:
                number, earlier = self._text(value, earlier) if name in TEXT_FIELDS else (self._value(value), earlier)
                numbers.append(number)
            fields[name] = self._list(numbers) if is_list else numbers[0]
        return fields, earlier

    def _text(self, value: Any, earlier: Earlier) -> tuple[int, Earlier]:
        digest = blake2b(dumps([value, *earlier]), digest_size=15).digest()
        if digest not in self._redacted:
            redactor = Redactor(earlier, self._patterns)
            self._redacted[digest] = self._value(redactor.value(value)), redactor.earlier
        return self._redacted[digest]

    def _value(self, value: Any) -> int:
        return self._piece(b'"value":' + dumps(value))

    def _list(self, numbers: list[int]) -> int:
        """A tree of pieces. Where a group ends depends on its last part alone, so an edit changes only one branch."""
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
