"""Splits a stream into the JSON values that it holds, and parses one with errors that name its line."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from json import JSONDecodeError
from typing import Any, BinaryIO, NamedTuple

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import MAX_DEPTH, TOO_DEEP, loads, parse
from ctxcli.formats.registry import kind_of_value
from ctxcli.input.source import CHUNK, ENCODING_HINT

MAX_RECORD = 128 << 20

_STRING = rb'"[^"\\]*+(?>\\.[^"\\]*+)*+"'
_FILLER = re.compile(rb'(?>[^"\[\]{}]++|' + _STRING + rb")*+", re.DOTALL)
_SPACE = re.compile(rb"(?>\s|\xef\xbb\xbf)*+")
_SCALAR = re.compile(_STRING + rb'|[^\s,\[\]{}"]*+', re.DOTALL)
_TOO_LONG = "it has an integer of more than 4,300 digits, which is the limit"


class RawValue(NamedTuple):
    """The text of one JSON value, and where it stands in its file."""

    data: bytes
    line: int
    array: int = 0  # which of the file's top-level arrays it is an element of, counting from 1
    open_ended: bool = False  # the file stops here, with no newline or closing bracket after it


def too_large(place: str) -> CtxError:
    hint = "Write it as one message per line, or split it."
    return CtxError(f"this record is larger than {MAX_RECORD >> 20} MB, which is the limit", place, hint)


def split_values(stream: BinaryIO, name: str) -> Iterator[RawValue]:
    """The lines of JSONL; or else each top-level value, with an array standing for its elements."""
    head = _head(stream)
    if _is_jsonl([line for line in head if line.strip()]):
        return _lines(head, stream, name)
    return _Scanner(b"".join(head), stream.read, name).values()


def _head(stream: BinaryIO) -> list[bytes]:
    """Up to three lines that are not blank. It stops early at a very long one, of which it has only the start."""
    head: list[bytes] = []
    filled = 0
    while filled < 3 and len(head) < CHUNK and (line := stream.readline(4 * CHUNK)):
        head.append(line)
        filled += not line.isspace()
        if not line.endswith(b"\n"):
            break
    return head


def parsed_or_none(data: bytes) -> Any:
    """The value or None. Whoever parses it in earnest reports what is wrong."""
    try:
        return loads(data if data.isascii() else data.decode(errors="replace"))
    except ValueError:
        return None


def _is_jsonl(head: list[bytes]) -> bool:
    first, second, third = (line.strip() for line in (*head, b"", b"", b"")[:3])
    if first.startswith(b"["):  # a line for each conversation is what trim prints
        return bool(second) and kind_of_value(parsed_or_none(first)) is not None
    if not first.startswith(b"{") or len(first) > 2 * CHUNK or parsed_or_none(first) is not None:
        return True
    # A broken first line of JSONL is followed by a whole value. The first line of a laid-out record is not.
    return not first.endswith((b"[", b":")) and not third.startswith((b"]", b"}")) and bool(parsed_or_none(second))


def _lines(head: list[bytes], stream: BinaryIO, name: str) -> Iterator[RawValue]:
    if head and not head[-1].endswith(b"\n"):
        head[-1] += stream.readline(MAX_RECORD + 1 - len(head[-1]))
    for number, line in enumerate(chain(head, iter(lambda: stream.readline(MAX_RECORD + 1), b"")), 1):
        if len(line) > MAX_RECORD:
            raise too_large(f"{name}:{number}")
        if not line.isspace():
            yield RawValue(line, number, 0, not line.endswith(b"\n"))


class _Scanner:
    """Finds where values end by counting brackets outside strings."""

    def __init__(self, data: bytes, read: Callable[[int], bytes], name: str, line: int = 1) -> None:
        self._data, self._read, self._name = data, read, name
        self._at, self._line = 0, line

    def values(self) -> Iterator[RawValue]:
        arrays = 0
        while found := self._next():
            if found == b"[":
                arrays += 1
                yield from self.elements(arrays)
            else:
                yield self._value(0)

    def elements(self, array: int) -> Iterator[RawValue]:
        self._advance(self._at + 1)
        found = self._next()
        while found != b"]":
            if found:
                yield self._value(array)
                found = self._next()
            if not found:
                raise CtxError("the file ends inside a JSON array", self._place, "Was it cut off while being written?")
            if found not in b",]":
                raise CtxError("not valid JSON: expected ',' or ']' after an element of the array", self._place)
            if found == b",":
                self._advance(self._at + 1)
                found = self._next()
        self._advance(self._at + 1)

    def field(self, keys: tuple[bytes, ...]) -> bool:
        """Moves to the value of the first of these fields in the object that starts here."""
        while self._next() in (b"{", b","):
            self._advance(self._at + 1)
            self._next()
            key = self._value(0).data
            self._next()
            self._advance(self._at + 1)
            if self._next() == b"[" and key in keys:
                return True
            self._value(0)
        return False

    @property
    def _place(self) -> str:
        return f"{self._name}:{self._line}"

    def _advance(self, to: int) -> None:
        self._line += self._data.count(b"\n", self._at, to)
        self._at = to

    def _more(self) -> bool:
        """Reads at least as much again as is held, so that scanning a long value anew stays linear."""
        held = len(self._data) - self._at
        if held > MAX_RECORD:
            raise too_large(self._place)
        if more := self._read(max(CHUNK, min(held, MAX_RECORD + 1 - held))):
            self._data, self._at = self._data[self._at :] + more, 0
        return bool(more)

    def _end_of(self, pattern: re.Pattern[bytes], start: int) -> int:
        found = pattern.match(self._data, start)
        return found.end() if found else start

    def _next(self) -> bytes:
        """Skips white space. Returns the byte after it, or nothing at the end."""
        while True:
            self._advance(self._end_of(_SPACE, self._at))
            if self._at < len(self._data) or not self._more():
                return self._data[self._at : self._at + 1]

    def _value(self, array: int) -> RawValue:
        length = self._bracketed() if self._data[self._at] in b"[{" else self._scalar()
        end = len(self._data) if length is None else self._at + length
        raw = RawValue(self._data[self._at : end], self._line, array, length is None)
        self._advance(end)
        return raw

    def _scalar(self) -> int:
        while True:
            end = self._end_of(_SCALAR, self._at)
            unfinished = end == len(self._data) or (end == self._at and self._data[end] in b'"')
            if not (unfinished and self._more()):
                return max(1, end - self._at)

    def _bracketed(self) -> int | None:
        depth = length = 0
        while True:
            end = self._end_of(_FILLER, self._at + length)
            length = end - self._at
            if end == len(self._data) or self._data[end] in b'"':
                if not self._more():
                    return None
                continue
            depth += 1 if self._data[end] in b"[{" else -1
            length += 1
            if depth == 0:
                return length
            if depth > MAX_DEPTH:
                raise CtxError(TOO_DEEP, self._place)


def entry_lines(raw: RawValue, key: str) -> list[int]:
    """The line of each message in a valid record that is laid out over several lines."""
    scanner = _Scanner(raw.data, lambda size: b"", "", raw.line)
    return [element.line for element in scanner.elements(1)] if scanner.field((f'"{key}"'.encode(),)) else []


class CutOff(CtxError):
    """The file stops in the middle of its last value, as a log that is still being written does."""


def parse_value(raw: RawValue, path: str) -> tuple[Any, tuple[str, ...]]:
    """The value, and warnings about it."""
    try:
        value, repairs = parse(raw.data)
    except UnicodeDecodeError as error:
        place = f"{path}:{raw.line + raw.data.count(10, 0, error.start)}"
        if raw.open_ended and error.reason == "unexpected end of data":
            raise CutOff("the file ends in the middle of a character", place) from None
        raise CtxError("it is not UTF-8 text", place, ENCODING_HINT) from None
    except JSONDecodeError as error:
        raise _syntax_error(error, raw, path) from None
    except ValueError as error:
        cause = _TOO_LONG if "digits" in str(error) else str(error)
        raise CtxError(cause, f"{path}:{raw.line}") from None
    return value, tuple(f"{path}:{raw.line}: {repair}" for repair in repairs) if repairs else ()


def _syntax_error(error: JSONDecodeError, raw: RawValue, path: str) -> CtxError:
    text = error.doc.rstrip()
    place = f"{path}:{raw.line + text.count(chr(10), 0, error.pos)}"
    if not _is_unfinished(text, error):
        reason = error.msg.partition(" at")[0].removesuffix(" starting")
        return CtxError(f"not valid JSON at column {error.colno}: {reason[0].lower()}{reason[1:]}", place)
    if raw.open_ended:
        return CutOff("the file ends in the middle of a JSON value", place, "Was it cut off while being written?")
    return CtxError("not valid JSON: the line ends before its value does", place)


def _is_unfinished(text: str, error: JSONDecodeError) -> bool:
    """Whether more text could have made it valid: the parser gave up in the last string, word or number."""
    rest = text[error.pos :]
    if not rest or error.msg.startswith("Unterminated"):
        return True
    if error.msg.startswith("Invalid \\"):
        return len(rest) <= 6
    return any(word.startswith(rest) for word in ("true", "false", "null", "-", ".", "e-", "e+", "E-", "E+"))
