"""A conversation's entries as they are read, and the log fields on them."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.core.usage import SessionCost, Usage
from ctxcli.formats.fields import Malformed, expect, identifier, kind_of, optional
from ctxcli.formats.timestamps import read_timestamp
from ctxcli.formats.usage import read_usage

GROUP_KEYS = ("conversation_id", "session_id")
LOG_KEYS = frozenset(
    ("id", "timestamp", "model", "usage", "tokens", "priority", "pinned", "type", "score", "intent", *GROUP_KEYS)
)
LOG_TYPES = ("summary", "retrieved")
_LATENCY_UNITS = {"latency": 1.0, "latency_sec": 1.0, "latency_s": 1.0, "latency_ms": 0.001}
USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
_READ_KEYS = LOG_KEYS | {*_LATENCY_UNITS, *USAGE_KEYS, "created_at"}
_TEXT_KEYS = ("content", "text", "message", "parts", "value", "Content")
_RARER_KEYS = _READ_KEYS - {"id", "timestamp", "created_at", "tokens", *GROUP_KEYS}
_PRIORITIES = {"low": -1.0, "normal": 0.0, "medium": 0.0, "high": 1.0, "critical": 2.0, "urgent": 2.0}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_NO_FIELDS = LogFields()
_MOST_USAGE_WARNINGS = 3  # for one conversation


@dataclass(slots=True)
class Entries:
    """Messages or events. Iterating keeps track of which one is being read, for errors and warnings."""

    values: Sequence[Any]
    lines: Sequence[int] = ()  # each entry's line, where it is not simply the record's
    path: str = ""
    first_line: int = 0
    warnings: dict[str, str] = field(default_factory=dict)  # the first of each kind
    usage_warnings: list[str] = field(default_factory=list)
    position: int | None = None

    def __iter__(self) -> Iterator[Json]:
        for self.position, value in enumerate(self.values):  # noqa: B020
            yield value if isinstance(value, dict) else expect(value, dict, "a message")
        self.position = None

    @property
    def line(self) -> int:
        return self.lines[self.position] if self.lines and self.position is not None else self.first_line

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    def error(self, fault: Malformed) -> CtxError:
        shares_a_line = self.position is not None and len(set(self.lines)) < len(self.values)
        return CtxError(f"message {(self.position or 0) + 1}: {fault}" if shares_a_line else str(fault), self.place)

    def warn(self, kind: str, sentence: str) -> None:
        self.warnings.setdefault(kind, f"{self.place}: {sentence}" if self.place else sentence)

    def doubt_usage(self, sentence: str) -> None:
        """Names only the file, so that a habit of the whole log is reported once."""
        self.usage_warnings.append(f"{self.path}: {sentence}" if self.path else sentence)

    def report_usage_faults(self, faults: list[str]) -> None:
        if faults and len(self.usage_warnings) < _MOST_USAGE_WARNINGS:
            self.usage_warnings.append(f"{self.place}: {faults[0]}" if self.place else faults[0])

    def usage(self, raw: Mapping[str, Any], *keys: str) -> Usage | None:
        """What the first of these fields that holds usage records."""
        for key in keys:
            if recorded := optional(raw, key, dict):
                faults: list[str] = []
                usage = read_usage(recorded, faults, raw)
                self.report_usage_faults(faults)
                if usage:
                    return usage
        return None

    def timestamp(self, raw: Mapping[str, Any], key: str) -> float | None:
        value = raw.get(key)
        if value is None or value == "":
            return None
        if type(value) not in (str, int, float):
            raise Malformed(f"{key!r} must be text or a number, not {kind_of(value)}")
        try:
            return read_timestamp(value)
        except ValueError as reason:
            sentence = f"the timestamp {str(value)[:40]!r} {reason}, so it and any like it are ignored"
            self.warn("timestamp", f"{sentence}. Write it as 2025-01-31T09:30:00Z.")
            return None

    def log_fields(self, raw: Json) -> LogFields:
        if _READ_KEYS.isdisjoint(raw):
            return _NO_FIELDS
        id, timestamp = identifier(raw, "id"), self.timestamp(raw, "timestamp" if "timestamp" in raw else "created_at")
        if _RARER_KEYS.isdisjoint(raw):
            return LogFields(id, timestamp)
        kind = (optional(raw, "type", str) or "").strip().lower()
        return LogFields(
            id=id,
            timestamp=timestamp,
            model=optional(raw, "model", str) or None,
            usage=self.usage(raw, *USAGE_KEYS),
            latency=latency_in(raw),
            priority=number(raw, "priority", _PRIORITIES),
            pinned=_truth(raw, "pinned"),
            type=kind if kind in LOG_TYPES else None,
            score=number(raw, "score"),
            source=identifier(raw, "source"),
            intent=optional(raw, "intent", str),
        )


@dataclass(frozen=True, slots=True)
class Converted:
    """An application's log, as messages of the API that its requests are written for."""

    contexts: list[list[Message]]  # one for each stretch between compactions, oldest first; usually just one
    model: str | None = None
    id: str | None = None
    user: str | None = None
    project: str | None = None
    settings: Json = field(default_factory=dict)  # the request's other fields, such as its tools
    title: str | None = None
    session: SessionCost | None = None


def refuse_stray_text(raw: Json, expected: str, api_keys: Set[str], may_be_silent: bool = False) -> None:
    """Raises if the message has its words in another field than `expected`, where they would count as nothing.

    A call, or a row that only records a bill, may say nothing, and then its other fields are not taken for words.
    """
    if expected in raw:
        return
    stray = next((key for key in _TEXT_KEYS if key in raw), None)
    if stray is None and not may_be_silent and raw.keys().isdisjoint(USAGE_KEYS):
        unknown = (key for key in raw if key not in api_keys and key not in _READ_KEYS and key != "source")
        filled = [key for key in unknown if raw[key] and isinstance(raw[key], str | list | dict)]
        stray = max(filled, key=lambda key: len(str(raw[key])), default=None)
    if stray is not None:
        raise Malformed(f"the message has {str(stray)[:40]!r} where {expected!r} is expected")


def latency_in(raw: Mapping[str, Any]) -> float | None:
    for key, seconds in _LATENCY_UNITS.items():
        if key in raw and (value := number(raw, key)) is not None:
            return value * seconds
    return None


def number(raw: Mapping[str, Any], key: str, words: Mapping[str, float] | None = None) -> float | None:
    value = raw.get(key)
    if value is None or value == "":
        return None
    if words and isinstance(value, str) and value.strip().lower() in words:
        return words[value.strip().lower()]
    try:
        if math.isfinite(figure := float(value)):
            return figure
    except (TypeError, ValueError, OverflowError):
        pass
    found = repr(value[:40]) if isinstance(value, str) else kind_of(value)
    raise Malformed(f"{key!r} must be a finite number{', low, normal or high' if words else ''}, not {found}")


def _truth(raw: Mapping[str, Any], key: str) -> bool:
    value = raw.get(key)
    if value is None:
        return False
    truth = _TRUTH.get(str(value).strip().lower()) if isinstance(value, str | int) else None
    return expect(value, bool, repr(key)) if truth is None else truth
