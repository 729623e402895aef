"""JSON in and out. orjson does the work, and the standard library takes over where orjson would refuse or round."""

import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson

MAX_DEPTH = 1024  # what orjson reads
TOO_DEEP = f"it is nested more than {MAX_DEPTH:,} levels deep, which is the limit"
_TOO_DEEP_FOR_PYTHON = "it is nested too deeply for Python's recursion limit"
MAX_CONTAINERS = 5_000_000  # two bytes of JSON can take a hundred in memory
TOO_MANY = f"it has more than {MAX_CONTAINERS:,} opening brackets, which is the limit"
BROKEN_CHARACTER = "half of a character (a lone surrogate) was read as U+FFFD"
_NOT_FINITE = "NaN and Infinity are not JSON, and were read as null"

_SURROGATE = re.compile("[\ud800-\udfff]")
_ZERO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_BEYOND_64_BITS = b"0" * 19


def loads(data: bytes | str) -> Any:
    """Raises `ValueError` if this is not JSON."""
    return parse(data)[0]


def parse(data: bytes | str) -> tuple[Any, tuple[str, ...]]:
    """The value, and a sentence for each kind of repair that it needed."""
    if isinstance(data, str):
        data = data.encode(errors="backslashreplace")
    if len(data) > MAX_CONTAINERS and data.count(b"{") + data.count(b"[") > MAX_CONTAINERS:
        raise ValueError(TOO_MANY)
    if _BEYOND_64_BITS not in data.translate(_ZERO_DIGITS):
        try:
            value = orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
        else:
            return value, ()
    return _parse_exactly(data.decode("utf-8-sig"))


def _parse_exactly(text: str) -> tuple[Any, tuple[str, ...]]:
    repairs: dict[str, None] = {}

    def finite(spelling: str) -> float | None:
        if math.isfinite(number := float(spelling)):
            return number
        repairs[_NOT_FINITE] = None
        return None

    with _depth_checked():
        value = json.loads(text, parse_constant=finite, parse_float=finite)
    value, repaired = whole_characters(value)
    return value, (*repairs, BROKEN_CHARACTER) if repaired else tuple(repairs)


def whole_characters(value: Any) -> tuple[Any, bool]:
    """The value with each lone surrogate, which tokenizers and providers refuse, replaced; and whether it had any."""
    try:
        orjson.dumps(value, default=repr)
    except orjson.JSONEncodeError:
        with _depth_checked():
            repaired = _repaired(value, 0)
            return repaired, repaired != value
    return value, False


def _repaired(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if depth >= MAX_DEPTH and isinstance(value, dict | list):
        raise ValueError(TOO_DEEP)
    if isinstance(value, dict):
        return {_repaired(key, depth): _repaired(item, depth + 1) for key, item in value.items()}
    return [_repaired(item, depth + 1) for item in value] if isinstance(value, list) else value


def dumps(value: Any, indent: bool = False) -> bytes:
    """UTF-8, with no newline at the end."""
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else None)
    except orjson.JSONEncodeError:
        layout: dict[str, Any] = {"indent": 2} if indent else {"separators": (",", ":")}
        with _depth_checked():
            return json.dumps(value, ensure_ascii=False, **layout).encode(errors="backslashreplace")


@contextmanager
def _depth_checked() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ValueError(TOO_DEEP if sys.getrecursionlimit() > 3 * MAX_DEPTH else _TOO_DEEP_FOR_PYTHON) from None


@contextmanager
def room_to_nest() -> Iterator[None]:
    """Raises the recursion limit to fit `MAX_DEPTH`. It is process-wide, so only for processes that ctx owns."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 3 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
